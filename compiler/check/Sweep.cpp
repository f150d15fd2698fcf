#include "check/Sweep.h"

#include "llvm/ADT/STLExtras.h"

namespace tkc::check {

bool isHarmless(const ir::Op &op) {
  using enum ir::OpKind;
  if (!op.has(ir::kPure) || !op.blocks().empty()) return false;
  const ElementType type = op.result()->type.element;
  const auto lastIsWithin = [&](int64_t least, int64_t limit) {
    const std::optional<int64_t> known = ir::constantInt(op.operands().back());
    return known && least <= *known && *known < limit;
  };
  switch (op.kind) {
  case Add:
  case Sub:
  case Mul:
  case Neg:
  case Abs:
  case Reduce:
  case Matmul: return !isSigned(type) || op.has(ir::Attr::Wrap);
  case FloorDiv:
  case CeilDiv:
  case Mod:
  case TripCount: return lastIsWithin(1, INT64_MAX);
  case Shl:
  case Shr: return lastIsWithin(0, bitWidth(type));
  default: return true;
  }
}

void sweep(ir::Block &block) {
  for (ir::Op *op = block.back(); op;) {
    ir::Op *previous = op->previous();
    for (ir::Block *inner : op->blocks()) sweep(*inner);
    if (op->is(ir::OpKind::Atomic) && !op->results().empty() && op->result()->unused())
      op->eraseResult(0);
    if (isHarmless(*op) && op->result()->unused()) op->erase();
    op = previous;
  }
}

} // namespace tkc::check
