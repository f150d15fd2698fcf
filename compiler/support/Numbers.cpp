#include "support/Numbers.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

namespace tkc {
namespace {

constexpr int kDoubleFraction = 52, kDoubleBias = 1023;
constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

/// A binary format with a sign and subnormals. Codes leave the sign out, so they sort as values do.
struct Format {
  int exponentBits, fractionBits;
  Bits largest;  ///< The code of the largest finite value.
  Bits overflow; ///< What anything larger becomes: infinity, or `largest` again.
  Bits nan;      ///< What NaN becomes, as on the GPU.
  bool hasInfinity;
  bool tiesAway = false;

  constexpr int minExponent() const { return 2 - (1 << (exponentBits - 1)); }
  constexpr Bits sign() const { return Bits{1} << (exponentBits + fractionBits); }
};

// tf32 is described without the 13 zero bits that pad it to an f32.
constexpr int kTf32Padding = 13;
constexpr Format kTf32 = {8, 10, 0x3fbff, 0x3fc00, 0x3ffff, true, true};
constexpr Format kF16 = {5, 10, 0x7bff, 0x7c00, 0x7fff, true};
constexpr Format kBf16 = {8, 7, 0x7f7f, 0x7f80, 0x7fff, true};
constexpr Format kE4m3 = {4, 3, 0x7e, 0x7e, 0x7f, false};
constexpr Format kE5m2 = {5, 2, 0x7b, 0x7b, 0x7f, true};
constexpr Format kE2m1 = {2, 1, 0x7, 0x7, 0x7, false};

constexpr int kE8m0Bias = 127;
constexpr Bits kE8m0Nan = 0xff;

double powerOfTwo(int exponent) {
  return std::bit_cast<double>(static_cast<uint64_t>(exponent + kDoubleBias) << kDoubleFraction);
}

double decode(Bits bits, const Format &format) {
  const Bits code = bits & (format.sign() - 1);
  double magnitude = format.hasInfinity && code == format.largest + 1 ? kInfinity : kNan;
  if (code <= format.largest) {
    const Bits binade = std::max<Bits>(code >> format.fractionBits, 1) - 1;
    magnitude = static_cast<double>(code - (binade << format.fractionBits)) *
                powerOfTwo(static_cast<int>(binade) + format.minExponent() - format.fractionBits);
  }
  return bits & format.sign() ? -magnitude : magnitude;
}

Bits encode(double value, const Format &format) {
  if (std::isnan(value)) return format.nan;
  const Bits sign = std::signbit(value) ? format.sign() : 0;
  const auto raw = std::bit_cast<uint64_t>(std::fabs(value));
  const int exponent = static_cast<int>(raw >> kDoubleFraction) - kDoubleBias;
  const int kept = std::max(exponent, format.minExponent());
  const int dropped = kDoubleFraction - format.fractionBits + kept - exponent;
  if (dropped > kDoubleFraction + 1) return sign;

  const uint64_t one = uint64_t{1} << kDoubleFraction, significand = (raw & (one - 1)) | one;
  const bool tieGoesUp = format.tiesAway || (significand >> dropped & 1);
  const uint64_t rounded = (significand + (uint64_t{1} << (dropped - 1)) - !tieGoesUp) >> dropped;
  // The leading one, and any carry out of the fraction, add to the exponent.
  const Bits code =
      (static_cast<Bits>(kept - format.minExponent()) << format.fractionBits) + rounded;
  return sign | (code > format.largest ? format.overflow : code);
}

Bits encodeE8m0(double value) {
  if (std::isnan(value)) return kE8m0Nan;
  const auto raw = std::bit_cast<uint64_t>(std::clamp(std::fabs(value), 0x1p-127, 0x1p127));
  const uint64_t fraction = (uint64_t{1} << kDoubleFraction) - 1;
  return ((raw + fraction) >> kDoubleFraction) - kDoubleBias + kE8m0Bias;
}

Bits truncateAndSaturate(double value, ElementType type) {
  if (std::isnan(value)) return 0;
  const int valueBits = bitWidth(type) - isSigned(type);
  const Bits largest = ~Bits{0} >> (64 - valueBits);
  const double limit = powerOfTwo(valueBits);
  if (value >= limit) return largest;
  if (!isSigned(type)) return value <= 0 ? 0 : static_cast<Bits>(value);
  return value <= -limit ? ~largest : static_cast<Bits>(static_cast<int64_t>(value));
}

/// A double that rounds to any narrower format as the integer itself would: the bits that do not
/// fit are folded into the last one that does.
double roundToOdd(Bits bits, ElementType type) {
  const bool negative = isSigned(type) && static_cast<int64_t>(bits) < 0;
  uint64_t magnitude = negative ? -bits : bits;
  const int excess = static_cast<int>(std::bit_width(magnitude)) - (kDoubleFraction + 1);
  if (excess > 0) {
    const uint64_t lost = (uint64_t{1} << excess) - 1;
    if (magnitude & lost) magnitude = (magnitude & ~lost) | (lost + 1);
  }
  return negative ? -static_cast<double>(magnitude) : static_cast<double>(magnitude);
}

} // namespace

double toDouble(Bits bits, ElementType type) {
  switch (type) {
  case ElementType::F32:
  case ElementType::TF32: return std::bit_cast<float>(static_cast<uint32_t>(bits));
  case ElementType::F16: return decode(bits, kF16);
  case ElementType::BF16: return decode(bits, kBf16);
  case ElementType::E4M3: return decode(bits, kE4m3);
  case ElementType::E5M2: return decode(bits, kE5m2);
  case ElementType::E2M1: return decode(bits, kE2m1);
  case ElementType::E8M0:
    return bits == kE8m0Nan ? kNan : powerOfTwo(static_cast<int>(bits) - kE8m0Bias);
  default:
    return isSigned(type) ? static_cast<double>(static_cast<int64_t>(bits))
                          : static_cast<double>(bits);
  }
}

Bits fromDouble(double value, ElementType type) {
  switch (type) {
  case ElementType::F32: return std::bit_cast<uint32_t>(static_cast<float>(value));
  case ElementType::TF32: return encode(value, kTf32) << kTf32Padding;
  case ElementType::F16: return encode(value, kF16);
  case ElementType::BF16: return encode(value, kBf16);
  case ElementType::E4M3: return encode(value, kE4m3);
  case ElementType::E5M2: return encode(value, kE5m2);
  case ElementType::E2M1: return encode(value, kE2m1);
  case ElementType::E8M0: return encodeE8m0(value);
  case ElementType::Bool: return value != 0;
  default: return truncateAndSaturate(value, type);
  }
}

Bits wrapTo(uint64_t value, ElementType type) {
  if (type == ElementType::Bool) return value & 1;
  const int unused = 64 - bitWidth(type);
  return isSigned(type) ? static_cast<Bits>(static_cast<int64_t>(value << unused) >> unused)
                        : value << unused >> unused;
}

Bits convert(Bits bits, ElementType from, ElementType to) {
  if (from == to) return bits;
  if (isFloat(from)) return fromDouble(toDouble(bits, from), to);
  if (isFloat(to)) return fromDouble(roundToOdd(bits, from), to);
  return to == ElementType::Bool ? bits != 0 : wrapTo(bits, to);
}

} // namespace tkc
