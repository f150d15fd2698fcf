// What the host evaluator asks of a device, and what only a caller with its own memory can reach.
// tests/lit/interp has the rest.
#include "interp/Interpreter.h"
#include "interp/Overlap.h"
#include "ir/Text.h"

#include <fmt/format.h>
#include <gmock/gmock.h>
#include <random>
#include <set>

namespace tkc::interp {
namespace {

using enum ElementType;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr const char *kKernel = R"(kernel k(
    ends: tensor<i32[?]>, parts: i32 = 2, x: tensor<f32[?, ?]>, result y: tensor<f32[?]> = 1.0) {
  %B = extent {parameter = 0, axis = 0, offset = 1} : i32
  %N = extent {parameter = 2, axis = 1} : i32
  %one = const 1 : i32
  %0 = add %B, %one : i32
  %ends = parameter %0 {parameter = 0} : tensor<i32[?]>
  %parts = parameter {parameter = 1} : i32
  %x = parameter %B, %N {parameter = 2} : tensor<f32[?, ?]>
  %1 = floordiv %N, %parts : i32
  %y = parameter %1 {parameter = 3} : tensor<f32[?]>
  %sms = sm_count : i32
  %2 = le %parts, %sms : bool
  require %2 {text = "too many parts"}
  %work = temp %parts {bits = 7} : tensor<u8[?]>
  %3 = floordiv %N, %B {wrap} : i32
  grid {
    parallel %B (%i: i32) {
      %5 = add %N, %one : i32
      %6 = load %work, %5 {dims = [-1]} : u8
      yield
    }
    yield
  }
})";

class RecordingDevice : public Device {
public:
  std::vector<std::string> calls;
  bool full = false;

  int smCount() override { return 4; }
  llvm::Expected<uint64_t> allocate(const ir::Op &, const TensorGeometry &geometry) override {
    if (full) return llvm::createStringError("no room");
    calls.push_back(fmt::format("allocate {}", geometry.bytes()));
    return 9000;
  }
  llvm::Error fill(const DeviceTensor &tensor, Bits bits) override {
    calls.push_back(
        fmt::format("fill {} with {}", tensor.address, toDouble(bits, tensor.geometry.element)));
    return llvm::Error::success();
  }
  llvm::Error launch(const ir::Op &, llvm::ArrayRef<HostValue> arguments) override {
    calls.push_back(fmt::format("launch with {}, {}, {}", std::get<Bits>(arguments[0]),
                                std::get<Bits>(arguments[1]),
                                std::get<DeviceTensor>(arguments[2]).address));
    return llvm::Error::success();
  }
};

class Host : public testing::Test {
protected:
  void load(const char *text) {
    kernels_ = ir::parse(sources_.add("test.ir", text), diagnostics_);
    ASSERT_EQ(complaints(), "");
  }
  void SetUp() override { load(kKernel); }

  std::string complaints() {
    std::string text;
    for (const Diagnostic &diagnostic : diagnostics_.all()) text += render(diagnostic);
    diagnostics_ = {};
    return text;
  }
  std::optional<Binding> bindTo(const Given &given) {
    return bind(*kernels_[0], given, diagnostics_);
  }
  std::string refusalOf(const Given &given) { return bindTo(given) ? "" : complaints(); }

  /// Parameter n is at address 1000 * n, unless `resultAddress` moves the last.
  bool run(const Given &given, uint64_t resultAddress = 3000) {
    const Binding binding = bindTo(given).value();
    std::vector<DeviceTensor> tensors;
    for (auto [parameter, shape] : llvm::zip(kernels_[0]->parameters, binding.shapes))
      tensors.push_back(
          {TensorGeometry::dense(parameter.type.element, shape), 1000 * tensors.size()});
    tensors.back().address = resultAddress;
    return runHost(*kernels_[0], binding, tensors, device_, diagnostics_);
  }

  Sources sources_;
  Diagnostics diagnostics_;
  std::vector<std::unique_ptr<ir::Kernel>> kernels_;
  RecordingDevice device_;
};

TEST_F(Host, FindsShapesFromTensorsOrNames) {
  const Given ways[] = {{.shapes = {{"x", {3, 8}}}},
                        {.shapes = {{"ends", {4}}}, .extents = {{"N", 8}}},
                        {.extents = {{"B", 3}, {"N", 8}}}};
  for (const Given &given : ways)
    EXPECT_THAT(bindTo(given).value().shapes,
                ElementsAre(Shape{4}, Shape{}, Shape{3, 8}, Shape{4}));
}

TEST_F(Host, ExplainsWhatDisagrees) {
  const std::string mismatch = refusalOf({.shapes = {{"ends", {4}}, {"x", {5, 8}}, {"y", {3}}}});
  EXPECT_THAT(mismatch, HasSubstr("axis 0 of `x` is 5, but it must be `B`, which is 3"));
  EXPECT_THAT(mismatch, HasSubstr("`B` is 3 because axis 0 of `ends` is 4"));
  EXPECT_THAT(mismatch, HasSubstr("axis 0 of `y` is 3, but it must be `N // parts`, which is 4"));
  EXPECT_THAT(refusalOf({.shapes = {{"x", {8}}}}), HasSubstr("`x` must have rank 2"));
  EXPECT_THAT(refusalOf({}), AllOf(HasSubstr("the extent `B`"), HasSubstr("the extent `N`")));
  EXPECT_THAT(refusalOf({.shapes = {{"ends", {0}}}}), HasSubstr("`B` is -1 because"));
  EXPECT_THAT(refusalOf({.shapes = {{"x", {1, 8}}}, .scalars = {{"parts", 0}}}),
              HasSubstr("division by zero: 8 // 0"));
}

