// The arithmetic of `tcgen05.mma`.
//
// Products are exact. One MMA's are summed in single precision, and the sum is added to D with
// rounding toward zero. The card also truncates, but keeps a few more bits within the sum, so the
// two agree in their bias and not in their last bit.
#pragma once

#include "sim/ptx/Types.h"

#include "llvm/ADT/ArrayRef.h"

namespace tkc::sim {

/// A or B, whose rows are those of M or N. Element (row, k) is `values[k * rows + row]`.
struct Factor {
  static constexpr unsigned mostRows = 256, mostDepth = 128, mostScales = 8;

  /// Decodes `count` adjacent elements, into every `stride`th value from (row, k).
  void decode(const uint8_t *from, Type type, unsigned count, unsigned row, unsigned k,
              size_t stride);
  void negate();

  unsigned rows = 0, depth = 0;
  /// How many values of k share a scale, or 0 if there are none.
  unsigned blockSize = 0;
  alignas(64) float values[mostDepth * mostRows];
  /// That of (row, k) is `scales[k / blockSize * rows + row]`.
  alignas(64) float scales[mostScales * mostRows];
};

struct Accumulation {
  Type type;
  /// What the old D is multiplied by. With 0 it is not read.
  float oldFactor = 0;
  /// Integer sums clamp instead of wrapping.
  bool saturates = false;
};

/// Row `i` of D is at `outputs[i]`. It takes `columns` rows of B, from `firstColumn`.
void multiply(const Factor &a, const Factor &b, unsigned firstColumn, unsigned columns,
              const Accumulation &accumulation, llvm::ArrayRef<uint32_t *> outputs);

} // namespace tkc::sim
