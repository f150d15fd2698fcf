#include "schedule/MmaHints.h"

#include "analysis/TensorCores.h"
#include "analysis/WidenedBytes.h"
#include "ir/Mma.h"
#include "schedule/PlanPairs.h"

#include <fmt/format.h>

namespace tkc::passes {
namespace {

const Target::Mma &instruction(const GridContext &grid, const Schedule &schedule) {
  return schedule.tensorMemory ? grid.target->tensorMemory.mma : grid.target->mma;
}

/// Groups that held copies of one result in tensor memory would race to change it.
bool splitFits(const GridContext &grid, const ir::Hint &hint, const Schedule &schedule) {
  const int64_t groups = groupsOf(grid, schedule);
  return hint.values.size() == 2 &&
         llvm::all_of(hint.values, [&](int64_t parts) { return parts <= groups; }) &&
         (schedule.tensorMemory ? groups == product(hint.values)
                                : groups % product(hint.values) == 0);
}

/// Whether each warp's share of a product, as it is written, is whole `mma.sync` instructions.
bool fillsFragments(const GridContext &grid, const Op &op, const Schedule::MmaChoice &choice) {
  const Shape &shape = op.result()->type.shape;
  const Target::Mma &mma = grid.target->mma;
  return !choice.swap && shape[0] % (choice.rowParts * mma.rows) == 0 &&
         shape[1] % (choice.columnParts * mma.maxColumns) == 0;
}

} // namespace

bool isScaled(Op &mma) { return ir::MmaOp{mma}.scales(ir::MmaOp::kLeft) != nullptr; }

int64_t groupsOf(const GridContext &grid, const Schedule &schedule) {
  return schedule.warps / instruction(grid, schedule).groupWarps;
}

bool rotates(const GridContext &grid, const Schedule &schedule) {
  return instruction(grid, schedule).async && !schedule.tensorMemory && schedule.tasks == 1;
}

void chooseFor(const GridContext &grid, Op &op, Schedule &schedule, Schedule::MmaChoice choice) {
  choice.swap = hinted(op, HintKind::Swap).value_or(choice.swap);
  choice.late = hinted(op, HintKind::Late).value_or(schedule.mma(op).late) &&
                op.parentOp()->is(OpKind::For) && rotates(grid, schedule);
  if (const ir::Hint *split = op.hint(HintKind::Split); split && splitFits(grid, *split, schedule))
    std::tie(choice.rowParts, choice.columnParts) = std::pair(split->values[0], split->values[1]);
  if ((schedule.pair || isScaled(op)) &&
      !(schedule.tensorMemory ? fillsInstructions : fillsFragments)(grid, op, choice))
    choice = {false, 1, groupsOf(grid, schedule)};
  choice.readsWords &= !schedule.tensorMemory && widenedBytes(op.operand(choice.swap));
  choice.task = schedule.mma(op).task;
  schedule.mmas[ir::siteOf(op)] = choice;
}

void refuseMmaHints(const GridContext &grid, const Schedule &schedule) {
  const int64_t groups = groupsOf(grid, schedule);
  if (schedule.tensorMemory && grid.op->hint(HintKind::Pair)) { // Again, to say why not.
    Schedule again = schedule;
    planTensorFeatures(grid, again);
  }
  for (const Op *op : ir::collect(grid.body(), OpKind::Mma)) {
    const Schedule::MmaChoice &choice = schedule.mma(*op);
    if (hinted(*op, HintKind::Swap) == 1 && !choice.swap)
      grid.refuse(*op->hint(HintKind::Swap), "a block-scaled product runs as it is written");
    if (const ir::Hint *split = op->hint(HintKind::Split);
        split && (!splitFits(grid, *split, schedule) || split->values[0] != choice.rowParts))
      grid.refuse(*split,
                  splitFits(grid, *split, schedule)
                      ? fmt::format("each part of this product takes a multiple of {} rows",
                                    instruction(grid, schedule).rows)
                      : fmt::format("it must be a pair whose product {} the {} groups of warps",
                                    schedule.tensorMemory ? "is" : "divides", groups));
    if (hinted(*op, HintKind::Late) == 1 && !op->parentOp()->is(OpKind::For))
      grid.refuse(*op->hint(HintKind::Late), "the product is not directly in a `for` loop");
    if (hinted(*op, HintKind::Late) == 1 && schedule.tasks > 1)
      grid.refuse(*op->hint(HintKind::Late), "the item is cut into tasks");
  }
}

void explainBranches(const GridContext &grid) {
  if (!rotates(grid, grid.schedule)) return;
  llvm::SmallPtrSet<const Op *, 4> multiplying;
  for (const Op *mma : ir::collect(grid.body(), OpKind::Mma)) {
    const Op *loop = enclosingLoop(*mma);
    const bool followsAnother = loop && !multiplying.insert(loop).second;
    const auto isComputed = [&](const Value *operand) {
      return loop->defines(operand) && !operand->definedBy(OpKind::Load);
    };
    if (followsAnother && mma->parentOp() != loop &&
        llvm::any_of(mma->operands().take_front(2), isComputed))
      grid.remark(
              *mma, "not-overlapped",
              "this product cannot run beside the next iteration's, since it lies under a branch")
          .help("put a `break` first or last in the loop, and branch round all of an iteration's "
                "work on scalars alone");
  }
}

void explainRegisters(const GridContext &grid) {
  Obstacle obstacle = whyNoTensorMemory(grid);
  if (!obstacle)
    obstacle = {"they are too small for it, or do not fit",
                "give each product 64 to 256 rows, and hold fewer at once"};
  if (hinted(*grid.op, HintKind::TensorMemory) == 1)
    grid.refuse(*grid.op->hint(HintKind::TensorMemory), obstacle.why);
  grid.remark(*grid.op, "not-tensor-memory",
              fmt::format("the products run on `mma.sync`, not in tensor memory: {}", obstacle.why))
      .help(obstacle.fix);
}

} // namespace tkc::passes
