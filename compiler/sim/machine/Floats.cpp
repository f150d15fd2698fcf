#include "sim/machine/Floats.h"

#include <algorithm>
#include <limits>

namespace tkc::sim {
namespace {

struct Format {
  int exponentBits, fractionBits;
  /// Zero bits below the fraction.
  int padding = 0;
  /// Without it, the top exponent holds numbers too, and only all ones is NaN.
  bool hasInfinity = true;
  /// Without it, all ones is the largest number, which a NaN becomes.
  bool hasNaN = true;

  int bias() const { return (1 << (exponentBits - 1)) - 1; }
  uint64_t signBit() const { return uint64_t{1} << (exponentBits + fractionBits); }
  uint64_t nan() const { return signBit() - 1; }
  /// The code after the largest number.
  uint64_t overflow() const {
    return hasInfinity ? signBit() - (uint64_t{1} << fractionBits) : nan() + !hasNaN;
  }
};

Format formatOf(Type::Kind kind) {
  switch (kind) {
  case Type::F16: return {5, 10};
  case Type::BF16: return {8, 7};
  case Type::TF32: return {8, 10, 13};
  case Type::E4M3: return {4, 3, 0, false};
  case Type::E5M2: return {5, 2};
  case Type::E2M1: return {2, 1, 0, false, false};
  case Type::F64: return {11, 52};
  default: return {8, 23};
  }
}

double powerOfTwo(int exponent) { return std::bit_cast<double>(uint64_t(exponent + 1023) << 52); }

bool roundsAway(Rounding rounding, bool negative, bool odd, uint64_t rest, uint64_t half) {
  switch (rounding) {
  case Rounding::Nearest: return rest > half || (rest == half && odd);
  case Rounding::NearestAway: return rest >= half;
  case Rounding::Down: return negative && rest;
  case Rounding::Up: return !negative && rest;
  case Rounding::Zero: break;
  }
  return false;
}

/// A ue8m0 is only an exponent: it has no sign and no zero.
uint64_t encodeExponent(double value, Rounding rounding, bool finite) {
  if (std::isnan(value)) return 0xff;
  int exponent = 0;
  const double fraction = std::frexp(std::clamp(std::fabs(value), 0x1p-127, 0x1p128), &exponent);
  return std::min(exponent + 126 + (rounding == Rounding::Up && fraction > 0.5), 0xff - finite);
}

} // namespace

int minExponent(Type::Kind format) { return 1 - formatOf(format).bias(); }

double flushSubnormal(double value, Type::Kind format) {
  return std::fabs(value) < powerOfTwo(minExponent(format)) ? std::copysign(0.0, value) : value;
}

double decodeFloat(uint64_t bits, Type::Kind kind) {
  if (kind == Type::F64) return std::bit_cast<double>(bits);
  if (kind == Type::F32) return std::bit_cast<float>(uint32_t(bits));
  if (kind == Type::BF16) return std::bit_cast<float>(uint32_t(bits << 16));
  if (kind == Type::UE8M0) return uint8_t(bits) == 0xff ? NAN : powerOfTwo(uint8_t(bits) - 127);
  const Format format = formatOf(kind);
  bits >>= format.padding;
  const uint64_t code = bits & format.nan(), one = uint64_t{1} << format.fractionBits;
  const int exponent = int(code >> format.fractionBits);
  double magnitude = std::numeric_limits<double>::quiet_NaN();
  if (code < format.overflow())
    magnitude = double(code % one + (exponent ? one : 0)) *
                powerOfTwo(std::max(exponent, 1) - format.bias() - format.fractionBits);
  else if (code == format.overflow() && format.hasInfinity)
    magnitude = std::numeric_limits<double>::infinity();
  return bits & format.signBit() ? -magnitude : magnitude;
}

uint64_t encodeFloat(double value, Type::Kind kind, Rounding rounding, bool finite) {
  const auto bits = std::bit_cast<uint64_t>(value);
  if (kind == Type::F64) return bits;
  if (kind == Type::UE8M0) return encodeExponent(value, rounding, finite);
  const Format format = formatOf(kind);
  if (std::isnan(value)) return format.nan() << format.padding;

  const bool negative = bits >> 63;
  const int field = int(bits >> 52 & 0x7ff);
  const uint64_t significand = (bits & ((uint64_t{1} << 52) - 1)) | uint64_t{field != 0} << 52;
  const int biased = field - 1023 + format.bias();
  const int dropped = std::min(52 - format.fractionBits + std::max(1 - biased, 0), 60);
  const uint64_t half = uint64_t{1} << (dropped - 1);
  // The leading one, and any carry out of the fraction, add to the exponent.
  uint64_t code =
      (uint64_t(std::max(biased - 1, 0)) << format.fractionBits) + (significand >> dropped);
  code += roundsAway(rounding, negative, code & 1, significand & (2 * half - 1), half);
  if (code >= format.overflow()) {
    const bool infinite = std::isinf(value) || roundsAway(rounding, negative, true, 1, 1);
    code = format.overflow() - (infinite && !finite ? 0 : 1);
  }
  return (code | (negative ? format.signBit() : 0)) << format.padding;
}

double sumRoundedToOdd(double a, double b) {
  const double sum = a + b;
  const double partOfB = sum - a;
  const double error = (a - (sum - partOfB)) + (b - partOfB);
  if (!std::isfinite(sum) || error == 0 || std::bit_cast<uint64_t>(sum) % 2) return sum;
  return std::nextafter(sum, std::copysign(std::numeric_limits<double>::infinity(), error));
}

} // namespace tkc::sim
