#include "codegen/Accumulators.h"

#include "ir/Lowered.h"

#include "llvm/ADT/DenseSet.h"

namespace tkc::codegen {
namespace {

using ir::Op;
using ir::OpKind;
using ir::Value;

/// The value whose registers `sum` has taken over, by an MMA or a wait; or null.
const Value *earlierSum(const Value *sum) {
  if (const Op *wait = sum->definedBy(OpKind::Await)) return wait->operand(sum->index());
  Op *mma = sum->definedBy(OpKind::Mma);
  return mma ? ir::MmaOp{*mma}.accumulator() : nullptr;
}

/// The values that loops and branches put in one variable with the accumulator, but for its sums.
llvm::DenseSet<const Value *> sharersOf(const ir::MmaOp &mma) {
  llvm::DenseSet<const Value *> sharers;
  llvm::SmallVector<const Value *> pending = {mma.accumulator()};
  while (!pending.empty()) {
    const Value *value = pending.pop_back_val(), *sum = value;
    while (sum && sum != mma.op.result()) sum = earlierSum(sum);
    if (!value || sum || ir::constantBits(value) || !sharers.insert(value).second) continue;
    pending.push_back(earlierSum(value));
    llvm::append_range(pending, ir::sourcesOf(value));
    for (const ir::Use use : value->uses())
      if (use.op->is(OpKind::Yield) && use.op->parentOp()->is(OpKind::If))
        pending.push_back(use.op->parentOp()->result(use.index));
  }
  return sharers;
}

} // namespace

bool isRunning(const Value *accumulator) {
  if (accumulator->def()) return accumulator->def()->is(OpKind::Mma);
  Op *loop = accumulator->block()->parent();
  return loop->is(OpKind::For) &&
         ir::Carried{loop, accumulator->index() - 1}.next()->definedBy(OpKind::Mma);
}

bool isReplacedInFlight(const ir::MmaOp &mma) {
  const llvm::DenseSet<const Value *> sharers = sharersOf(mma);
  const Value *sum = mma.op.result();
  bool replaced = false;
  for (const Op *op = mma.op.next(); op; op = op->next())
    for (const Value *made : op->results()) {
      if (earlierSum(made) == sum) {
        if (replaced) return true;
        sum = made;
      }
      replaced |= sharers.contains(made) && !op->is(OpKind::Await);
    }
  return false;
}

} // namespace tkc::codegen
