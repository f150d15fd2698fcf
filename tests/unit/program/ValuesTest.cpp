// Scalars from `-D`, and the comparison behind `--check`.
#include "ir/Builder.h"
#include "program/Comparison.h"
#include "program/Defines.h"

#include <gmock/gmock.h>

#include <cmath>

namespace tkc::program {
namespace {

using enum ElementType;
using testing::HasSubstr;

TEST(Scalars, IntegersMustFit) {
  EXPECT_EQ(parseScalar("-128", I8), static_cast<Bits>(-128));
  EXPECT_EQ(parseScalar("010", I8), 10U);
  EXPECT_EQ(parseScalar("0xff", U8), 255U);
  EXPECT_EQ(parseScalar("18446744073709551615", U64), ~Bits{0});
  EXPECT_EQ(parseScalar("-9223372036854775808", I64), Bits{1} << 63);
  for (const char *text : {"128", "-129", "1.0", "1e2", "", "--1", "true", "1 "})
    EXPECT_EQ(parseScalar(text, I8), std::nullopt) << text;
  EXPECT_EQ(parseScalar("-1", U64), std::nullopt);
  EXPECT_EQ(parseScalar("9223372036854775808", I64), std::nullopt);
}

TEST(Scalars, FloatsRoundButStayFinite) {
  EXPECT_EQ(parseScalar("3", F32), fromDouble(3, F32));
  EXPECT_EQ(parseScalar("0.1", BF16), fromDouble(0.1, BF16));
  EXPECT_EQ(parseScalar("-inf", F16), fromDouble(-INFINITY, F16));
  for (const char *text : {"70000", "1e999", "1.5x", ""})
    EXPECT_EQ(parseScalar(text, F16), std::nullopt) << text;
}

TEST(Scalars, BoolsIgnoreCase) {
  EXPECT_EQ(parseScalar("TRUE", Bool), 1U);
  EXPECT_EQ(parseScalar("False", Bool), 0U);
  EXPECT_EQ(parseScalar("2", Bool), std::nullopt);
}

HostTensor filled(ElementType type, double value, Shape shape = {1000, 1000}) {
  HostTensor tensor = llvm::cantFail(HostTensor::allocate(type, std::move(shape)));
  tensor.fill(fromDouble(value, type));
  return tensor;
}

TEST(Comparison, SmallErrorsPassAndLargerOnesDoNot) {
  const HostTensor reference = filled(F32, 1, {8});
  EXPECT_TRUE(compare(filled(F32, 1.0009, {8}), reference, 1e-3).agrees);
  const Comparison failed = compare(filled(F32, 1.0011, {8}), reference, 1e-3);
  EXPECT_FALSE(failed.agrees);
  EXPECT_THAT(failed.text, HasSubstr("relative error 0.0011, tolerance 0.001; 8 of 8 elements"));
}

TEST(Comparison, OneWrongElementInAMillionFails) {
  const HostTensor reference = filled(BF16, 1), result = filled(BF16, 1);
  for (const double wrong : {0.0, double{NAN}, double{INFINITY}}) {
    result.set({12, 34}, fromDouble(wrong, BF16));
    const Comparison comparison = compare(result, reference, 0x1p-7);
    EXPECT_FALSE(comparison.agrees);
    EXPECT_THAT(comparison.text, HasSubstr("1 of 1000000 elements differ; [12, 34] is"));
  }
}

TEST(Comparison, SpecialValuesMustMatchInPlace) {
  auto agree = [](double a, double b) {
    return compare(filled(F32, a, {2}), filled(F32, b, {2}), 1e-4).agrees;
  };
  EXPECT_TRUE(agree(NAN, -NAN));
  EXPECT_TRUE(agree(INFINITY, INFINITY));
  EXPECT_TRUE(agree(0.0, -0.0));
  EXPECT_FALSE(agree(INFINITY, -INFINITY));
  EXPECT_FALSE(agree(1e-30, 0));
}

TEST(Comparison, IntegersAreExact) {
  const HostTensor reference = filled(I64, 0x1p60, {3}), result = filled(I64, 0x1p60, {3});
  EXPECT_EQ(compare(result, reference, 0.5).text, "exact");
  result.set({2}, (Bits{1} << 60) + 1);
  EXPECT_FALSE(compare(result, reference, 0.5).agrees);
}

TEST(Comparison, ToleranceFollowsTheCoarsestRounding) {
  ir::Kernel kernel;
  ir::Builder builder(kernel.body);
  ir::Value *one = builder.number(ir::Type::scalar(F32), 1);
  EXPECT_DOUBLE_EQ(toleranceOf(kernel), 1e-4);
  builder.cast(one, F16);
  EXPECT_NEAR(toleranceOf(kernel), 0x1p-10, 1e-5);
  builder.cast(one, BF16);
  EXPECT_NEAR(toleranceOf(kernel), 0x1p-7, 1e-4);
  for (int i = 0; i < 100; ++i) builder.cast(one, BF16);
  EXPECT_DOUBLE_EQ(toleranceOf(kernel), 4 * 0x1p-7);
}

} // namespace
} // namespace tkc::program
