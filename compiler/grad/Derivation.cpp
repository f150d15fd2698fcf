#include "grad/Derivation.h"

namespace tkc::grad {

Value *standIn(Builder &builder, Value *value, Value *source) {
  Op *op = builder.create(OwnGrad, value, value->type);
  Values gradient = {op->body().addArgument(value->type.withElement(kGradientType))};
  if (source) op->addOperand(source);
  Builder(op->body(), builder.location).yield(source ? gradient : Values());
  return named(op->result(), source ? source->name : value->name);
}

void substitute(Value *value, Value *other) {
  const llvm::SmallVector<ir::Use> uses(value->uses());
  Builder builder = afterDefinition(other);
  Value *replacement = standIn(builder, other, isFloat(value->type.element) ? value : nullptr);
  for (const ir::Use use : uses) use.op->setOperand(use.index, replacement);
}

void dropOwnGradients(const Block &block) {
  for (Op *op : block.snapshot()) {
    if (op->is(OwnGrad))
      op->replaceWith(Values(op->operands().take_front(op->results().size())));
    else
      for (const Block *inner : op->blocks()) dropOwnGradients(*inner);
  }
}

} // namespace tkc::grad
