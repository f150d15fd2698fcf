// The operations of `atom`, `red` and `cp.reduce.async.bulk`.
#pragma once

#include "sim/ptx/Types.h"

namespace tkc::sim {

struct Reduction {
  enum Op : uint8_t { Add, Min, Max, And, Or, Xor, Inc, Dec, Exchange };

  Op op = Add;
  Type type;
  /// f32 additions in global memory flush subnormals.
  bool flushes = false;

  uint64_t apply(uint64_t old, uint64_t value) const;
  void applyToRange(uint8_t *to, const uint8_t *from, size_t bytes) const;
};

} // namespace tkc::sim
