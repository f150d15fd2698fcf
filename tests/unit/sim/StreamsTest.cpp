// Races and waits in global memory: between clusters, between kernels that overlap, and between
// GPUs.
#include "Harness.h"

#include <fmt/format.h>

namespace tkc::sim::test {
namespace {

using testing::HasSubstr;

/// One thread's kernel. All share `out`, whose word 0 is data and word 64 a flag.
struct Queued {
  uint32_t gpu;
  std::string code;
  bool overlapsPrevious = false;
};

std::string withoutResult(const std::string &code) { return moduleOf({.code = code + "ret;"}); }

Outcome runQueued(const std::vector<Queued> &kernels, uint64_t seed) {
  Device device({.seed = seed});
  Outcome outcome{.words = std::vector<uint32_t>(128)};
  const Address out = device.allocate(512, "out");
  EXPECT_FALSE(device.fill(out, 0, 512));
  for (const Queued &kernel : kernels) {
    auto module = Module::parse(withoutResult(kernel.code));
    if (!module) return {module.fault()};
    if (Status refusal = device.enqueue(kernel.gpu, *module,
                                        {.symbol = "snippet",
                                         .dynamicSharedBytes = 1024,
                                         .parameters = {bytesOf(out)},
                                         .overlapsPrevious = kernel.overlapsPrevious}))
      return {refusal};
  }
  outcome.fault = device.finish();
  EXPECT_FALSE(device.copyOut(outcome.words.data(), out, 512));
  return outcome;
}

/// The name of the fault, which must not depend on the seed.
std::string faultOfQueued(const std::vector<Queued> &kernels) {
  const Outcome outcome = runQueued(kernels, 0);
  for (uint64_t seed = 1; seed < 6; ++seed) {
    const Outcome other = runQueued(kernels, seed);
    EXPECT_EQ(other.faultName(), outcome.faultName()) << other.report() << outcome.report();
  }
  return outcome.faultName();
}

const std::string kWrite = "st.global.u32 [out], 7;", kRead = "ld.global.u32 r0, [out];";
const std::string kLetNextIn = "griddepcontrol.launch_dependents;", kAwait = "griddepcontrol.wait;";
const std::string kTmaRead = R"(
  mbarrier.init.shared.b64 [base+64], 1; fence.proxy.async.shared::cta;
  mbarrier.arrive.expect_tx.shared.b64 _, [base+64], 16;
  cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [base], [out], 16, [base+64];
  LANDING: mbarrier.try_wait.parity.shared.b64 p1, [base+64], 0; @!p1 bra LANDING;)";
const std::string kTmaWrite = R"(
  st.shared.v4.u32 [base], {7, 7, 7, 7}; fence.proxy.async.shared::cta;
  cp.async.bulk.global.shared::cta.bulk_group [out], [base], 16; cp.async.bulk.commit_group;)";

std::string raise(std::string_view how, int flag = 256) {
  return fmt::format("{}.global.u32 [out+{}], 1;", how, flag);
}
std::string spin(std::string_view how, int flag = 256) {
  return fmt::format("SPIN: {}.global.u32 r1, [out+{}]; setp.eq.u32 p0, r1, 0; @p0 bra SPIN;", how,
                     flag);
}
const std::string kRelease = raise("st.release.sys"), kAcquire = spin("ld.acquire.sys");

std::string betweenGpus(const std::string &first, const std::string &second) {
  return faultOfQueued({{0, first}, {1, second}});
}

std::string betweenBlocks(const std::string &first, const std::string &second) {
  return faultOf({.code = "@!first ret; setp.ne.u32 p3, block, 0; @p3 bra SECOND;" + first +
                          "ret; SECOND:" + second + "ret;",
                  .blocks = 2});
}

TEST(Gpus, AReleaseAndAnAcquireOrderThem) {
  EXPECT_EQ(betweenGpus(kWrite + kRelease, kAcquire + kRead), "");
  EXPECT_EQ(betweenGpus(kRead + kRelease, kAcquire + kWrite), "");
  EXPECT_EQ(betweenGpus(kWrite, kRead), "global-race");
  EXPECT_EQ(betweenGpus(kRelease + kWrite, kAcquire + kRead), "global-race");
  EXPECT_EQ(betweenGpus(kWrite + raise("st.relaxed.sys"), kAcquire + kRead), "global-race");
  EXPECT_EQ(betweenGpus(kWrite + kRelease, spin("ld.relaxed.sys") + kRead), "global-race");
}

TEST(Gpus, TheScopeMustBeTheSystem) {
  EXPECT_EQ(betweenGpus(kWrite + raise("st.release.gpu"), kAcquire + kRead), "global-race");
  EXPECT_EQ(betweenGpus(kWrite + kRelease, spin("ld.acquire.gpu") + kRead), "global-race");
  const auto add = [](const std::string &scope) {
    return "red." + scope + ".global.add.u32 [out], 1;";
  };
  EXPECT_EQ(betweenGpus(add("sys"), add("sys")), "");
  EXPECT_THAT(runQueued({{0, add("gpu")}, {1, add("sys")}}, 0).report(),
              testing::AllOf(HasSubstr("`.sys` scope"), HasSubstr("GPU 0"), HasSubstr("GPU 1")));
}

TEST(Gpus, FencesServeForRelaxedAccesses) {
  const auto fenced = [](const std::string &before, const std::string &after) {
    return betweenGpus(kWrite + before + raise("st.relaxed.sys"),
                       spin("ld.relaxed.sys") + after + kRead);
  };
  EXPECT_EQ(fenced("fence.acq_rel.sys;", "fence.acq_rel.sys;"), "");
  EXPECT_EQ(fenced("fence.acq_rel.gpu;", "fence.acq_rel.sys;"), "global-race");
  EXPECT_EQ(fenced("fence.acq_rel.sys;", "fence.acq_rel.gpu;"), "global-race");
}