TEST_F(Host, KeepsExtentsWithinTheLimits) {
  load(R"(kernel k(x: tensor<f32[?, ?]>) at async for sm_90a after deal-items {
    %B = extent {parameter = 0, axis = 0} : i32
    %N = extent {parameter = 0, axis = 1} : i32
    %x = parameter %B, %N {parameter = 0} : tensor<f32[?, ?]>
    %map = tensor_map %x {axes = [1, 0], box = [8, 8], swizzle = 0, ragged = 1} : tensor_map
  })");
  EXPECT_EQ(refusalOf({.shapes = {{"x", {kMaxCutExtent, kMaxExtent}}}}), "");
  EXPECT_THAT(refusalOf({.shapes = {{"x", {1, kMaxExtent + 1}}}}),
              HasSubstr("the limit is 2146435072"));
  EXPECT_THAT(refusalOf({.shapes = {{"x", {kMaxCutExtent + 1, 1}}}}), HasSubstr("a view cuts"));
}

TEST_F(Host, AsksTheDeviceInOrder) {
  ASSERT_TRUE(run({.shapes = {{"x", {3, 8}}}})) << complaints();
  EXPECT_THAT(device_.calls, ElementsAre("fill 3000 with 1", "allocate 2", "fill 9000 with 7",
                                         "launch with 3, 8, 9000"));
}

TEST_F(Host, LetsWrappingOpsDivideByZero) {
  ASSERT_TRUE(run({.shapes = {{"x", {0, 8}}}})) << complaints();
  EXPECT_EQ(device_.calls.back(), "launch with 0, 8, 9000");
}

TEST_F(Host, TouchesNothingIfACheckFails) {
  EXPECT_FALSE(run({.shapes = {{"x", {3, 8}}}, .scalars = {{"parts", 5}}}));
  EXPECT_THAT(complaints(), AllOf(HasSubstr("too many parts"), HasSubstr("`parts` is 5")));
  EXPECT_FALSE(run({.shapes = {{"x", {3, 8}}}}, 2095));
  EXPECT_THAT(complaints(), HasSubstr("`y` is written, but it overlaps `x`"));
  EXPECT_THAT(device_.calls, ElementsAre());
  EXPECT_TRUE(run({.shapes = {{"x", {3, 8}}}}, 2096));
}

TEST_F(Host, PlacesADevicesFailure) {
  device_.full = true;
  EXPECT_FALSE(run({.shapes = {{"x", {3, 8}}}}));
  EXPECT_THAT(complaints(), HasSubstr("test.ir:15:11: error: cannot make `work`: no room"));
}

TEST_F(Host, InterpretsStridedAndMisalignedTensors) {
  load(R"(kernel copy(x: tensor<i16[2, 2]>, result y: tensor<i16[2, 2]>) {
    %zero = const 0 : i32
    %two = const 2 : i32
    %x = parameter %two, %two {parameter = 0} : tensor<i16[2, 2]>
    %y = parameter %two, %two {parameter = 1} : tensor<i16[2, 2]>
    grid {
      parallel %two (%i: i32) {
        %row = load %x, %i, %zero {dims = [-1, 0]} : i16[2]
        store %y, %i, %zero, %row {dims = [-1, 0]}
        yield
      }
      yield
    }
  })");
  alignas(2) uint8_t in[] = {9, 1, 0, 2, 0, 3, 0, 4, 0};
  int16_t out[] = {9, 9, 9, 9, 9, 9};
  const HostTensor tensors[] = {{{I16, {2, 2}, {-1, 2}}, in + 3}, {{I16, {2, 2}, {3, 2}}, out}};
  ASSERT_TRUE(interpret(*kernels_[0], bindTo({}).value(), tensors, diagnostics_)) << complaints();
  EXPECT_THAT(out, ElementsAre(2, 9, 4, 1, 9, 3));
}

TEST(Overlap, AgreesWithListingEveryByte) {
  std::mt19937 random(5);
  const auto pick = [&](int low, int high) {
    return low + static_cast<int64_t>(random() % (high - low + 1));
  };
  int overlapping = 0;
  for (int trial = 0; trial < 3000; ++trial) {
    DeviceTensor tensors[2];
    std::multiset<int64_t> bytes[2];
    for (auto [tensor, used] : llvm::zip(tensors, bytes)) {
      tensor = {{pick(0, 1) ? U8 : F16}, static_cast<uint64_t>(pick(1000, 1020))};
      for (int64_t rank = pick(1, 3); rank > 0; --rank) {
        tensor.geometry.shape.push_back(pick(1, 4));
        tensor.geometry.strides.push_back(pick(-6, 12));
      }
      const int width = bitWidth(tensor.geometry.element) / 8;
      forEachOffset(tensor.geometry, [&, first = tensor.address, &set = used](int64_t offset) {
        for (int i = 0; i < width; ++i) set.insert(first + offset * width + i);
      });
      ASSERT_EQ(overlapsItself(tensor.geometry), std::ranges::adjacent_find(used) != used.end())
          << trial;
    }
    const bool shared =
        llvm::any_of(bytes[0], [&](int64_t byte) { return bytes[1].contains(byte); });
    ASSERT_EQ(overlap(tensors[0], tensors[1]), shared) << trial;
    overlapping += shared;
  }
  EXPECT_THAT(overlapping, AllOf(testing::Gt(500), testing::Lt(2500)));
}

TEST(Overlap, TellsLargeSlicesOfOneBufferApart) {
  const TensorGeometry third = {BF16, {64, 1 << 20, 128}, {384 << 20, 384, 1}};
  EXPECT_FALSE(overlapsItself(third));
  EXPECT_FALSE(overlap({third, 4096}, {third, 4096 + 256}));
  EXPECT_TRUE(overlap({third, 4096}, {third, 4096 + 254}));
}

} // namespace
} // namespace tkc::interp
