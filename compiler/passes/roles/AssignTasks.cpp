// Decides which task makes each value, and puts what another task needs into shared memory.
//
//   %s = cast %state      (task 1)        %b = alloc {warps = [1]};  write %b, %s
//   %o = mma %q, %s       (task 0)   =>   %o = mma %q, (read %b)
//
// Products and small loads have their tasks from hints or the dataflow; the rest follows its
// operands. Work that comes from no product, or only from stretched ones, has no owner: each task
// that needs it does it.
#include "ir/Fusion.h"
#include "ir/Product.h"
#include "passes/Passes.h"
#include "passes/analysis/Dependences.h"
#include "passes/analysis/Overlap.h"
#include "passes/analysis/Prefetch.h"
#include "passes/layouts/Staging.h"
#include "passes/roles/Tasks.h"

#include "llvm/ADT/DenseSet.h"

namespace tkc::passes {
namespace {

using enum OpKind;

constexpr int64_t kNoTask = INT32_MAX, kMostTasks = 4;

/// What `value` may be, if it is carried by a loop or given by a branch.
Values sourcesOf(const Value *value) {
  Op *op = value->def() ? value->def() : value->block()->parent();
  if (op->is(If))
    return {op->body(0).back()->operand(value->index()),
            op->body(1).back()->operand(value->index())};
  const size_t skipped = !value->def() && op->is(For);
  if (!ir::isLoop(*op) || value->index() < skipped) return {};
  const Carried carried{op, value->index() - skipped};
  return {carried.next(), carried.initial()};
}

/// The ops of the item that `values` come from, in this trip or an earlier one.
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
llvm::DenseMap<const Op *, int64_t> cutByDataflow(const GridContext &grid) {
  constexpr int64_t kSmallStateBytes = 16 << 10;
  Values carried, scanned;
  for (Op *loop : ir::collect(grid.item(), For))
    for (const Carried each : Carried::all(*loop))
      if (each.next()->type.isTile()) carried.push_back(each.next());
  const llvm::DenseSet<const Op *> recurrent = upstreamOf(grid, carried);
  const std::vector<Op *> products = ir::collect(grid.item(), Mma);
  int64_t stateBytes = 0; // That products outside the recurrence read.
  for (const Op *product : products)
    for (Value *operand : product->operands().take_front(2))
      if (const Value *state = stateBehind(operand); state && !recurrent.contains(product))
        stateBytes += tileBytes(state->type);
  llvm::DenseMap<const Op *, int64_t> tasks;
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

class TaskAssigner {
public:
  explicit TaskAssigner(const GridContext &grid) : ops_(ir::collect(grid.item())) {
    for (const Op *op : ops_) {
      const ir::Hint *hint = op->hint(HintKind::Task);
      if (!hint || (op->is(Load) && !isSmallLoad(*op))) continue;
      given_[op] = hint->values.front();
      if (!hint_ || hint->values.front() > hint_->values.front()) hint_ = hint;
    }
    if (!hint_) given_ = cutByDataflow(grid);
    // A carried tile's owner is known only after a first look at the loop's body.
    for (size_t known = SIZE_MAX, rounds = 0; known != owners_.size() || rounds < 3; ++rounds) {
      known = owners_.size();
      for (Op *op : ops_) infer(*op);
    }
    for (bool changed = true; std::exchange(changed, false);)
      for (Op *op : ops_) changed |= trace(*op);
  }

  TaskCut propose(const GridContext &grid) const {
    int64_t tasks = 1;
    for (const auto &[op, task] : given_) tasks = std::max(tasks, std::min(task, kMostTasks) + 1);
    return {tasks, hint_, tasks > 1 ? obstacle(grid, tasks) : nullptr};
  }

  /// Of a product or a write. A write follows its data.
  int64_t taskOf(const Op &op) const {
    if (given_.contains(&op) || op.is(Mma)) return given_.lookup(&op);
    const int64_t owner = ownerOf(op.operands().back());
    return owner == kNoTask ? 0 : owner;
  }

  bool isGiven(const Op &op) const { return given_.contains(&op); }

  void apply() {
    for (Op *op : ops_) {
      if (op->is(Store) || op->is(Atomic)) {
        const ir::Hint hint{HintKind::Task, {taskOf(*op)}, op->location};
        llvm::erase_if(op->hints, [](const ir::Hint &old) { return old.kind == HintKind::Task; });
        op->hints.push_back(hint);
      }
      if (ir::isView(*op) || op->is(Write)) continue;
      for (size_t index = 0; index < op->operands().size(); ++index) {
        const int64_t owner = ownerOf(op->operand(index));
        if (owner != kNoTask && owner != userOf(*op, index))
          op->setOperand(index, import(op->operand(index), innerFor(*op, index)));
      }
    }
  }

private:
  int64_t ownerOf(const Value *value) const { return owners_.lookup_or(value, kNoTask); }
  int64_t lowestOf(const Value *value) const { return lowest_.lookup_or(value, kNoTask); }

  static bool isStretched(const Value *value) {
    for (; value->def() && ir::isView(*value->def()) && !value->definedBy(Iota);
         value = value->def()->operand(0))
      if (value->definedBy(Broadcast) || value->definedBy(Splat)) return true;
    return false;
  }

  static Values definedIn(const Op &op) {
    Values values(op.results());
    if (ir::isLoop(op))
      for (const Block *block : op.blocks()) llvm::append_range(values, block->arguments());
    return values;
  }

  static Values madeFrom(const Op &op, const Value *value) {
    return ir::isLoop(op) || op.is(If) ? sourcesOf(value) : Values(op.operands());
  }

  void infer(Op &op) {
    for (const Value *value : definedIn(op)) {
      int64_t owner = kNoTask;
      for (const Value *source : madeFrom(op, value))
        if (ir::isView(op) || !isStretched(source)) owner = std::min(owner, ownerOf(source));
      if (op.is(Mma) || (op.is(Load) && given_.contains(&op))) owner = taskOf(op);
      if (owner != kNoTask) owners_[value] = owner;
    }
  }

  /// Finds the lowest task on which each value waits. Returns whether any changed.
  bool trace(Op &op) {
    bool changed = false;
    for (const Value *value : definedIn(op)) {
      int64_t lowest = std::min(ownerOf(value), lowestOf(value));
      for (const Value *source : madeFrom(op, value)) lowest = std::min(lowest, lowestOf(source));
      if (lowest == lowestOf(value)) continue;
      lowest_[value] = lowest;
      changed = true;
    }
    return changed;
  }

  /// The task that needs an operand of `op`.
  int64_t userOf(const Op &op, size_t index) const {
    if (op.is(Store) || op.is(Atomic)) return taskOf(op);
    if (op.is(Yield)) return ownerOf(op.parentOp()->result(index));
    if (ir::isLoop(op))
      return index < op.is(For) ? kNoTask : ownerOf(op.result(index - op.is(For)));
    return op.results().empty() || op.is(If) ? kNoTask : ownerOf(op.result());
  }

  const char *obstacle(const GridContext &grid, int64_t tasks) const {
    if (tasks > kMostTasks) return "an item has at most 4 tasks";
    llvm::DenseSet<int64_t> busy;
    std::vector<const Op *> writes;
    for (const Op *op : ops_) {
      if (op->is(Print) || op->is(Assert)) return "the grid prints or asserts";
      if (ir::isAccess(*op) && !op->results().empty() && grid.writes(op->operand(0)))
        return "the grid reads a tensor that it writes";
      if ((op->is(For) || op->is(If) || op->is(Condition)) && lowestOf(op->operand(0)) != kNoTask)
        return "a loop or a branch depends on one task's results";
      for (const Value *value : definedIn(*op)) {
        if (ownerOf(value) == kNoTask) continue;
        busy.insert(ownerOf(value));
        if (lowestOf(value) < ownerOf(value)) return kWrongWay;
      }
      if (op->is(Write) && lowestOf(op->operand(1)) != kNoTask)
        return "a product of f32 depends on one task's results";
      if (!op->is(Store) && !op->is(Atomic)) continue;
      if (llvm::any_of(op->operands(), [&](Value *value) { return lowestOf(value) < taskOf(*op); }))
        return kWrongWay;
      if (llvm::any_of(writes, [&](const Op *other) {
            return other->operand(0) == op->operand(0) && taskOf(*other) != taskOf(*op) &&
                   mayConflict(*other, *op);
          }))
        return "two tasks might write the same elements";
      writes.push_back(op);
      busy.insert(taskOf(*op));
    }
    return std::cmp_less(busy.size(), tasks) ? "a task with a lower number has no work" : nullptr;
  }

  /// The dim that a product wants contiguous, or -1. Whole panels of 16-bit operands may lie either
  /// way.
  static int innerFor(Op &op, size_t index) {
    if (!op.is(Mma) || index >= ir::Product::kAccumulator) return -1;
    const Type &type = op.operand(index)->type;
    const bool eitherWay = bitWidth(type.element) == 16 && type.shape.back() % 64 == 0;
    return eitherWay ? -1 : ir::Product{op}.depthDim(index);
  }

  static bool widens(const Op &op) {
    return op.is(Cast) && op.result()->type.element == ElementType::F32 &&
           bitWidth(op.operand(0)->type.element) < 32 && isFloat(op.operand(0)->type.element);
  }

  /// `value` as any task may have it. Changes of shape and widening are done again from what was
  /// sent.
  Value *import(Value *value, int inner) {
    if (Value *known = imports_.lookup(value)) return known;
    if (ownerOf(value) == kNoTask) return value;
    Builder b = afterDefinition(value);
    if (value->def() && (ir::isView(*value->def()) || widens(*value->def()))) {
      Value *source = value->def()->operand(0);
      ir::ValueMap map = {{source, import(source, -1)}};
      return imports_[value] = b.clone(*value->def(), map)->result();
    }
    Value *tile = value->type.isTile() ? value : b.broadcast(value, {1});
    const Shape &shape = tile->type.shape;
    if (inner < 0)
      for (inner = tile->type.rank() - 1; inner > 0 && shape[inner] == 1;) --inner;
    auto layout = SharedLayout::forTile(shape, ir::heldBits(tile->type.element), inner);
    if (layout.rows() == 1) layout.panelBytes = 0;
    Value *shared = stage(b, tile, layout);
    shared->def()->set(Attr::Warps, Ints{ownerOf(value)});
    Value *read = readShared(b, shared, tile->type);
    read->name = describe(value);
    return imports_[value] = b.reshape(read, value->type.shape);
  }

  static constexpr const char *kWrongWay = "a task needs a result of one with a lower number";

  std::vector<Op *> ops_;
  const ir::Hint *hint_ = nullptr;            ///< The one with the highest number.
  llvm::DenseMap<const Op *, int64_t> given_; ///< By hints or by the dataflow.
  llvm::DenseMap<const Value *, int64_t> owners_, lowest_;
  ir::ValueMap imports_;
};

} // namespace

TaskCut proposeTasks(const GridContext &grid) { return TaskAssigner(grid).propose(grid); }

Ints productTasks(const GridContext &grid) {
  const TaskAssigner assigner(grid);
  Ints tasks;
  for (const Op *product : ir::collect(grid.item(), Mma))
    tasks.push_back(grid.schedule.tasks > 1 ? assigner.taskOf(*product) : 0);
  return tasks;
}

std::optional<int64_t> loadTask(const GridContext &grid, const Op &load) {
  if (grid.schedule.tasks == 1) return std::nullopt;
  const TaskAssigner assigner(grid);
  return assigner.isGiven(load) ? std::optional(assigner.taskOf(load)) : std::nullopt;
}

void assignTasks(GridContext &grid) {
  if (grid.schedule.tasks > 1) TaskAssigner(grid).apply();
}

} // namespace tkc::passes
