#include "Harness.h"

#include "support/InternalError.h"

#include <gmock/gmock.h>

namespace tkc::check {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

/// Each kernel's constants, as "A=1 B=2".
std::vector<std::string> constantsOf(const Instances &instances) {
  std::vector<std::string> all;
  for (const auto &kernel : instances.kernels) {
    std::string &text = all.emplace_back();
    for (const auto &[name, value] : kernel->constants)
      text += (text.empty() ? "" : " ") + name + "=" + value;
  }
  return all;
}

constexpr const char *kGeneric = R"(
  const PAD = 2
  kernel generic<F, D, E = D // 2, OP = identity>(
      x: F[M, D], ends: i32[E + PAD], inout starts: i32[B + 1], bias: F[D] = None, n: i32 = D,
  ) -> (y: F[M, n] = 0) { if n > 0 { tune BM in 1, 2 } }
)";

constexpr const char *kTuned = R"(
  kernel tuned() {
    tune A, B in (1, 2), (1, 3), (4, 5)
    tune C in (B, 6)
    require C != 3
  }
)";

TEST(Signature, DescribesAKernelBeforeItsConstantsAreKnown) {
  const Harness harness(kGeneric);
  const Signature &signature = harness.program->kernels().front();
  EXPECT_THAT(signature.extents, ElementsAre("M", "B"));
  EXPECT_THAT(signature.tuned, ElementsAre("BM"));
  EXPECT_TRUE(signature.hasConstant("OP"));
  EXPECT_FALSE(signature.hasConstant("PAD"));
  EXPECT_THAT(signature.findParameter("starts")->extents, ElementsAre("B + 1"));
  EXPECT_EQ(signature.findParameter("starts")->direction, ir::Parameter::Direction::InOut);
  EXPECT_TRUE(signature.findParameter("bias")->optional);
  EXPECT_FALSE(signature.findParameter("n")->isTensor());
  EXPECT_TRUE(signature.findParameter("y")->hasDefault);
}

TEST(Constants, ComeFromDefinesThenArgumentsThenDefaults) {
  Harness harness(kGeneric);
  Request request{.arguments = {{"x", {ElementType::F16, Shape{3, 8}}}}, .firstChoiceOnly = true};
  EXPECT_THAT(constantsOf(harness.instantiate(request)),
              ElementsAre("F=f16 D=8 E=4 OP=identity BM=1"));
  request.arguments["ends"].shape = Shape{9};
  request.defines = {{"F", "bf16"}, {"OP", "gelu"}, {"unrelated", "?"}};
  EXPECT_THAT(constantsOf(harness.instantiate(request)),
              ElementsAre("F=bf16 D=8 E=7 OP=gelu BM=1"));
}

TEST(Constants, AreSpelledAsTheyAreRead) {
  for (const std::string text : {"-3", "18446744073709551615", "2.0", "1e-05", "-inf", "nan",
                                 "True", "None", "e4m3", "exp", "(1, (2,))"})
    EXPECT_THAT(constantsOf(Harness("kernel k<X>() { }").instantiate({{{"X", text}}})),
                ElementsAre("X=" + text));
  EXPECT_THAT(constantsOf(Harness("kernel k<X>() { }").instantiate({{{"X", "fALSE"}}})),
              ElementsAre("X=False"));
}

TEST(Constants, AnOptionalTensorIsAParameterOnlyIfGiven) {
  Harness harness(kGeneric);
  Request request{{{"F", "f32"}, {"D", "4"}}};
  EXPECT_EQ(harness.instantiate(request).kernels.at(0)->parameters.size(), 5U);
  request.arguments["bias"] = {};
  EXPECT_EQ(harness.instantiate(request).kernels.at(0)->parameters.at(3).name, "bias");
}

TEST(Outcome, TellsWrongUsageFromAFault) {
  EXPECT_EQ(Harness(kGeneric).instantiate().outcome, Outcome::Usage);
  for (const std::string wrong : {"", "f32", "-1", "1.5", "1 +", "gelux", "\"text\"", "1 // 0"})
    EXPECT_EQ(Harness(kGeneric).instantiate({{{"F", "f32"}, {"D", wrong}}}).outcome, Outcome::Usage)
        << wrong;
  EXPECT_EQ(Harness(kTuned).instantiate({{{"A", "2"}}}).outcome, Outcome::Usage);
  EXPECT_EQ(Harness(kTuned).instantiate({{{"C", "3"}}}).outcome, Outcome::Fault);
  EXPECT_EQ(Harness("kernel k() { let a = b }").instantiate().outcome, Outcome::Fault);
  Harness harness(kGeneric);
  EXPECT_EQ(harness.instantiate({.arguments = {{"x", {ElementType::F16, Shape{3}}}}}).outcome,
            Outcome::Fault);
  EXPECT_THAT(harness.messages(), HasSubstr("[argument-rank]"));
}

TEST(Tune, LinesMultiplyInOrderAndRequirementsSkip) {
  EXPECT_THAT(
      constantsOf(Harness(kTuned).instantiate()),
      ElementsAre("A=1 B=2 C=2", "A=1 B=2 C=6", "A=1 B=3 C=6", "A=4 B=5 C=5", "A=4 B=5 C=6"));
}

TEST(Tune, PinsFilterTheChoices) {
  EXPECT_THAT(constantsOf(Harness(kTuned).instantiate({{{"A", "1"}, {"C", "6"}}})),
              ElementsAre("A=1 B=2 C=6", "A=1 B=3 C=6"));
  EXPECT_THAT(constantsOf(Harness(kTuned).instantiate({{{"C", "5"}}})), ElementsAre("A=4 B=5 C=5"));
  EXPECT_THAT(
      constantsOf(Harness(kTuned).instantiate({.defines = {{"B", "3"}}, .firstChoiceOnly = true})),
      ElementsAre("A=1 B=3 C=6"));
}

TEST(Tune, SeesTheArchitecture) {
  Harness harness(
      "const WIDE = arch >= 100\nkernel k() { tune N in 256, 128; require WIDE or N < 256 }");
  EXPECT_THAT(constantsOf(harness.instantiate({.arch = 90})), ElementsAre("N=128"));
  EXPECT_THAT(constantsOf(harness.instantiate({.arch = 100})), ElementsAre("N=256", "N=128"));
}

TEST(InternalErrors, ReachAnEmbedderFromTheCheckersThread) {
  Harness harness("kernel k() { const A = 1 }");
  const Request buggy{.observer = [](const Operand &) { internalError("a bug"); }};
  EXPECT_EXIT(harness.instantiate(buggy), testing::ExitedWithCode(70), "internal error: a bug");
  const auto embed = [&] {
    throwOnInternalErrors();
    EXPECT_THROW(harness.instantiate(buggy), InternalError);
    std::_Exit(HasFailure() || harness.instantiate().outcome != Outcome::Success);
  };
  EXPECT_EXIT(embed(), testing::ExitedWithCode(0), "");
}

} // namespace
} // namespace tkc::check