TEST(Gpus, OrderPassesAlongStreamsAndThroughAThirdGpu) {
  EXPECT_EQ(faultOfQueued({{0, kWrite}, {0, kRelease}, {1, kAcquire}, {1, kRead}}), "");
  const auto byWayOfThird = [](int flag) {
    return faultOfQueued({{0, kWrite + kRelease},
                          {1, (flag ? kAcquire : "") + raise("st.release.sys", 260)},
                          {2, spin("ld.acquire.sys", 260) + kRead}});
  };
  EXPECT_EQ(byWayOfThird(1), "");
  EXPECT_EQ(byWayOfThird(0), "global-race");
}

TEST(Gpus, TmaNeedsItsFenceAndItsWait) {
  EXPECT_EQ(betweenGpus(kWrite + kRelease, kAcquire + "fence.proxy.async;" + kTmaRead), "");
  EXPECT_EQ(betweenGpus(kWrite + kRelease, kAcquire + kTmaRead), "missing-fence");
  EXPECT_EQ(betweenGpus(kTmaWrite + "cp.async.bulk.wait_group 0;" + kRelease, kAcquire + kRead),
            "");
  EXPECT_EQ(
      betweenGpus(kTmaWrite + "cp.async.bulk.wait_group.read 0;" + kRelease, kAcquire + kRead),
      "global-race");
}

TEST(Gpus, ADeadlockSaysWhoHasGone) {
  EXPECT_EQ(
      betweenGpus(kAcquire + raise("st.release.sys", 260), spin("ld.acquire.sys", 260) + kRelease),
      "deadlock");
  EXPECT_THAT(runQueued({{0, kWrite}, {1, kAcquire}}, 0).report(),
              HasSubstr("GPU 0 has no more work"));
}

TEST(Clusters, NeedTheScopeOfTheGpu) {
  const std::string acquire = spin("ld.acquire.gpu");
  EXPECT_EQ(betweenBlocks(kWrite + raise("st.release.gpu"), acquire + kRead), "");
  EXPECT_EQ(betweenBlocks(kWrite + raise("st.release.cta"), acquire + kRead), "global-race");
  EXPECT_EQ(betweenBlocks(kWrite + raise("st.relaxed.gpu"), acquire + kRead), "global-race");
  EXPECT_EQ(betweenBlocks(kWrite + raise("st.release.gpu"), acquire + kTmaRead), "missing-fence");
  EXPECT_EQ(betweenBlocks(kWrite, "st.global.u32 [out], 8;"), "global-race");
  EXPECT_EQ(betweenBlocks(kWrite, kWrite), "");
}

TEST(OverlappingKernels, MayTouchWhatTheEarlierOneLeavesAlone) {
  const auto chain = [](const std::string &first, const std::string &second) {
    return faultOfQueued({{0, kLetNextIn + first}, {0, second, true}});
  };
  EXPECT_EQ(chain(kWrite, kAwait + kRead), "");
  EXPECT_EQ(chain(kRead, kRead + kAwait), "");
  EXPECT_EQ(chain(kWrite, kRead + kAwait), "global-race");
  EXPECT_EQ(chain(kRead, kWrite + kAwait), "global-race");
  EXPECT_EQ(chain(kWrite + raise("st.release.gpu"), spin("ld.acquire.gpu") + kRead), "");
}

TEST(OverlappingKernels, TheThirdMayOverlapTheFirst) {
  const auto chain = [](const std::string &second) {
    return faultOfQueued({{0, kLetNextIn + kWrite}, {0, second, true}, {0, kRead + kAwait, true}});
  };
  EXPECT_EQ(chain(kAwait + kLetNextIn), "");
  EXPECT_EQ(chain(kLetNextIn + kAwait), "global-race");
}

TEST(Multimem, ReachesEveryMember) {
  const auto wordsAfter = [](const std::string &code) {
    Device device;
    std::vector<uint32_t> words = {1, 2, 3};
    std::vector<Address> members;
    for (const uint32_t &word : words)
      EXPECT_FALSE(device.copyIn(members.emplace_back(device.allocate(4)), &word, 4));
    auto module = Module::parse(withoutResult(code));
    const Status fault = device.launch(
        *module, {.symbol = "snippet", .parameters = {bytesOf(device.multicast(members, 4))}});
    for (size_t i = 0; i < words.size(); ++i)
      EXPECT_FALSE(device.copyOut(&words[i], members[i], 4));
    return fault ? fault->name : fmt::format("{} {} {}", words[0], words[1], words[2]);
  };
  EXPECT_EQ(wordsAfter("multimem.red.relaxed.sys.global.add.u32 [out], 10;"), "11 12 13");
  EXPECT_EQ(wordsAfter("multimem.ld_reduce.relaxed.sys.global.add.u32 r0, [out];"
                       "multimem.st.relaxed.sys.global.u32 [out], r0;"),
            "6 6 6");
  EXPECT_EQ(wordsAfter("multimem.st.relaxed.sys.global.u32 [out+4], r0;"), "out-of-bounds");
  EXPECT_EQ(wordsAfter(kRead), "out-of-bounds");
  EXPECT_EQ(run({.code = "multimem.st.relaxed.sys.global.u32 [out], r0;"}).faultName(),
            "out-of-bounds");
}

} // namespace
} // namespace tkc::sim::test
