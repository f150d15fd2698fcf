// Adds and removes the parameters of a kernel.
#pragma once

#include "grad/Maths.h"

namespace tkc::grad {

using Direction = ir::Parameter::Direction;

/// The value of the parameter at `position`.
Value *parameterValue(const ir::Kernel &kernel, size_t position);
inline size_t positionOf(const Value *parameter) {
  return parameter->def()->integer(Attr::Parameter);
}
/// Inserts where the signature ends, and the host's own work starts.
Maths afterSignature(ir::Kernel &kernel);

/// Whether an extent follows from the arguments alone, so that a caller can allocate by it.
bool followsFromSignature(Value *extent);
/// The first of `names` that the signature does not use. The last grows until it is free.
std::string freeName(const ir::Kernel &kernel, std::vector<std::string> names);
/// Appends a tensor. The extents follow from the signature, but may be of another `tune` choice.
Value *addTensor(ir::Kernel &kernel, std::string name, Direction direction, ElementType element,
                 llvm::ArrayRef<Value *> extents);
/// Its value must be unused, and it must give no extent.
void removeParameter(ir::Kernel &kernel, size_t position);

} // namespace tkc::grad
