// Extents, and the integer arithmetic that goes with them.
#pragma once

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/SmallVector.h"

#include <cstdint>

namespace tkc {

using Ints = llvm::SmallVector<int64_t, 4>;
using Shape = Ints;

inline int64_t product(llvm::ArrayRef<int64_t> extents) {
  int64_t result = 1;
  for (int64_t extent : extents) result *= extent;
  return result;
}

/// For `value >= 0` and `divisor > 0`.
constexpr int64_t ceilDiv(int64_t value, int64_t divisor) {
  return (value + divisor - 1) / divisor;
}
constexpr int64_t roundUp(int64_t value, int64_t unit) { return ceilDiv(value, unit) * unit; }

} // namespace tkc
