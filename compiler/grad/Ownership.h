// Which elements a write reaches, over all the items and iterations that run it.
//
//   grid m in tiles(M, 64), k in tiles(K, 64) { da[m, k] = ... }      each one, exactly once
#pragma once

#include "grad/Nest.h"

namespace tkc::grad {

/// An inner variable whose ranges, one for each value of an outer one, follow one another:
/// `g in range(groups), h in range(g * width, min(g * width + width, limit))`.
struct Partition {
  Variable outer;
  Value *width;
  Value *limit; ///< May be null.
};
std::optional<Partition> partitionOf(Variable inner, llvm::ArrayRef<Variable> variables);

/// Whether none of its elements is ever outside the tensor.
bool staysInside(const Op &write);
/// Whether it writes no element twice.
bool isExclusive(const Op &write);
/// The same over only these of the variables round it. Its place may depend on no other.
bool isExclusive(const Op &write, llvm::ArrayRef<Variable> variables);
/// Whether no element is reached by both, which write the same tensor.
bool areApart(const Op &a, const Op &b);
/// Whether these writes, which are exclusive, together reach every element of their tensor.
bool coverTensor(llvm::ArrayRef<Op *> writes);

/// The stores and atomics on `tensor`, in program order.
std::vector<Op *> writesOf(const Value *tensor);
bool isRead(const Value *tensor);
bool isWrittenAllOver(const Value *tensor);

} // namespace tkc::grad
