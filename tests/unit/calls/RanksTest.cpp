// Kernels across ranks in the simulator, with one mistake each in what tkc derived for them.
#include "calls/RankRunner.h"
#include "interp/JoinRanks.h"
#include "launch/devices/SimulatedGpu.h"

#include <fmt/format.h>
#include <gmock/gmock.h>

#include <regex>

namespace tkc::calls {
namespace {

using launch::Recording;
using testing::HasSubstr;

constexpr const char *kProgram = R"(
import "gemm.tk"

kernel pull(x: bf16[ranks, M, 128] across, w: bf16[64, 128]) -> (y: bf16[ranks, M, 64]) {
  temp gathered: bf16[ranks, M, 128]
  grid r in range(ranks), m in tiles(M, 32), k in tiles(128, 64) {
    gathered[r, m, k] = x[r, m, k]
  }
  grid r in range(ranks), m in tiles(M, 64) {
    y[r, m, :] = dot_rows(view gathered[r], m, w, span(0, 64))
  }
}

kernel push(x: f32[M]) -> (total: f32[ranks, M] across = 0, y: f32[ranks, M] across) {
  grid r in range(ranks), m in tiles(M, 128) {
    atomic_add(total[r, m], x[m])
  }
  grid m in tiles(M, 128) {
    y[(rank + 1) % ranks, m] = total[rank, m]
  }
})";

/// A call on two ranks, ready to run.
class SimulatedCall {
public:
  SimulatedCall(const std::string &name, uint64_t seed, int64_t rows = 128) {
    const Target &target = *findTarget("sm_90a");
    const program::Input input =
        llvm::cantFail(program::Input::fromText("ranks.tk", kProgram, {}, sources_, diagnostics_));
    choices_ = llvm::cantFail(
        input.instantiate(llvm::cantFail(input.select(name)).front(), {.ranks = 2}, diagnostics_));
    const ir::Kernel &kernel = *choices_.front();
    const interp::Binding binding = *interp::bind(kernel, {.extents = {{"M", rows}}}, diagnostics_);
    std::vector<HostTensor> tensors;
    for (const auto [parameter, shape] :
         llvm::zip(kernel.parameters, interp::joinRanks(kernel, binding).shapes)) {
      const ElementType element = parameter.type.element;
      tensors.emplace_back(llvm::cantFail(HostTensor::allocate(element, shape)))
          .fill(fromDouble(1, element));
    }
    device_ = launch::openSimulator(target, seed, std::nullopt);
    runner_.emplace(choices_, device_.get(), RunnerOptions{{&target}});
    runner_->timeoutSeconds = 20e-6;
    refusal = llvm::toString(runner_->prepare(binding, tensors, diagnostics_).takeError());
  }

  Recording &rank(int number) { return runner_->recordingOf(number); }
  /// Gives the error.
  std::string run() { return refusal.empty() ? llvm::toString(runner_->run()) : refusal; }

