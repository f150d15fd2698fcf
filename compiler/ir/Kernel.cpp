#include "ir/Kernel.h"

#include "ir/Builder.h"

#include "llvm/ADT/SetVector.h"

namespace tkc::ir {

std::unique_ptr<Kernel> Kernel::clone() const {
  auto copy = std::make_unique<Kernel>();
  copy->name = name;
  copy->location = location;
  copy->constants = constants;
  copy->ranks = ranks;
  copy->parameters = parameters;
  copy->definitions = definitions;
  copy->lowering = lowering;
  Builder builder(copy->body);
  ValueMap map;
  for (const Op &op : body) builder.clone(op, map);
  return copy;
}

const Parameter *Kernel::parameterOf(const Value *tensor) const {
  const Op *op = tensor->definedBy(OpKind::Parameter);
  return op ? &parameters[op->integer(Attr::Parameter)] : nullptr;
}

bool Kernel::isAcross(const Value *tensor) const {
  const Parameter *parameter = parameterOf(tensor);
  return parameter ? parameter->across : tensor->def()->has(Attr::Across);
}

bool Kernel::hasAcrossTensors() const {
  return llvm::any_of(parameters, [](const Parameter &parameter) { return parameter.across; }) ||
         llvm::any_of(collect(body, OpKind::Temp),
                      [](const Op *temp) { return temp->has(Attr::Across); });
}

Values deviceArguments(const Op &grid) {
  const Values captured = capturedValues(grid);
  llvm::SmallSetVector<Value *, 8> needed;
  for (Value *value : captured) {
    needed.insert(value);
    if (value->type.isTensor()) needed.insert_range(value->def()->operands());
  }
  Values arguments = needed.takeVector();
  llvm::erase_if(arguments, [](const Value *value) { return value->definedBy(OpKind::Const); });
  return arguments;
}

} // namespace tkc::ir
