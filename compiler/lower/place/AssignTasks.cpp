// Decides which task makes each value, and puts what another task needs into shared memory.
//
//   %s = cast %state      (task 1)        %b = alloc {from = task1};  write %b, %s
//   %o = mma %q, %s       (task 0)   =>   %o = mma %q, (read %b)
//
// MMAs and some small loads have their tasks from the schedule; the rest follows its operands.
// Work that comes from no MMA, or only from stretched ones, has no owner: each task
// that needs it does it.
//
// Needs: a schedule. Ensures: each store names its task, and no tile in registers crosses tasks.
#include "analysis/Effects.h"
#include "analysis/Origins.h"
#include "ir/Fusion.h"
#include "ir/Mma.h"
#include "lower/Lowerings.h"
#include "lower/place/Tasks.h"
#include "transform/Staging.h"

#include "llvm/ADT/DenseSet.h"

namespace tkc::passes {
namespace {

using enum OpKind;

constexpr int64_t kNoTask = INT32_MAX;

class TaskAssigner {
public:
  TaskAssigner(const GridContext &grid, GivenTasks given)
      : ops_(ir::collect(grid.item())), given_(std::move(given)) {
    // A carried tile's owner is known only after a first look at the loop's body.
    for (size_t known = SIZE_MAX, rounds = 0; known != owners_.size() || rounds < 3; ++rounds) {
      known = owners_.size();
      for (Op *op : ops_) infer(*op);
    }
    for (bool changed = true; std::exchange(changed, false);)
      for (Op *op : ops_) changed |= trace(*op);
  }

  /// Of an MMA or a write. A write follows its data.
  int64_t taskOf(const Op &op) const {
    if (given_.contains(&op) || op.is(Mma)) return given_.lookup(&op);
    const int64_t owner = ownerOf(op.operands().back());
    return owner == kNoTask ? 0 : owner;
  }

  const char *obstacle(const GridContext &grid, int64_t tasks) const {
    if (tasks > ir::kMaxTasks) return "an item has at most 4 tasks";
    const Origins origins(grid);
    llvm::DenseSet<int64_t> busy;
    std::vector<const Op *> writes;
    for (const Op *op : ops_) {
      if (op->is(Print) || op->is(Assert)) return "the grid prints or asserts";
      if (touchesWrittenElements(*op) && !op->results().empty())
        return "the grid reads a tensor that it writes";
      if ((op->is(For) || op->is(If) || op->is(Condition)) && lowestOf(op->operand(0)) != kNoTask)
        return "a loop or a branch depends on one task's results";
      if (op->has(Attr::Exits) && (origins.of(op->body().argument(1)) & Origins::kData))
        return "a loop's exit depends on a tile";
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

  void apply() {
    for (Op *op : ops_) {
      if (op->is(Store) || op->is(Atomic)) ir::setRole(*op, ir::taskRole(taskOf(*op)));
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

  /// The dim that an MMA wants contiguous, or -1. Whole panels of 16-bit operands may lie either
  /// way.
  static int innerFor(Op &op, size_t index) {
    if (!op.is(Mma) || index >= ir::MmaOp::kAccumulator) return -1;
    const Type &type = op.operand(index)->type;
    const bool eitherWay = bitWidth(type.element) == 16 && type.shape.back() % 64 == 0;
    return eitherWay ? -1 : ir::MmaOp{op}.depthDim(index);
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
    shared->def()->set(Attr::From, ir::RoleSet(ir::taskRole(ownerOf(value))).bits);
    Value *read = readShared(b, shared, tile->type);
    read->name = describe(value);
    return imports_[value] = b.reshape(read, value->type.shape);
  }

  static constexpr const char *kWrongWay = "a task needs a result of one with a lower number";

  std::vector<Op *> ops_;
  GivenTasks given_;
  llvm::DenseMap<const Value *, int64_t> owners_, lowest_;
  ir::ValueMap imports_;
};

} // namespace

Obstacle whyNoTasks(const GridContext &grid, GivenTasks given, int64_t tasks) {
  return TaskAssigner(grid, std::move(given)).obstacle(grid, tasks);
}

void assignTasks(GridContext &grid) {
  if (grid.schedule.tasks == 1) return;
  GivenTasks given;
  ir::walk(grid.item(), [&](const Op &op) {
    const int64_t task = op.is(Mma) ? grid.schedule.mma(op).task : grid.schedule.access(op).task;
    if (task >= 0) given[&op] = task;
  });
  TaskAssigner(grid, std::move(given)).apply();
}

} // namespace tkc::passes
