// Runs a few lines of PTX.
#pragma once

#include "sim/Simulator.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

namespace tkc::sim::test {

struct Snippet {
  /// May use the registers `r0`-`r7`, `d0`-`d3` and `p0`-`p3`, and these, which are set:
  /// `thread`, `lane`, `warp` and `block`; `first` (thread 0) and `warp0`; `base` (the dynamic
  /// shared memory) and `own` (the thread's word of it); `out` (the buffer) and `slot` (the
  /// thread's word of it, among all blocks). Whatever is in `r0` at the end goes to `slot`.
  std::string code;
  uint32_t threads = 64, blocks = 1, cluster = 1;
  std::string directives;
  Options options;
  std::string target = "sm_90a";
  uint32_t sharedBytes = 8192;
  bool oversized = false, overlapsPrevious = false;
  std::optional<Dim3> preferredCluster;
};

struct Outcome {
  Status fault;
  std::vector<uint32_t> words;

  /// "" if there was none.
  std::string faultName() const { return fault ? fault->name : ""; }
  std::string report() const { return fault ? fault->render() : ""; }
};

inline std::string moduleOf(const Snippet &snippet) {
  return ".version 8.5\n.target " + snippet.target + R"(
.address_size 64
.extern .shared .align 1024 .b8 memory[];
.visible .entry snippet(.param .u64 buffer) )" +
         snippet.directives + R"( {
  .reg .b32 r<8>, thread, lane, warp, block, base, own;
  .reg .b64 d<4>, out, slot;
  .reg .pred p<4>, first, warp0;
  mov.u32 thread, %tid.x; mov.u32 lane, %laneid; shr.u32 warp, thread, 5; mov.u32 block, %ctaid.x;
  setp.eq.u32 first, thread, 0; setp.eq.u32 warp0, warp, 0;
  mov.u32 base, memory; mad.lo.u32 own, thread, 4, base;
  ld.param.u64 out, [buffer]; mov.u32 r0, %ntid.x; mad.lo.u32 r0, r0, block, thread;
  mad.wide.u32 slot, r0, 4, out; mov.u32 r0, 0;
)" + snippet.code +
         R"(
  st.global.u32 [slot], r0;
}
.file 1 "demo.tk"
.file 2 "wrappers.cuh"
)";
}

inline Outcome run(const Snippet &snippet) {
  auto module = Module::parse(moduleOf(snippet));
  if (!module) return {module.fault()};
  Device device(snippet.options);
  Outcome outcome{.words = std::vector<uint32_t>(size_t{snippet.threads} * snippet.blocks)};
  const size_t bytes = outcome.words.size() * 4;
  const Address out = device.allocate(bytes, "out");
  EXPECT_FALSE(device.fill(out, 0, bytes));
  outcome.fault = device.launch(*module, {.symbol = "snippet",
                                          .grid = {snippet.blocks},
                                          .block = {snippet.threads},
                                          .cluster = {snippet.cluster},
                                          .dynamicSharedBytes = snippet.sharedBytes,
                                          .parameters = {bytesOf(out)},
                                          .overlapsPrevious = snippet.overlapsPrevious,
                                          .allowsOversizedShared = snippet.oversized,
                                          .preferredCluster = snippet.preferredCluster});
  EXPECT_FALSE(device.copyOut(outcome.words.data(), out, bytes));
  return outcome;
}

/// The name of the fault, which must not depend on the seed.
inline std::string faultOf(Snippet snippet) {
  const Outcome outcome = run(snippet);
  for (snippet.options.seed = 1; snippet.options.seed < 9; ++snippet.options.seed) {
    const Outcome other = run(snippet);
    EXPECT_EQ(other.faultName(), outcome.faultName()) << other.report() << outcome.report();
  }
  return outcome.faultName();
}

} // namespace tkc::sim::test
