#include "analysis/Liveness.h"

#include "analysis/GridContext.h"

#include "llvm/ADT/DenseSet.h"

namespace tkc::passes {
namespace {

bool passesValues(const Op &op) { return ir::isLoop(op) || op.is(OpKind::If); }

class Liveness {
public:
  Liveness(Block &top, llvm::function_ref<bool(const Op &)> needed) : top_(top) {
    ir::walk(top, [&](Op &op) {
      if (needed(op)) keep(op);
    });
    while (!open_.empty()) trace(open_.pop_back_val());
  }

  void sweep(Block &block) {
    const std::vector<Op *> ops = block.snapshot();
    for (Op *op : llvm::reverse(ops)) {
      if (op->has(ir::kTerminator)) continue;
      if (!ops_.contains(op)) {
        op->erase();
        continue;
      }
      const llvm::SmallVector<size_t> dead = deadResults(*op);
      for (Block *inner : op->blocks()) {
        if (inner->back()->is(OpKind::Yield))
          for (const size_t index : dead) inner->back()->eraseOperand(index);
        sweep(*inner);
      }
      for (const size_t index : dead) {
        if (ir::isLoop(*op)) {
          const size_t position = Carried{op, index}.position();
          op->eraseOperand(position);
          for (Block *inner : op->blocks()) inner->eraseArgument(position);
        }
        op->eraseResult(index);
      }
    }
  }

private:
  /// From the last.
  llvm::SmallVector<size_t> deadResults(const Op &op) const {
    llvm::SmallVector<size_t> dead;
    if (passesValues(op))
      for (const Value *result : llvm::reverse(op.results()))
        if (!values_.contains(result)) dead.push_back(result->index());
    return dead;
  }

  bool inside(Op *op) const { return ancestorIn(top_, op) != nullptr; }

  void keep(Value *value) {
    if (values_.insert(value).second) open_.push_back(value);
  }

  void keep(Op &op) {
    if (!inside(&op) || !ops_.insert(&op).second) return;
    if (op.parentOp()) keep(*op.parentOp());
    // Whoever reads a buffer of its own must fill it, and whoever takes a slot must free it.
    if ((op.is(OpKind::Receive) && !op.results().empty()) ||
        (op.is(OpKind::Alloc) && op.operands().empty() && !op.has(Attr::ForIssuer)))
      keepFinishers(op.result());
    if (op.has(Attr::Exits)) keep(op.result(0));
    if (op.is(OpKind::While))
      keep(op.body().back()->operand(0));
    else if (passesValues(op))
      keep(op.operand(0));
    else {
      for (Value *operand : op.operands()) keep(operand);
      for (const Block *inner : op.blocks())
        for (Value *yielded : inner->back()->operands()) keep(yielded);
    }
  }

  void keepFinishers(const Value *value) {
    for (const ir::Use use : value->uses()) {
      if (use.op->is(OpKind::Write) || use.op->is(OpKind::Release)) keep(*use.op);
      if (use.op->is(OpKind::Subview)) keepFinishers(use.op->result());
    }
  }

  void trace(Value *value) {
    Op *op = value->def() ? value->def() : value->block()->parent();
    if (!inside(op)) return;
    keep(*op);
    if (op->is(OpKind::If)) {
      for (const Block *branch : op->blocks()) keep(branch->back()->operand(value->index()));
    } else if (ir::isLoop(*op)) {
      const bool counts = !value->def() && op->is(OpKind::For);
      if (counts && value->index() == 0) return;
      const Carried carried{op, value->index() - size_t{counts}};
      for (Value *linked : {carried.initial(), carried.next(), carried.result()}) keep(linked);
    }
  }

  Block &top_;
  llvm::DenseSet<const Op *> ops_;
  llvm::DenseSet<const Value *> values_;
  Values open_;
};

} // namespace

void eraseEffects(Block &block, llvm::function_ref<bool(const Op &)> unwanted) {
  keepOnly(block, [&](const Op &op) {
    return op.has(ir::kTerminator) ? op.parent() == &block : hasEffect(op) && !unwanted(op);
  });
}

bool hasEffect(const Op &op) { return op.has(ir::kWrites) || op.has(ir::kEffect); }

void keepOnly(Block &block, llvm::function_ref<bool(const Op &)> needed) {
  Liveness(block, needed).sweep(block);
}

} // namespace tkc::passes
