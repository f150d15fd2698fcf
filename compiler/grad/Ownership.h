// Which elements a write reaches, over all the items and iterations that run it.
//
//   grid m in tiles(M, 64), k in tiles(K, 64) { da[m, k] = ... }      each one, exactly once
#pragma once

#include "grad/Nest.h"

namespace tkc::grad {

/// Whether it writes no element twice.
bool isExclusive(const Op &write);
/// Whether no element is reached by both, which write the same tensor.
bool areApart(const Op &a, const Op &b);
/// Whether these writes, which are exclusive, together reach every element of their tensor.
bool coverTensor(llvm::ArrayRef<Op *> writes);

/// The stores and atomics on `tensor`, in program order.
std::vector<Op *> writesOf(const Value *tensor);
bool isRead(const Value *tensor);
bool isWrittenAllOver(const Value *tensor);

} // namespace tkc::grad
