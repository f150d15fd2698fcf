// Tensor maps, and where the elements of a box lie in global and in shared memory.
#pragma once

#include "sim/Simulator.h"
#include "sim/ptx/Types.h"

#include "llvm/ADT/STLFunctionalExtras.h"

namespace tkc::sim {

/// Moves chunks of `atom` bytes within each row of `span` bytes, by bits of the absolute shared
/// address. A span of 16 changes nothing. `phase` is a matrix descriptor's base offset.
inline uint32_t swizzle(uint32_t address, uint32_t span, uint32_t phase = 0, uint32_t atom = 16) {
  return address ^ (((address >> 7) - phase) * atom & (span - atom));
}

/// Nothing if `encodeTensorMap` did not make these bytes.
std::optional<TensorMapSpec> decodeTensorMap(const uint8_t *bytes);

/// One box of a tensor.
class Box {
public:
  /// A run along the innermost axis.
  struct Row {
    /// From the start of the box, before the swizzle.
    uint32_t sharedOffset = 0;
    /// Its bytes from `begin` to `end` are inside the tensor. The first of those is at `address`.
    uint32_t begin = 0, end = 0;
    Address address = 0;
  };

  Box(const TensorMapSpec &map, std::array<int32_t, 5> corner);

  Type elementType() const;
  uint32_t swizzled(uint32_t address) const;
  /// Each 16 elements of 4 bits are followed by 8 unused bytes in shared memory.
  bool isPadded() const { return map.type == TensorMapSpec::Type::U4Padded; }
  uint32_t rowBytes() const { return map.box[0] * elementType().bits / 8; }
  /// What an mbarrier counts.
  uint32_t bytes() const { return rows * rowBytes(); }
  /// A row narrower than the swizzle still takes its whole span.
  uint32_t pitch() const;
  uint32_t sharedBytes() const { return rows * pitch(); }
  /// Stops when `visit` returns false.
  bool forRows(llvm::function_ref<bool(const Row &)> visit) const;

  const TensorMapSpec map;
  const std::array<int32_t, 5> corner;

private:
  std::array<uint32_t, 5> steps = {};
  uint32_t rows = 1;
};

} // namespace tkc::sim
