// Folds constants and identities, takes constant branches, shares equal values, and drops dead
// code.
//
// Needs: nothing, so it may run at any point. Ensures: until items are dealt to CTAs, each load
// that is known to be read-only is marked so.
#include "analysis/Effects.h"
#include "analysis/Liveness.h"
#include "transform/Fold.h"
#include "transform/Transforms.h"

#include "llvm/ADT/Hashing.h"

#include <unordered_set>

namespace tkc::passes {
namespace {

struct SameValue {
  size_t operator()(const Op *op) const {
    return llvm::hash_combine(op->kind, llvm::hash_combine_range(op->operands()),
                              llvm::hash_combine_range(op->result()->type.shape),
                              op->integer(Attr::Bits));
  }
  bool operator()(const Op *a, const Op *b) const {
    return a->kind == b->kind && a->operands() == b->operands() && a->attrs == b->attrs &&
           a->result()->type == b->result()->type;
  }
};

class Simplifier {
public:
  void visit(Block &block) {
    std::vector<Op *> added;
    for (Op *op = block.front(); op;) {
      Op *previous = op->previous();
      if (rewrite(*op)) { // Go back for the ops that it made.
        op = previous ? previous->next() : block.front();
        continue;
      }
      if (op->has(Attr::Exits)) simplifyExit(*op);
      if (ir::isLoop(*op)) forwardUnchanged(*op);
      for (Block *inner : op->blocks()) visitInner(*op, *inner);
      if (shareable(*op) && available_.insert(op).second) added.push_back(op);
      op = op->next();
    }
    for (Op *op : added) available_.erase(op);
  }

private:
  void visitInner(const Op &op, Block &inner) {
    if (op.is(OpKind::Scan))
      Simplifier().visit(inner); // Its block stays closed.
    else if (!op.is(OpKind::Grid))
      visit(inner);
  }

  static bool shareable(const Op &op) {
    if (op.results().size() != 1 || !op.blocks().empty() || !op.hints.empty()) return false;
    const bool scalarLoad = op.is(OpKind::Load) && op.result()->type.isScalar();
    return (op.has(ir::kPure) && !op.is(OpKind::Undefined)) || (scalarLoad && isReadOnly(op));
  }

  bool rewrite(Op &op) {
    if (op.is(OpKind::If)) return takeBranch(op);
    Value *simpler = fold(op);
    if (!simpler && shareable(op))
      if (const auto same = available_.find(&op); same != available_.end())
        simpler = (*same)->result();
    if (simpler) op.replaceWith(simpler);
    return simpler != nullptr;
  }

  static bool takeBranch(Op &op) {
    const std::optional<int64_t> condition = ir::constantInt(op.operand(0));
    if (!condition) return false;
    Block &taken = op.body(*condition ? 0 : 1);
    while (taken.front() != taken.back()) taken.front()->moveBefore(&op);
    op.replaceWith(Values(taken.back()->operands()));
    return true;
  }

  /// Within the loop, it is still running.
  static void simplifyExit(Op &loop) {
    const Carried running = Carried::running(loop);
    if (!running.argument()->unused())
      running.argument()->replaceUsesWith(
          Builder(loop.body().front()).constant(ElementType::Bool, 1));
    if (ir::constantInt(running.initial()) == 1 && ir::constantInt(running.next()) == 1 &&
        !ir::isUnbounded(loop))
      loop.unset(Attr::Exits);
  }

  static void forwardUnchanged(Op &loop) {
    for (const Carried carried : Carried::all(loop)) {
      if (carried.next() != carried.argument()) continue;
      carried.result()->replaceUsesWith(carried.initial());
      for (const Block *block : loop.blocks())
        block->argument(carried.position())->replaceUsesWith(carried.initial());
    }
  }

  std::unordered_set<Op *, SameValue, SameValue> available_;
};

} // namespace

void simplify(GridContext &grid) {
  const bool marks = !grid.variables().empty(); // Later, TMA stores hide among the writes.
  if (marks) markReadOnlyLoads(grid);
  Simplifier().visit(grid.body());
  removeDeadCode(grid.body());
  if (marks) markReadOnlyLoads(grid); // Folded indices have narrower bounds.
}

void simplifyHost(ir::Kernel &kernel) {
  Simplifier().visit(kernel.body);
  removeDeadCode(kernel.body);
}

void dropDebugging(GridContext &grid) {
  for (Op *op : ir::collect(grid.body()))
    if (op->is(OpKind::Print) || op->is(OpKind::Assert)) op->erase();
}

} // namespace tkc::passes
