// Writes the plans of shared and tensor memory into the IR, or says why the grid does not fit.
#include "passes/Passes.h"
#include "passes/layouts/Staging.h"
#include "passes/memory/SharedMemory.h"
#include "passes/memory/TensorMemory.h"

#include "llvm/ADT/StringRef.h"

#include <fmt/format.h>

namespace tkc::passes {
namespace {

std::string describeBuffer(const Op &alloc) {
  llvm::StringRef name = alloc.result()->name;
  if (!name.consume_back("_slots")) name.consume_back("_shared");
  const Type &type = alloc.result()->type;
  return fmt::format("`{}` ({}, {} bytes)", name.str(), Type::tile(type.element, type.shape).str(),
                     slotBytes(alloc.result()));
}

void reportOverflow(const GridContext &grid, const SharedMemoryPlan &plan) {
  constexpr size_t kMostNotes = 4;
  Diagnostic &error =
      grid.diagnostics->error(grid.op->location, "out-of-shared-memory",
                              fmt::format("this grid needs {} bytes of shared memory; {} allows {}",
                                          plan.bytes(), grid.target->name, plan.limit()));
  std::vector<Op *> allocs = ir::collect(grid.body(), OpKind::Alloc);
  std::ranges::stable_sort(allocs, [](const Op *a, const Op *b) {
    return slotBytes(a->result()) > slotBytes(b->result());
  });
  for (const Op *alloc : llvm::ArrayRef(allocs).take_front(kMostNotes))
    error.note(alloc->location, "it holds " + describeBuffer(*alloc));
  error.help("use smaller tiles");
}

void reportShallowRing(const GridContext &grid, const SharedMemoryPlan &plan, const Op &channel) {
  const ir::Hint &hint = channel.hints.front();
  const int64_t wanted = hint.values.front(), stages = plan.stages(channel);
  if (stages >= wanted) return;
  Diagnostic &warning = grid.diagnostics->warning(
      hint.location, "stages-do-not-fit",
      fmt::format("{} stages need {} bytes of shared memory; {} allows {}", wanted,
                  plan.bytes() + (wanted - stages) * plan.stageBytes(channel), grid.target->name,
                  plan.limit()));
  for (const ir::Use use : channel.result()->uses())
    if (use.op->is(OpKind::Alloc)) warning.note("each stage holds " + describeBuffer(*use.op));
  warning.help(
      fmt::format("write `stages = {}`, or remove the hint to let the compiler choose", stages));
}

bool allocateColumns(const GridContext &grid, int64_t noteOffset) {
  const TensorMemoryPlan plan(grid);
  if (!plan.fits()) {
    grid.diagnostics
        ->error(grid.op->location, "out-of-tensor-memory",
                fmt::format("this grid needs {} columns of tensor memory; {} allows {}",
                            plan.columns(), grid.target->name, plan.limit()))
        .help("use smaller tiles");
    return false;
  }
  for (Op *tmem : ir::collect(grid.body(), OpKind::Tmem))
    tmem->set(Attr::Offset, plan.offset(*tmem));
  grid.op->set(Attr::Columns, plan.allocated()).set(Attr::Offset, noteOffset);
  if (plan.exclusive()) grid.op->set(Attr::Exclusive, 1);
  return true;
}

} // namespace

void allocate(GridContext &grid) {
  const SharedMemoryPlan plan(grid);
  if (grid.schedule.tensorMemory && !allocateColumns(grid, plan.noteOffset())) return;
  if (!plan.fits()) return reportOverflow(grid, plan);
  for (Op *alloc : ir::collect(grid.body(), OpKind::Alloc))
    if (!alloc->result()->unused()) alloc->set(Attr::Offset, plan.offset(*alloc));
  for (Op *channel : ir::collect(grid.body(), OpKind::Channel)) {
    if (!channel->hints.empty()) reportShallowRing(grid, plan, *channel);
    channel->set(Attr::Offset, plan.offset(*channel)).set(Attr::Stages, plan.stages(*channel));
    channel->unset(Attr::Most);
    channel->hints.clear();
  }
  grid.op->set(Attr::SharedBytes, plan.bytes());
}

} // namespace tkc::passes