  std::string refusal;

private:
  Sources sources_;
  Diagnostics diagnostics_;
  program::Choices choices_;
  std::unique_ptr<launch::Device> device_;
  std::optional<RankRunner> runner_;
};

using Change = std::function<void(Recording &)>;

template <class Command> auto findCommand(Recording &recording, int number) {
  return llvm::find_if(recording.commands, [&](const auto &command) {
    return std::holds_alternative<Command>(command) && number-- == 0;
  });
}

template <class Command> Change drop(int number) {
  return [=](Recording &each) { each.commands.erase(findCommand<Command>(each, number)); };
}

/// Replaces a pattern throughout one function.
template <class Command> Change edit(int number, const char *pattern, const char *replacement) {
  return [=](Recording &each) {
    launch::Function &function = std::get<Command>(*findCommand<Command>(each, number)).function;
    function.module = std::make_shared<launch::Module>(*function.module);
    std::string &ptx = function.module->code.ptx;
    const size_t start = ptx.find(".entry " + function.symbol);
    const std::string body = ptx.substr(start, ptx.find(".entry", start + 1) - start);
    const std::string changed = std::regex_replace(body, std::regex(pattern), replacement);
    EXPECT_NE(changed, body) << pattern;
    ptx.replace(start, body.size(), changed);
  };
}

constexpr auto dropMeeting = drop<Recording::Meet>, dropFill = drop<Recording::SetBytes>;
constexpr auto editMeeting = edit<Recording::Meet>, editGrid = edit<Recording::Launch>;

void fillAfterMeeting(Recording &each) {
  std::iter_swap(findCommand<Recording::SetBytes>(each, 0), findCommand<Recording::Meet>(each, 0));
}

void startCountsHigh(Recording &each) {
  std::get<Recording::SetBytes>(*findCommand<Recording::SetBytes>(each, 0)).byte = 1;
}

struct Mutant {
  const char *kernel;
  Change change;
  const char *report = "races with";
};

const std::vector<Mutant> kMutants = {
    // Scopes
    {"push", editMeeting(1, "st.release.sys", "st.release.gpu")},
    {"pull", editMeeting(0, "st.release.sys", "st.release.cta")},
    {"push", editMeeting(1, "ld.acquire.sys", "ld.acquire.gpu")},
    {"pull", editMeeting(1, "ld.acquire.sys", "ld.acquire.cta")},
    {"push", editGrid(0, "(red[.a-z]*)\\.sys", "$1.gpu")},
    {"pull", editGrid(0, "red.release.gpu", "red.release.cta")},
    {"pull", editGrid(1, "ld.acquire.gpu", "ld.acquire.cta")},
    // Fences
    {"pull", editMeeting(0, "st.release.sys", "st.relaxed.sys")},
    {"push", editMeeting(1, "st.release.sys", "st.relaxed.sys")},
    {"pull", editMeeting(1, "ld.acquire.sys", "ld.relaxed.sys")},
    {"push", editMeeting(2, "ld.acquire.sys", "ld.relaxed.sys")},
    {"pull", editGrid(0, "red.release.gpu", "red.relaxed.gpu")},
    {"pull", editGrid(1, "ld.acquire.gpu", "ld.relaxed.gpu")},
    {"pull", editGrid(1, "fence.proxy.async.global;", "")},
    // Counts
    {"pull", editGrid(0, "(red.release.*), 1;", "$1, 2;")},
    {"pull", editGrid(0, "(red.release.*), 1;", "$1, 0;"), "can never finish"},
    {"pull", editGrid(0, "(red.release.*\\[%rd\\d+)\\]", "$1+4]")},
    {"pull", startCountsHigh},
    {"pull", dropFill(0), "can never finish"},
    {"push", editMeeting(0, "st.release.sys.*;", ""), "did not make the call in time"},
    // Waits
    {"pull", dropMeeting(0)},
    {"pull", dropMeeting(1)},
    {"push", dropMeeting(0)},
    {"push", dropMeeting(1)},
    {"push", dropMeeting(2)},
    {"push", fillAfterMeeting},
    {"push", editMeeting(1, "griddepcontrol.wait;", "")},
    {"push", editGrid(0, "griddepcontrol.wait;", "")},
    {"push", editGrid(1, "griddepcontrol.wait;", "")},
    {"pull", editGrid(0, "bar(rier)?\\.sync.*;", "")},
    {"pull", editGrid(1, "ld.acquire.gpu.global.u32 (%r\\d+).*;", "mov.u32 $1, 99;")},
};

class Ranks : public testing::Test {
  void SetUp() override {
    setenv("TKC_CACHE_DIR", TKC_TEST_CACHE, 1);
    static const std::string refusal = SimulatedCall("push", 0).refusal;
    if (llvm::StringRef(refusal).contains("NVRTC")) GTEST_SKIP() << refusal;
  }
};

TEST_F(Ranks, WhatIsDerivedRaisesNoAlarm) {
  for (const char *kernel : {"pull", "push"})
    for (uint64_t seed = 0; seed < 3; ++seed) EXPECT_EQ(SimulatedCall(kernel, seed).run(), "");
}

TEST_F(Ranks, EachMistakeIsReportedUnderSomeSeed) {
  for (const auto [number, mutant] : llvm::enumerate(kMutants)) {
    std::string report;
    for (uint64_t seed = 0; seed < 3 && report.empty(); ++seed) {
      SimulatedCall call(mutant.kernel, seed);
      ASSERT_EQ(call.refusal, "");
      mutant.change(call.rank(0));
      mutant.change(call.rank(1));
      report = call.run();
    }
    EXPECT_THAT(report, HasSubstr(mutant.report)) << "mutant " << number;
  }
}

TEST_F(Ranks, OneThatNeverCallsIsNamed) {
  for (const char *kernel : {"pull", "push"}) {
    SimulatedCall call(kernel, 0);
    call.rank(1).commands.clear();
    EXPECT_THAT(call.run(), HasSubstr("rank 1 did not make the call in time"));
  }
}

TEST_F(Ranks, ThoseThatDisagreeOnAShapeTouchNothing) {
  SimulatedCall call("push", 0), larger("push", 0, 4096);
  call.rank(1) = larger.rank(1);
  dropFill(0)(call.rank(1));
  EXPECT_THAT(call.run(), HasSubstr("rank 1 made another call"));
}

} // namespace
} // namespace tkc::calls
