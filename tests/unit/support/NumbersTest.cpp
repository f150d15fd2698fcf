// llvm::APFloat is the oracle for the formats, and for rounding wherever the language follows IEEE.
#include "support/Elements.h"

#include "llvm/ADT/APFloat.h"

#include <bit>
#include <cmath>
#include <gtest/gtest.h>
#include <random>

namespace tkc {
namespace {

using enum ElementType;
using llvm::APFloat;

constexpr ElementType kNarrowFloats[] = {F16, BF16, E4M3, E5M2, E2M1};
constexpr double kInfinity = std::numeric_limits<double>::infinity();

const llvm::fltSemantics &semanticsOf(ElementType type) {
  switch (type) {
  case F16: return APFloat::IEEEhalf();
  case BF16: return APFloat::BFloat();
  case TF32: return APFloat::FloatTF32();
  case E4M3: return APFloat::Float8E4M3FN();
  case E5M2: return APFloat::Float8E5M2();
  case E2M1: return APFloat::Float4E2M1FN();
  case E8M0: return APFloat::Float8E8M0FNU();
  default: return APFloat::IEEEsingle();
  }
}

double decodeByOracle(Bits bits, ElementType type) {
  const APFloat number(semanticsOf(type), llvm::APInt(bitWidth(type), bits));
  return number.isNaN() ? NAN : number.convertToDouble();
}

Bits roundByOracle(double value, ElementType type) {
  if (isStorage(type)) {
    const double largest = APFloat::getLargest(semanticsOf(type)).convertToDouble();
    value = std::clamp(value, -largest, largest);
  }
  APFloat number(value);
  bool inexact = false;
  number.convert(semanticsOf(type),
                 type == TF32 ? APFloat::rmNearestTiesToAway : APFloat::rmNearestTiesToEven,
                 &inexact);
  return number.bitcastToAPInt().getZExtValue() << (type == TF32 ? 13 : 0);
}

bool same(double a, double b) {
  return std::isnan(a) ? std::isnan(b) : std::bit_cast<Bits>(a) == std::bit_cast<Bits>(b);
}

TEST(Numbers, EveryNarrowCodeHasItsValue) {
  for (ElementType type : {F16, BF16, E4M3, E5M2, E2M1, E8M0})
    for (Bits code = 0; code < Bits{1} << bitWidth(type); ++code)
      ASSERT_TRUE(same(toDouble(code, type), decodeByOracle(code, type))) << name(type) << code;
}

TEST(Numbers, RoundsEveryValueEveryTieAndTheirNeighbours) {
  for (ElementType type : kNarrowFloats)
    for (Bits code = 0; code < Bits{1} << (bitWidth(type) - 1); ++code) {
      const double value = toDouble(code, type);
      if (!std::isfinite(value)) continue;
      const double gap = code ? value - toDouble(code - 1, type) : 0;
      for (const double tie : {value - gap / 2, value + gap / 2})
        for (const double x :
             {value, tie, -tie, std::nextafter(tie, 0), std::nextafter(tie, kInfinity)})
          ASSERT_EQ(fromDouble(x, type), roundByOracle(x, type)) << name(type) << " " << x;
    }
}

TEST(Numbers, RoundsDoublesOfEveryMagnitude) {
  std::mt19937_64 random(1);
  for (int i = 0; i < 20000; ++i) {
    // Few bits make ties common.
    const auto fraction = static_cast<double>(static_cast<int64_t>(random()) >> (i % 2 ? 51 : 11));
    const double x = std::ldexp(fraction, static_cast<int>(random() % 360) - 200);
    for (ElementType type : {F32, TF32, F16, BF16, E4M3, E5M2, E2M1})
      ASSERT_EQ(fromDouble(x, type), roundByOracle(x, type)) << name(type) << " " << x;
  }
}

TEST(Numbers, StorageTypesSaturateAndOthersOverflow) {
  const auto round = [](double x, ElementType type) { return toDouble(fromDouble(x, type), type); };
  EXPECT_EQ(round(kInfinity, E4M3), 448);
  EXPECT_EQ(round(-kInfinity, E5M2), -57344);
  EXPECT_EQ(round(NAN, E2M1), 6);
  for (ElementType type : {F32, TF32, F16, BF16}) EXPECT_EQ(round(-1e300, type), -kInfinity);
  for (ElementType type : {F32, TF32, F16, BF16, E4M3, E5M2, E8M0})
    EXPECT_TRUE(std::isnan(round(NAN, type))) << name(type);
}

TEST(Numbers, E8m0RoundsUpAndDropsTheSign) {
  for (Bits code = 0; code < 255; ++code) {
    const double value = toDouble(code, E8M0);
    EXPECT_EQ(fromDouble(-value, E8M0), code);
    EXPECT_EQ(fromDouble(std::nextafter(value, 0), E8M0), code);
    EXPECT_EQ(fromDouble(std::nextafter(value, kInfinity), E8M0), std::min<Bits>(code + 1, 254));
  }
  EXPECT_EQ(fromDouble(0, E8M0), 0U);
  EXPECT_EQ(fromDouble(kInfinity, E8M0), 254U);
}

TEST(Numbers, FloatsTruncateAndSaturateToIntegers) {
  EXPECT_EQ(fromDouble(-2.9, I8), Bits(-2));
  EXPECT_EQ(fromDouble(-129, I8), Bits(-128));
  EXPECT_EQ(fromDouble(-1, U16), 0U);
  EXPECT_EQ(fromDouble(256, U8), 255U);
  EXPECT_EQ(fromDouble(NAN, I32), 0U);
  EXPECT_EQ(fromDouble(0x1p63, I64), Bits(INT64_MAX));
  EXPECT_EQ(fromDouble(-kInfinity, I64), Bits(INT64_MIN));
  EXPECT_EQ(fromDouble(0x1p63, U64), Bits{1} << 63);
  EXPECT_EQ(fromDouble(0x1p64, U64), UINT64_MAX);
}

TEST(Numbers, IntegersWrapAndRoundOnce) {
  EXPECT_EQ(convert(200, U8, I8), Bits(-56));
  EXPECT_EQ(convert(Bits(-1), I8, U32), 0xffffffffU);
  EXPECT_EQ(convert(256, I32, Bool), 1U);
  // Just above a tie; by way of the nearest double it would be the tie, and go down.
  const Bits above = (Bits{1} << 62) + (Bits{1} << 38) + 1;
  EXPECT_EQ(toDouble(convert(above, I64, F32), F32), 0x1p62 + 0x1p39);
  EXPECT_EQ(toDouble(convert(-above, I64, F32), F32), -0x1p62 - 0x1p39);
}

TEST(Elements, ArraysConvertAsSingleElementsDo) {
  std::mt19937_64 random(2);
  for (int from = 0; from <= static_cast<int>(Bool); ++from)
    for (int to = 0; to <= static_cast<int>(Bool); ++to) {
      const auto source = static_cast<ElementType>(from), target = static_cast<ElementType>(to);
      const int64_t count =
          source == F32 || (target == F32 && bitWidth(source) == 16) ? 65536 : 512;
      std::vector<uint64_t> in(count), out(count);
      for (int64_t i = 0; i < count; ++i) {
        const Bits nearTie = i << 16 | (random() % 16) << 12 | random() % 2;
        writeElement(in.data(), i, source,
                     wrapTo(source == F32 ? nearTie
                            : count > 512 ? i
                                          : random(),
                            source));
      }
      convertElements(in.data(), source, out.data(), target, count);
      for (int64_t i = 0; i < count; ++i) {
        const Bits found = readElement(out.data(), i, target);
        const Bits wanted = convert(readElement(in.data(), i, source), source, target);
        ASSERT_TRUE(found == wanted ||
                    (std::isnan(toDouble(found, target)) && std::isnan(toDouble(wanted, target))))
            << name(source) << " to " << name(target) << " at " << i;
      }
    }
}

TEST(Elements, PrintAsTheLanguageSpellsThem) {
  EXPECT_EQ(formatElement(fromDouble(3, BF16), BF16), "3.0");
  EXPECT_EQ(formatElement(fromDouble(0.1, F32), F32), "0.1");
  EXPECT_EQ(formatElement(fromDouble(-kInfinity, F16), F16), "-inf");
  EXPECT_EQ(formatElement(Bits(-1), I8), "-1");
  EXPECT_EQ(formatElement(UINT64_MAX, U64), "18446744073709551615");
  EXPECT_EQ(formatElement(1, Bool), "True");
}

} // namespace
} // namespace tkc
