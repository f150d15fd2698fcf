#include "schedule/TaskCut.h"

#include "ir/Mma.h"

#include "llvm/ADT/DenseSet.h"

namespace tkc::passes {
namespace {

using enum OpKind;

/// The ops of the item that `values` come from, in this iteration or an earlier one.
llvm::DenseSet<const Op *> upstreamOf(const GridContext &grid, Values values) {
  llvm::DenseSet<const Value *> seen;
  llvm::DenseSet<const Op *> ops;
  while (!values.empty()) {
    const Value *value = values.pop_back_val();
    if (grid.onHost(value) || !seen.insert(value).second) continue;
    llvm::append_range(values, sourcesOf(value));
    if (!value->def() || ir::isLoop(*value->def())) continue;
    ops.insert(value->def());
    llvm::append_range(values, value->def()->operands());
  }
  return ops;
}

bool isSmallLoad(const Op &op) {
  return op.is(Load) && op.result()->type.isTile() &&
         tileBytes(op.result()->type) <= kSmallTileBytes;
}

/// The carried tile that `value` is, perhaps narrowed, turned or cut; or null.
Value *stateBehind(Value *value) {
  while (value->def() && value->def()->operands().size() == 1) value = value->def()->operand(0);
  return !value->def() && value->type.isTile() ? value : nullptr;
}

/// The cut that a recurrence suggests. What is not listed is task 0's.
GivenTasks cutByDataflow(const GridContext &grid) {
  constexpr int64_t kSmallStateBytes = 16 << 10;
  Values carried, scanned;
  for (Op *loop : ir::collect(grid.item(), For))
    for (const Carried each : Carried::all(*loop))
      if (each.next()->type.isTile()) carried.push_back(each.next());
  const llvm::DenseSet<const Op *> recurrent = upstreamOf(grid, carried);
  const std::vector<Op *> products = ir::collect(grid.item(), Mma);
  int64_t stateBytes = 0; // That MMAs outside the recurrence read.
  for (const Op *mma : products)
    for (Value *operand : mma->operands().take_front(2))
      if (const Value *state = stateBehind(operand); state && !recurrent.contains(mma))
        stateBytes += tileBytes(state->type);
  GivenTasks tasks;
  if (stateBytes == 0) return tasks;

  for (const Op *scan : ir::collect(grid.item(), Scan))
    if (enclosingLoop(*scan)) llvm::append_range(scanned, scan->operands());
  const llvm::DenseSet<const Op *> vectorWork = upstreamOf(grid, scanned);
  const bool scans = llvm::any_of(vectorWork, [](const Op *op) { return isSmallLoad(*op); }) &&
                     llvm::none_of(vectorWork, [](const Op *op) { return op->is(Mma); });
  // Beside a scan's task, a small state does better to stay, which leaves room for two CTAs.
  const int64_t stateTask = !scans || stateBytes > kSmallStateBytes;
  for (const Op *op : recurrent)
    if (op->is(Mma)) tasks[op] = stateTask;
  for (const Op *op : vectorWork)
    if (scans && isSmallLoad(*op)) tasks[op] = stateTask + 1;
  return tasks;
}

/// The cut that takes the end of a chain off the warps that compute its operands. Task 0 gets the
/// products whose results a loop rescales or stores, and that feed no other.
GivenTasks cutOffEnds(const GridContext &grid) {
  const std::vector<Op *> products = ir::collect(grid.item(), Mma);
  Values operands, stored;
  for (const Op *mma : products) llvm::append_range(operands, mma->operands().take_front(2));
  ir::walk(grid.item(), [&](const Op &op) {
    if ((op.is(Store) || op.is(Atomic)) && enclosingLoop(op))
      stored.push_back(op.operands().back());
  });
  const llvm::DenseSet<const Op *> feeding = upstreamOf(grid, operands),
                                   storing = upstreamOf(grid, stored);
  const auto isEnd = [&](Op *mma) {
    const Value *sum = ir::MmaOp{*mma}.accumulator();
    return enclosingLoop(*mma) && !feeding.contains(mma) &&
           (storing.contains(mma) || (sum && sum->definedBy(Mul)));
  };
  GivenTasks tasks;
  if (llvm::any_of(products, isEnd) &&
      llvm::any_of(products, [&](const Op *mma) { return feeding.contains(mma); }))
    for (Op *mma : products) tasks[mma] = isEnd(mma) ? 0 : 1;
  return tasks;
}

} // namespace

TaskCut proposeTasks(const GridContext &grid) {
  TaskCut cut;
  ir::walk(grid.item(), [&](const Op &op) {
    const ir::Hint *hint = op.hint(HintKind::Task);
    if (!hint || (op.is(Load) && !isSmallLoad(op))) return;
    cut.given[&op] = hint->values.front();
    if (!cut.hint || hint->values.front() > cut.hint->values.front()) cut.hint = hint;
  });
  if (!cut.hint) cut.given = cutByDataflow(grid);
  // A sum in registers is rescaled and stored by the warps that multiply, whatever the cut.
  if (cut.given.empty() && grid.target->tensorMemory.columns > 0) cut.given = cutOffEnds(grid);
  for (const auto &[op, task] : cut.given)
    cut.tasks = std::max(cut.tasks, std::min<int64_t>(task, ir::kMaxTasks) + 1);
  if (cut.tasks > 1) cut.obstacle = whyNoTasks(grid, cut.given, cut.tasks).why;
  return cut;
}

void TaskCut::applyTo(Schedule &schedule) const {
  schedule.tasks = tasks;
  for (const auto &[op, task] : given)
    (op->is(Mma) ? schedule.mmas[ir::siteOf(*op)].task : schedule.accesses[ir::siteOf(*op)].task) =
        task;
}

} // namespace tkc::passes
