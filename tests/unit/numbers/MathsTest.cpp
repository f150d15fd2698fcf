// The runtime's integer operations against wide arithmetic, and its f32 functions against libm.
#include <gtest/gtest.h>

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <limits>
#include <vector>

namespace {

/// Each approximate instruction is off by this multiple of the most that it may be.
double errorDirection = 0;

float approximate(float exact, double relativeError, double absoluteError) {
  if (!std::isfinite(exact)) return exact;
  const double error = std::max(relativeError * std::abs(exact), absoluteError);
  return static_cast<float>(std::clamp<double>(exact + errorDirection * error, -FLT_MAX, FLT_MAX));
}

} // namespace

#define TK_APPROXIMATE approximate
#include "tk/maths.cuh"

namespace {

using Wide = __int128_t;

template <class T> std::vector<T> integerSamples() {
  using Limits = std::numeric_limits<T>;
  std::vector<T> all;
  for (Wide centre : {Wide{0}, Wide{64}, Wide{-64}, Wide{Limits::max() / 2}, Wide{Limits::max()}})
    for (int offset = -7; offset <= 7; ++offset) all.push_back(static_cast<T>(centre + offset));
  return all;
}

Wide floorDivide(Wide a, Wide b) { return a / b - (a % b != 0 && (a < 0) != (b < 0)); }

template <class T> class Integers : public testing::Test {};
using IntegerTypes =
    testing::Types<tk::i8, tk::u8, tk::i16, tk::u16, tk::i32, tk::u32, tk::i64, tk::u64>;
TYPED_TEST_SUITE(Integers, IntegerTypes);

TYPED_TEST(Integers, WrapAndDivideAsPythonDoes) {
  using T = TypeParam;
  for (T a : integerSamples<T>()) {
    for (T b : integerSamples<T>()) {
      const Wide x = a, y = b, quotient = y ? floorDivide(x, y) : 0;
      const bool shifts = y >= 0 && y < tk::bit_width<T>;
      const std::vector<T> actual = {tk::add(a, b),  tk::sub(a, b),      tk::mul(a, b),
                                     tk::neg(a),     tk::abs(a),         tk::min(a, b),
                                     tk::max(a, b),  tk::floordiv(a, b), tk::mod(a, b),
                                     tk::cdiv(a, b), tk::shl(a, b),      tk::shr(a, b)};
      const std::vector<T> expected = {T(x + y),
                                       T(x - y),
                                       T(__uint128_t(x) * y),
                                       T(-x),
                                       T(x < 0 ? -x : x),
                                       std::min(a, b),
                                       std::max(a, b),
                                       T(quotient),
                                       T(y ? x - quotient * y : 0),
                                       T(y ? -floorDivide(-x, y) : 0),
                                       T(shifts ? x << y : 0),
                                       T(x >> (shifts ? y : 100))};
      ASSERT_EQ(actual, expected) << "for " << +a << " and " << +b;
    }
  }
}

TYPED_TEST(Integers, TripCountsSaturate) {
  using T = TypeParam;
  const Wide largest = std::numeric_limits<T>::max();
  for (T start : integerSamples<T>()) {
    for (T stop : integerSamples<T>()) {
      for (T step : {T(-1), T(0), T(1), T(2), T(7), T(largest)}) {
        const Wide iterations = step < 1 ? 0 : -floorDivide(Wide{start} - stop, step);
        ASSERT_EQ(tk::trip_count(start, stop, step), T(std::clamp<Wide>(iterations, 0, largest)))
            << +start << ", " << +stop << ", " << +step;
      }
    }
  }
}

TEST(Integers, AShiftCountIsNotCutToTheOperandsType) {
  EXPECT_EQ(tk::shl(tk::u8{1}, tk::i64{1} << 32), 0);
  EXPECT_EQ(tk::shr(tk::i64{-8}, tk::i8{-1}), -1);
}

struct Accuracy {
  double bound = 1e-6;
  double absoluteBelow = 1; ///< Errors are relative to the result, or to this if it is larger.
  float from = -INFINITY, to = INFINITY;
};

/// Tries normal floats of every exponent, and the special values.
template <class Actual, class Exact>
void check(Actual actual, Exact exact, Accuracy accuracy = {}) {
  std::vector<float> inputs = {0, FLT_MAX, INFINITY, NAN, 1, 0.125F, 0.25F};
  for (tk::u32 bits = 0x800000; bits < 0x7f800000;
       bits += bits >> 27 == 7 || bits >> 27 == 8 ? 9973 : 199999)
    inputs.push_back(tk::from_bits<float>(bits));
  for (double direction : {-1, 1}) {
    errorDirection = direction;
    for (float magnitude : inputs) {
      for (float x : {magnitude, -magnitude}) {
        if (x < accuracy.from || x > accuracy.to) continue;
        const double expected = exact(x), result = actual(x);
        const double scale = std::max(std::abs(expected), accuracy.absoluteBelow);
        const bool right = std::isnan(expected) ? std::isnan(result)
                           : std::isinf(static_cast<float>(expected))
                               ? result == static_cast<float>(expected)
                               : std::abs(result - expected) <= accuracy.bound * scale;
        if (!right) FAIL() << "at " << x << ": " << result << " is off by " << result - expected;
      }
    }
  }
}

using Function = double (*)(double);

TEST(Floats, Exp) {
  check(tk::exp, Function{std::exp}, {.to = 11});
  check(tk::exp, Function{std::exp}, {.bound = 4.2e-6, .absoluteBelow = FLT_MIN});
}
TEST(Floats, Exp2) { check(tk::exp2, Function{std::exp2}); }
TEST(Floats, Log) { check(tk::log, Function{std::log}); }
TEST(Floats, Log2) { check(tk::log2, Function{std::log2}); }
TEST(Floats, Tanh) { check(tk::tanh, Function{std::tanh}); }
TEST(Floats, FastTanh) { check(tk::fast_tanh, Function{std::tanh}, {.bound = 5e-4}); }
TEST(Floats, Erf) { check(tk::erf, Function{std::erf}); }
TEST(Floats, Sin) { check(tk::sin, Function{std::sin}); }
TEST(Floats, Cos) { check(tk::cos, Function{std::cos}); }

TEST(Floats, Roots) {
  check(tk::sqrt, Function{std::sqrt}, {.bound = 2.4e-7, .absoluteBelow = 0});
  check(tk::rsqrt, [](double x) { return 1 / std::sqrt(x); }, {.absoluteBelow = 0});
}

TEST(Floats, Expm1AndLog1pKeepRelativeAccuracyNearZero) {
  check(tk::expm1, Function{std::expm1}, {.to = 11});
  check(tk::expm1, Function{std::expm1}, {.bound = 4.2e-6, .absoluteBelow = 0});
  check(tk::log1p, Function{std::log1p});
  check(tk::log1p, Function{std::log1p}, {.bound = 2.5e-6, .absoluteBelow = 0});
}

TEST(Floats, Pow) {
  for (float exponent :
       {0.0F, 1.0F, 2.0F, 3.0F, 7.0F, 8.0F, 9.0F, -1.0F, -2.0F, 0.5F, -0.5F, 1.5F}) {
    SCOPED_TRACE(exponent);
    check([=](float x) { return tk::pow(x, exponent); },
          [=](double x) { return std::pow(x, exponent); });
  }
}

TEST(Floats, RoundTiesToEven) {
  EXPECT_EQ(tk::round(2.5F), 2);
  EXPECT_EQ(tk::round(-3.5F), -4);
  EXPECT_EQ(tk::floor(-0.5F), -1);
  EXPECT_EQ(tk::ceil(0.5F), 1);
}

TEST(Floats, MinAndMaxPassNanOn) {
  EXPECT_EQ(tk::min(1.0F, -INFINITY), -INFINITY);
  EXPECT_EQ(tk::max(1.0F, 2.0F), 2);
  EXPECT_TRUE(std::signbit(tk::min(0.0F, -0.0F)));
  EXPECT_FALSE(std::signbit(tk::max(-0.0F, 0.0F)));
  for (float result :
       {tk::min(NAN, 1.0F), tk::min(1.0F, NAN), tk::max(NAN, 1.0F), tk::max(1.0F, NAN)})
    EXPECT_TRUE(std::isnan(result));
}

} // namespace
