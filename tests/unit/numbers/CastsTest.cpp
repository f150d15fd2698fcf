// The runtime's casts against the compiler's, which share no code.
#include "support/Numbers.h"
#include "support/Tf32.h"
#include "tk/numbers.cuh"

#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <random>
#include <tuple>
#include <vector>

namespace tkc {
namespace {

// In the order of ElementType.
using Types =
    std::tuple<tk::f32, tk::tf32, tk::f16, tk::bf16, tk::e4m3, tk::e5m2, tk::e2m1, tk::e8m0, tk::i4,
               tk::u4, tk::i8, tk::u8, tk::i16, tk::u16, tk::i32, tk::u32, tk::i64, tk::u64, bool>;
constexpr auto kTypeNumbers = std::make_index_sequence<std::tuple_size_v<Types>>();

/// Every encoding of a narrow type; for a wide one, every tie of every format and its neighbours.
std::vector<Bits> samples(ElementType type) {
  std::vector<Bits> all;
  if (bitWidth(type) <= 16) {
    for (Bits bits = 0; bits < Bits{1} << bitWidth(type); ++bits) all.push_back(bits);
  } else if (isFloat(type)) {
    for (Bits bits = 0; bits < Bits{1} << 32; bits += 1 << 18)
      for (Bits low : {0, 1, 0xfff, 0x1000, 0x3000, 0x8000, 0x8001, 0x18000, 0x3ffff})
        all.push_back(bits + low);
  } else {
    for (int shift = 0; shift < bitWidth(type); ++shift)
      for (Bits top : {1, 3, 5, 7, 9, 11, 17, 19, 257, 259, 2049, 2051, (1 << 24) + 1})
        for (Bits nudge : {-1, 0, 1})
          all.insert(all.end(), {(top << shift) + nudge, -((top << shift) + nudge)});
    std::mt19937_64 random;
    for (int i = 0; i < 10000; ++i) all.push_back(random() >> i % 64);
  }
  for (Bits &bits : all) bits = wrapTo(bits, type);
  return all;
}

void checkCast(ElementType from, ElementType to, Bits (*cast)(Bits)) {
  static const auto inputs = [] {
    std::vector<std::vector<Bits>> byType;
    for (size_t type = 0; type < kTypeNumbers.size(); ++type)
      byType.push_back(samples(static_cast<ElementType>(type)));
    return byType;
  }();
  for (Bits bits : inputs[static_cast<size_t>(from)]) {
    const Bits actual = wrapTo(cast(bits), to), expected = convert(bits, from, to);
    if (actual == expected) continue;
    ASSERT_TRUE(std::isnan(toDouble(actual, to)) && std::isnan(toDouble(expected, to)))
        << name(from) << " 0x" << std::hex << bits << " as " << name(to) << " is 0x" << actual
        << ", not 0x" << expected;
  }
}

template <size_t From, size_t To> Bits castBits(Bits bits) {
  const auto value = tk::from_bits<std::tuple_element_t<From, Types>>(bits);
  return tk::to_bits(tk::cast<std::tuple_element_t<To, Types>>(value));
}

template <size_t From, size_t... To> void checkCastsFrom(std::index_sequence<To...>) {
  EXPECT_EQ((tk::bit_width<std::tuple_element_t<From, Types>>), bitWidth(ElementType{From}));
  (checkCast(ElementType{From}, ElementType{To}, castBits<From, To>), ...);
}

TEST(Casts, AgreeWithTheCompilerForEveryPairOfTypes) {
  []<size_t... From>(std::index_sequence<From...>) {
    (checkCastsFrom<From>(kTypeNumbers), ...);
  }(kTypeNumbers);
}

TEST(Casts, PairsPutTheFirstValueInTheLowBits) {
  EXPECT_EQ(tk::cast_pair<tk::f16>(1, -2), 0xc0003c00U);
  EXPECT_EQ(tk::cast_pair<tk::bf16>(1, -2), 0xc0003f80U);
  EXPECT_EQ(tk::cast_pair<tk::e4m3>(1, -1000), 0xfe38U);
  EXPECT_EQ(tk::cast_pair<tk::e5m2>(1, -INFINITY), 0xfb3cU);
  EXPECT_EQ(tk::cast_pair<tk::e2m1>(NAN, -0.5F), 0x97U);
}

TEST(Casts, EveryWordIsReadAsTheSameTf32) {
  // Every sign and exponent, with the fractions round each tie at both ends of the range.
  for (uint32_t high = 0; high < 1U << 9; ++high)
    for (const uint32_t kept : {0U, 1U, 2U, 0x155U, 0x3feU, 0x3ffU})
      for (const uint32_t low : {0U, 1U, 0x7ffU, 0xfffU, 0x1000U, 0x1001U, 0x1dffU, 0x1fffU}) {
        const uint32_t word = high << 23 | kept << 13 | low, found = tk::read_tf32(word).bits;
        if (std::isnan(std::bit_cast<float>(word)))
          ASSERT_TRUE(std::isnan(std::bit_cast<float>(found & ~0x1fffU))) << word;
        else
          ASSERT_EQ(found, readTf32(word)) << word;
      }
}

TEST(Casts, BitsAreZeroExtendedAndTakenFromTheLowEnd) {
  EXPECT_EQ(tk::to_bits(tk::i8{-1}), 0xffU);
  EXPECT_EQ(tk::to_bits(tk::i64{-1}), ~0ULL);
  EXPECT_EQ(tk::from_bits<tk::i16>(0x1234ffffU), -1);
  EXPECT_EQ(tk::from_bits<tk::e2m1>(0xab).bits, 0xb);
  EXPECT_FALSE(tk::from_bits<bool>(0x100));
  EXPECT_TRUE(tk::from_bits<bool>(2));
  EXPECT_EQ(tk::bitcast<tk::u32>(-1.0F), 0xbf800000U);
}

} // namespace
} // namespace tkc
