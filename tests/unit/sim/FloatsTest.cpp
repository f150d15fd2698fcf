// Rounding, against LLVM's APFloat.
#include "sim/machine/Floats.h"

#include "llvm/ADT/APFloat.h"

#include <gtest/gtest.h>
#include <random>

namespace tkc::sim {
namespace {

using llvm::APFloat;

struct Format {
  Type::Kind kind;
  const llvm::fltSemantics &semantics;
  unsigned bits;
};

const Format formats[] = {{Type::F16, APFloat::IEEEhalf(), 16},
                          {Type::BF16, APFloat::BFloat(), 16},
                          {Type::E5M2, APFloat::Float8E5M2(), 8},
                          {Type::E4M3, APFloat::Float8E4M3FN(), 8},
                          {Type::F32, APFloat::IEEEsingle(), 32}};

APFloat converted(APFloat value, const llvm::fltSemantics &to, llvm::RoundingMode mode) {
  bool inexact = false;
  value.convert(to, mode, &inexact);
  return value;
}

TEST(Floats, EveryCodeHasItsValue) {
  for (const Format &format : formats) {
    for (uint64_t code = 0; format.bits <= 16 && code >> format.bits == 0; ++code) {
      const APFloat expected(format.semantics, llvm::APInt(format.bits, code));
      const double value = decodeFloat(code, format.kind);
      ASSERT_EQ(std::isnan(value), expected.isNaN()) << code;
      if (expected.isNaN()) continue;
      ASSERT_EQ(value, expected.convertToDouble()) << code;
      ASSERT_EQ(encodeFloat(value, format.kind), code);
    }
  }
}

TEST(Floats, RoundInEveryDirection) {
  const std::pair<Rounding, llvm::RoundingMode> modes[] = {
      {Rounding::Nearest, APFloat::rmNearestTiesToEven},
      {Rounding::Zero, APFloat::rmTowardZero},
      {Rounding::Down, APFloat::rmTowardNegative},
      {Rounding::Up, APFloat::rmTowardPositive},
      {Rounding::NearestAway, APFloat::rmNearestTiesToAway}};
  std::mt19937_64 random(1);
  for (int i = 0; i < 20000; ++i) {
    // Short significands make ties common.
    const auto significand = double(int64_t(random()) >> random() % 64);
    const double value =
        std::ldexp(significand, int(random() % (i % 2 ? 60 : 360)) - (i % 2 ? 50 : 220));
    for (const Format &format : formats) {
      for (const auto &[rounding, mode] : modes) {
        const APFloat expected = converted(APFloat(value), format.semantics, mode);
        if (expected.isNaN()) continue;
        ASSERT_EQ(encodeFloat(value, format.kind, rounding),
                  expected.bitcastToAPInt().getZExtValue())
            << value << " to " << int(format.kind) << " by " << int(rounding);
      }
    }
  }
}

} // namespace
} // namespace tkc::sim
