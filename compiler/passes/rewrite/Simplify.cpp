// Folds constants and identities, takes constant branches, shares equal values, and drops dead
// code. It may run at any point.
#include "passes/Passes.h"
#include "passes/rewrite/DeadCode.h"
#include "passes/rewrite/Fold.h"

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
  /// With no grid, it keeps to the host.
  explicit Simplifier(const GridContext *grid) : grid_(grid) {}

  void visit(Block &block) {
    std::vector<Op *> added;
    for (Op *op = block.front(); op;) {
      Op *previous = op->previous();
      if (rewrite(*op)) { // Go back for the ops that it made.
        op = previous ? previous->next() : block.front();
        continue;
      }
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
      Simplifier(grid_).visit(inner); // Its block stays closed.
    else if (!op.is(OpKind::Grid))
      visit(inner);
  }

  bool shareable(const Op &op) const {
    if (op.results().size() != 1 || !op.blocks().empty() || !op.hints.empty()) return false;
    const bool scalarLoad = op.is(OpKind::Load) && op.result()->type.isScalar();
    return (op.has(ir::kPure) && !op.is(OpKind::Undefined)) ||
           (scalarLoad && !grid_->writes(op.operand(0)));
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

  static void forwardUnchanged(Op &loop) {
    for (const Carried carried : Carried::all(loop)) {
      if (carried.next() != carried.argument()) continue;
      carried.result()->replaceUsesWith(carried.initial());
      for (const Block *block : loop.blocks())
        block->argument(carried.position())->replaceUsesWith(carried.initial());
    }
  }

  const GridContext *grid_;
  std::unordered_set<Op *, SameValue, SameValue> available_;
};

} // namespace

void simplify(GridContext &grid) {
  Simplifier(&grid).visit(grid.body());
  removeDeadCode(grid.body());
}

void simplifyHost(ir::Kernel &kernel) {
  Simplifier(nullptr).visit(kernel.body);
  removeDeadCode(kernel.body);
}

void dropDebugging(GridContext &grid) {
  for (Op *op : ir::collect(grid.body()))
    if (op->is(OpKind::Print) || op->is(OpKind::Assert)) op->erase();
}

} // namespace tkc::passes
