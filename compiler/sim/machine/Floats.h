// The card's floating-point formats. Independent of the compiler's, so that each checks the other.
#pragma once

#include "sim/ptx/Types.h"

#include <bit>
#include <cmath>

/// Builds a hot loop a second time for processors with wide vectors and fused multiply-add.
#if defined(__x86_64__) && defined(__linux__)
#define TK_SIM_VECTORISED __attribute__((target_clones("arch=x86-64-v3", "default")))
#else
#define TK_SIM_VECTORISED
#endif

namespace tkc::sim {

/// In the order of `.rn`, `.rz`, `.rm`, `.rp` and `.rna`.
enum class Rounding : uint8_t { Nearest, Zero, Down, Up, NearestAway };

/// Exact. Bits above the format's are ignored, as are the low 13 of a tf32.
double decodeFloat(uint64_t bits, Type::Kind format);

/// Every NaN becomes the card's canonical one. With `finite`, overflow gives the largest number.
uint64_t encodeFloat(double value, Type::Kind format, Rounding rounding = Rounding::Nearest,
                     bool finite = false);

/// The exponent of the least normal number.
int minExponent(Type::Kind format);

/// `.ftz`: a value that would be subnormal in `format` becomes a zero of the same sign.
double flushSubnormal(double value, Type::Kind format);

/// `a + b`, rounded to odd: rounding that to a narrower format equals rounding the exact sum.
double sumRoundedToOdd(double a, double b);

inline float canonical(float value) {
  return std::isnan(value) ? std::bit_cast<float>(0x7fffffff) : value;
}

/// `.sat`: clamps to [0, 1], and turns NaN into 0.
template <typename T> T saturate(T value) { return value > 0 ? std::min(value, T{1}) : T{0}; }

/// `min` and `max`: -0 is below +0, and a NaN loses to a number unless `keepNaN`.
template <typename T> T extremum(T a, T b, bool isMax, bool keepNaN) {
  if (std::isnan(a)) return keepNaN ? a : b;
  if (std::isnan(b)) return keepNaN ? b : a;
  return (a == b ? std::signbit(a) : a < b) == isMax ? b : a;
}

} // namespace tkc::sim
