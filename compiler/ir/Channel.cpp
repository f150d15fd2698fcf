#include "ir/Channel.h"

#include "llvm/ADT/STLExtras.h"

namespace tkc::ir {

bool ChannelOp::relays() const {
  return llvm::any_of(op.result()->uses(), [](Use use) { return use.op->is(OpKind::Relay); });
}

bool ChannelOp::releasedRemotely() const {
  return producer() != Role::Issuer && !filledOnce() &&
         (ctas() > 1 || (consumers().contains(Role::Issuer) && !relays()));
}

Value *slotOf(const Value *address) {
  for (const Op *op = address->def(); op && !op->operands().empty(); op = op->operand(0)->def()) {
    if (!op->is(OpKind::Slot) && !op->is(OpKind::Subview) && !op->is(OpKind::Tmem)) break;
    if (op->operands().back()->type.isSlot()) return op->operands().back();
  }
  return nullptr;
}

} // namespace tkc::ir
