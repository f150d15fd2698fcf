// The number that a 32-bit word stands for as a `tf32`.
#pragma once

#include <cstdint>

namespace tkc {

/// A tensor's word, or a bitcast's, may have any of its low 13 bits set. It is rounded to nearest
/// even, and every NaN stays one, which is what TMA does for nothing (measured on an H200).
constexpr uint32_t readTf32(uint32_t word) {
  const bool isNan = (word & 0x7fffffff) > 0x7f800000;
  return (isNan ? 0x7fffffff : word + 0xfff + (word >> 13 & 1)) & ~0x1fffU;
}

} // namespace tkc
