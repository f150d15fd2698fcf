#include "grad/Signature.h"

#include "analysis/Slice.h"

namespace tkc::grad {
namespace {

bool isDeclaration(const Op &op) { return op.is(Extent) || op.is(OpKind::Parameter); }

std::optional<BackwardSlice> arithmeticOf(llvm::ArrayRef<Value *> extents) {
  return backwardSlice(
      extents, [](const Value *) { return true; },
      [](const Op &op) { return isDeclaration(op) || op.is(Const) || op.has(ir::kElementwise); });
}

} // namespace

Value *parameterValue(const ir::Kernel &kernel, size_t position) {
  return llvm::find_if(kernel.body,
                       [&](const Op &op) {
                         return op.is(OpKind::Parameter) && positionOf(op.result()) == position;
                       })
      ->result();
}

Maths afterSignature(ir::Kernel &kernel) {
  return Builder::after(&*llvm::find_if(llvm::reverse(kernel.body), isDeclaration));
}

bool followsFromSignature(Value *extent) {
  const std::optional<BackwardSlice> slice = arithmeticOf(extent);
  return slice && slice->arguments.empty();
}

std::string freeName(const ir::Kernel &kernel, std::vector<std::string> names) {
  const auto isFree = [&](const std::string &name) {
    return llvm::none_of(kernel.constants, [&](const auto &each) { return each.first == name; }) &&
           llvm::none_of(kernel.parameters, [&](const auto &each) { return each.name == name; }) &&
           llvm::none_of(kernel.body,
                         [&](const Op &op) { return op.is(Extent) && op.result()->name == name; });
  };
  while (llvm::none_of(names, isFree)) names.back() += '_';
  return *llvm::find_if(names, isFree);
}

Value *addTensor(ir::Kernel &kernel, std::string name, Direction direction, ElementType element,
                 llvm::ArrayRef<Value *> extents) {
  Maths b = afterSignature(kernel);
  ValueMap map;
  const BackwardSlice arithmetic = *arithmeticOf(extents);
  for (const Op *op : arithmetic.ops) {
    if (!isDeclaration(*op)) {
      b.clone(*op, map);
      continue;
    }
    map[op->result()] = llvm::find_if(kernel.body, [&](const Op &own) {
                          return own.kind == op->kind && own.attrs == op->attrs;
                        })->result();
  }
  Values own;
  for (Value *extent : extents) own.push_back(map.at(extent));
  const Type type = tensorType(element, own);
  Op *op = b.create(OpKind::Parameter, own, type);
  op->set(Attr::Parameter, std::ssize(kernel.parameters));
  kernel.parameters.push_back({name, kernel.location, type, direction});
  return named(op->result(), std::move(name));
}

void removeParameter(ir::Kernel &kernel, size_t position) {
  parameterValue(kernel, position)->def()->erase();
  kernel.parameters.erase(kernel.parameters.begin() + static_cast<ptrdiff_t>(position));
  for (Op &op : kernel.body)
    if (isDeclaration(op) && op.integer(Attr::Parameter) > static_cast<int64_t>(position))
      op.set(Attr::Parameter, op.integer(Attr::Parameter) - 1);
}

} // namespace tkc::grad
