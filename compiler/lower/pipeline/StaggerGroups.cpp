// Lets the groups of math warps drift apart, so that one computes while the tensor cores work for
// another. Each group's rows get MMAs of their own, and each channel in tensor memory gets barriers
// for each group. The math role's program does not change.
//
//   acquire %s; receive %k; issue; release %k; commit %s
//     =>   acquire %s {group = 0}; receive %k; issue {group = 0};             commit %s {group = 0}
//          acquire %s {group = 1};             issue {group = 1}; release %k; commit %s {group = 1}
//
// Only a run of the issuer's ops with none of the math role's between them is repeated, so the
// program still never blocks if it runs in this order.
//
// Needs: the steps between the math role and the issuer, in their final order. Ensures: nothing
// more.
#include "analysis/Liveness.h"
#include "ir/Mma.h"
#include "lower/Lowerings.h"
#include "lower/async/Channels.h"
#include "lower/pipeline/Opportunities.h"
#include "targets/Fragments.h"

namespace tkc::passes {
namespace {

using enum OpKind;

/// Whether the issuer does it once for each group.
bool isForEachGroup(const Op &op) {
  return ir::isMarked(op, Role::Issuer) &&
         (op.is(Issue) || (ir::isChannelStep(op) && ChannelOp::of(op).inTensorMemory()));
}

bool freesSharedSlot(const Op &op) {
  return op.is(Release) && ir::isMarked(op, Role::Issuer) && !isForEachGroup(op);
}

/// A branch with one side, as guards the work that is issued ahead, may be part of a run.
bool isGuard(const Op &op) {
  return op.is(If) && op.body(1).front()->is(Yield) && containsOp(op.body(0), Issue) &&
         llvm::none_of(op.body(0), [](const Op &inner) {
           return !ir::isMarked(inner, Role::Loader) && !ir::isMarked(inner, Role::Issuer) &&
                  (hasEffect(inner) || !inner.blocks().empty());
         });
}

/// `op` itself, or what it guards.
std::vector<Op *> guardedBy(Op &op) {
  return isGuard(op) ? op.body(0).snapshot() : std::vector<Op *>{&op};
}

class Staggerer {
public:
  explicit Staggerer(int64_t groups) : slots_(groups) {}

  void visit(const Block &block) {
    for (Op *op : block.snapshot()) {
      const bool joins = ir::isMarked(*op, Role::Issuer) || isGuard(*op);
      if (takesFreedSlot(*op) || (!joins && endsRun(*op))) repeatRun();
      if (!joins) {
        if (endsRun(*op))
          for (const Block *inner : op->blocks()) visit(*inner);
        continue;
      }
      run_.push_back(op);
      for (const Op *step : guardedBy(*op))
        if (freesSharedSlot(*step)) freed_.insert(step->operand(0));
    }
  }

private:
  static bool endsRun(const Op &op) {
    return !ir::isMarked(op, Role::Loader) &&
           (hasEffect(op) || op.has(ir::kTerminator) || !op.blocks().empty());
  }

  /// The run's releases move to its end, which they must not do past a step that may wait for them.
  bool takesFreedSlot(Op &op) const {
    return llvm::any_of(guardedBy(op), [&](const Op *step) {
      return (step->is(Acquire) || step->is(Receive)) && freed_.contains(step->operand(0));
    });
  }

  void repeatRun() {
    freed_.clear();
    const llvm::SmallVector<Op *> run = std::exchange(run_, {});
    if (run.empty()) return;
    for (Op *op : run)
      if (op->is(If)) passSlotsOut(*op);
    Builder b = Builder::after(run.back());
    for (size_t group = 1; group < slots_.size(); ++group)
      for (Op *op : run)
        if (op->is(If))
          repeatGuard(b, *op, group);
        else
          repeat(b, *op, group);
    for (Op *op : run)
      for (Op *step : guardedBy(*op))
        if (isForEachGroup(*step))
          forGroup(*step, 0);
        else if (freesSharedSlot(*step))
          step->erase();
  }

  /// The later groups read the slots that the first receives under its guard.
  void passSlotsOut(Op &guard) {
    for (Op *op : guard.body(0).snapshot()) {
      if (!op->is(Receive) || isForEachGroup(*op) || op->results().empty()) continue;
      Value *slot = op->result(), *passed = guard.addResult(slot->type);
      passed->name = slot->name;
      guard.body(0).back()->addOperand(slot);
      guard.body(1).back()->addOperand(Builder(&guard).value(NoSlot, {}, slot->type));
      for (ir::ValueMap &slots : llvm::drop_begin(slots_)) slots[slot] = passed;
    }
  }

  void repeatGuard(Builder &b, const Op &guard, size_t group) {
    Builder inside(branchOn(b, guard.operand(0))->body(0).back());
    for (const Op &op : guard.body(0)) {
      if (isRepeatable(op))
        inside.clone(op, slots_[group]);
      else if (!freesSharedSlot(op))
        repeat(inside, op, group);
      else if (Op *release = repeat(b, op, group))
        release->set(Attr::Optional, 1);
    }
  }

  /// Null if the group has no need of it.
  Op *repeat(Builder &b, const Op &op, size_t group) {
    if (!isForEachGroup(op) && !(freesSharedSlot(op) && group + 1 == slots_.size())) return nullptr;
    ir::ValueMap &slots = slots_[group];
    Values operands;
    b.location = op.location;
    for (Value *operand : op.operands()) operands.push_back(readdress(b, operand, slots));
    Op *copy = b.clone(op, slots);
    copy->setOperands(operands);
    if (isForEachGroup(op)) forGroup(*copy, group);
    return copy;
  }

  static void forGroup(Op &op, size_t group) {
    op.set(Attr::Group, static_cast<int64_t>(group));
    if (op.is(Issue) && ir::tilingOf(op).slabs == 1) op.unset(Attr::Collect);
  }

  llvm::SmallVector<Op *> run_;
  llvm::SmallPtrSet<const Value *, 4> freed_; ///< The channels whose slots the run releases.
  std::vector<ir::ValueMap> slots_;           ///< What stands for the first group's, in each other.
};

} // namespace

Obstacle whyNotStagger(const GridContext &grid) {
  if (grid.groups() < 2) return "there is only one group of warps";
  llvm::DenseMap<const Op *, int64_t> shares; // The columns of each buffer that a group has.
  for (Op *op : ir::collect(grid.body())) {
    if (!op->is(Issue) && !op->is(TmemRead) && !op->is(TmemWrite)) continue;
    if (op->is(Issue) && ir::MmaOp{*op}.scales(ir::MmaOp::kLeft))
      return "block scales are copied for all the rows at once";
    const Value *tmem = op->operand(op->is(Issue) ? ir::MmaOp::kAccumulator : 0);
    const MmaTiling tiling = ir::tilingOf(*op);
    const int64_t share =
        tiling.slabs * tmem->def()->integer(Attr::Stride, slabColumns(tiling, tmem->type.element));
    if (tiling.rowParts != grid.groups() ||
        shares.try_emplace(ir::channelOf(tmem), share).first->second != share)
      return "the groups share the rows or the columns of a result";
  }
  return {};
}

void staggerGroups(GridContext &grid) {
  if (!grid.schedule.staggers) return;
  for (Op *channel : ir::collect(grid.body(), Channel))
    if (ChannelOp{*channel}.inTensorMemory()) channel->set(Attr::Groups, grid.groups());
  Staggerer(grid.groups()).visit(grid.item());
  removeDeadCode(grid.body());
}

} // namespace tkc::passes
