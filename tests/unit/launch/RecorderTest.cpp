// A launch list, from lowered IR through a recording to what a device is asked.
#include "launch/Recorder.h"

#include "ir/Text.h"

#include <fmt/format.h>
#include <gmock/gmock.h>

#include <cstring>

namespace tkc::launch {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr const char *kLowered = R"(kernel k(
    parts: i32 = 2, x: tensor<f32[?, ?]> unit_axis 1 aligned, result y: tensor<f32[?]> = 1.0) at roles for sm_90a after finish schedule [grid {},] schedule [grid {},] {
  %M = extent {parameter = 1, axis = 0} : i32
  %N = extent {parameter = 1, axis = 1} : i32
  %parts = parameter {parameter = 0} : i32
  %x = parameter %M, %N {parameter = 1} : tensor<f32[?, ?]>
  %y = parameter %M {parameter = 2} : tensor<f32[?]>
  %one = const 1 : i32
  %sms = sm_count : i32
  %0 = le %parts, %sms : bool
  require %0 {text = "too many parts"}
  %work = temp %parts {bits = 0} : tensor<u8[?]>
  %map = tensor_map %x {axes = [1, 0], box = [8, 8], swizzle = 0} : tensor_map
  %fit = resident_clusters %parts, %one : i32
  %ctas = min %M, %fit : i32
  %1 = cast %N : f32
  estimate %1
  estimate %1
  grid %ctas {symbol = "first", threads = 32, shared_bytes = 0, early} {
    %2 = load %work, %one {dims = [-1]} : u8
    yield
  }
  grid %ctas {symbol = "second", threads = 32, shared_bytes = 0, early} {
    %3 = load %y, %one {dims = [-1]} : f32
    yield
  }
})";

/// A card of 8 SMs that only notes what it is asked.
class Log final : public Device {
public:
  Log() : Device(8) {}

  std::vector<std::string> lines;

  llvm::Error setBytes(uint64_t address, uint8_t byte, size_t bytes, CUstream) override {
    lines.push_back(fmt::format("set {} bytes at {} to {}", bytes, address, byte));
    return llvm::Error::success();
  }
  llvm::Error launch(const Function &function, unsigned ctas, bool early,
                     llvm::MutableArrayRef<void *> arguments, CUstream) override {
    uint64_t first = 0;
    std::memcpy(&first, arguments[0], sizeof first);
    lines.push_back(
        fmt::format("{} x{}{} on {}", function.symbol, ctas, early ? " early" : "", first));
    return llvm::Error::success();
  }

private:
  std::string description() const override { return "a log"; }
  toolchain::Destination destination() const override { return {}; }
  bool wantsLineInfo() const override { return false; }
  llvm::Error load(Function &) override { return unused(); }
  llvm::Expected<CUstream> newStream() override { return unused(); }
  llvm::Expected<uint64_t> allocateBytes(size_t, const std::string &) override { return unused(); }
  llvm::Error upload(uint64_t, const void *, size_t) override { return unused(); }
  llvm::Error download(void *, uint64_t, size_t) override { return unused(); }
  llvm::Error synchronize() override { return unused(); }
  llvm::Error encode(const tk::MapDescription &, CUtensorMap &) override { return unused(); }
  static llvm::Error unused() { return failure("replaying this recording should not need that"); }
};

class Recorded : public testing::Test {
protected:
  void SetUp() override {
    kernels_ = ir::parse(sources_.add("test.ir", kLowered), diagnostics_);
    ASSERT_EQ(complaints(), "");
  }

  std::string complaints() const {
    std::string text;
    for (const Diagnostic &diagnostic : diagnostics_.all()) text += render(diagnostic);
    return text;
  }

  std::optional<Recording> recordCall(int64_t rows, int64_t columns, Bits parts = 2) {
    const interp::Binding binding{{{}, {rows, columns}, {rows}}, {parts, 0, 0}};
    const interp::DeviceTensor tensors[] = {
        {},
        {TensorGeometry::dense(ElementType::F32, {rows, columns})},
        {TensorGeometry::dense(ElementType::F32, {rows})}};
    return record(LaunchList(*kernels_[0]), {binding, tensors, device_}, diagnostics_);
  }

  /// With `y` at that address, and the workspace at 4096.
  std::vector<std::string> replay(const Recording &recording, uint64_t y, bool zeroed = false) {
    Buffers buffers = {0, 1024, y};
    recording.placeTemps(buffers, 4096);
    llvm::cantFail(recording.replay(device_, buffers, nullptr, zeroed));
    return std::exchange(device_.lines, {});
  }

  Sources sources_;
  Diagnostics diagnostics_;
  std::vector<std::unique_ptr<ir::Kernel>> kernels_;
  Log device_;
};

TEST_F(Recorded, ReplaysInOrderAtAnyAddressAndOverlapsNoFill) {
  const Recording recording = recordCall(6, 4).value();
  EXPECT_EQ(recording.microseconds, 8);
  EXPECT_EQ(recording.workspaceBytes, 256U);
  EXPECT_THAT(replay(recording, 2048), ElementsAre("tk_fill x1 on 2048", "set 2 bytes at 4096 to 0",
                                                   "first x4 on 4096", "second x4 early on 2048"));
  EXPECT_THAT(replay(recording, 3072, /*zeroed=*/true),
              ElementsAre("tk_fill x1 on 3072", "first x4 on 4096", "second x4 early on 3072"));
}

TEST_F(Recorded, GivesAnEmptyTensorZerosToPointAtAndLaunchesNothingWithoutCtas) {
  EXPECT_THAT(replay(recordCall(0, 4).value(), 0),
              ElementsAre("set 2 bytes at 4096 to 0", "set 256 bytes at 4352 to 0"));
}

TEST_F(Recorded, RefusesWhatTheKernelDoes) {
  EXPECT_FALSE(recordCall(6, 4, 9));
  EXPECT_THAT(complaints(), HasSubstr("too many parts"));
  EXPECT_FALSE(recordCall(6, 5));
  EXPECT_THAT(complaints(), HasSubstr("`x` lacks the layout"));
}

TEST(Fill, UsesTheWidestWordThatTheLayoutAllows) {
  const auto describe = [](uint64_t address, int64_t columns, int64_t stride) {
    tk::Geometry tensor = tk::shaped("t", 16, {3, columns});
    tensor.address = address;
    tensor.strides[0] = stride;
    tensor.strides[1] = 1;
    const tk::FillJob job = tk::describe_fill(tensor, static_cast<uint64_t>(-2));
    EXPECT_EQ(job.pattern, 0xFFFEFFFEFFFEFFFE);
    EXPECT_EQ(job.words * job.word_bytes, 3U * columns * 2);
    return job.word_bytes;
  };
  EXPECT_EQ(describe(1024, 32, 32), 16);
  EXPECT_EQ(describe(1032, 32, 32), 8);
  EXPECT_EQ(describe(1024, 32, -34), 4);
  EXPECT_EQ(describe(1024, 7, 32), 2);
}

} // namespace
} // namespace tkc::launch
