// Each rule, on the smallest program that breaks it and on the nearest one that does not.
#include "Harness.h"

namespace tkc::sim::test {
namespace {

using testing::HasSubstr;

const std::string fill = "st.shared.u32 [own], thread; bar.sync 0;";
const std::string readOtherWarp = "xor.b32 r1, own, 128; ld.shared.u32 r0, [r1];";
const std::string readOtherLane = "xor.b32 r1, own, 4; ld.shared.u32 r0, [r1];";
const std::string initBarrier = "@first mbarrier.init.shared.b64 [base+4096], 1; bar.sync 0;";
const std::string awaitPhase0 =
    "{ SPIN: mbarrier.try_wait.parity.shared.b64 p0, [base+4096], 0; @!p0 bra SPIN; }";
const std::string bulkStore =
    "@first cp.async.bulk.global.shared::cta.bulk_group [out], [base], 256;"
    "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0; bar.sync 0;";
const std::string bulkLoad =
    "@first mbarrier.arrive.expect_tx.shared.b64 _, [base+4096], 256; @first "
    "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [base], [out], 256, "
    "[base+4096];";
const std::string clusterSync = "barrier.cluster.arrive; barrier.cluster.wait;";

TEST(Races, ReadAfterWrite) {
  EXPECT_EQ(faultOf({fill + "st.shared.u32 [own], 1;" + readOtherWarp}), "shared-race");
  EXPECT_EQ(faultOf({fill + "st.shared.u32 [own], 1; bar.sync 0;" + readOtherWarp}), "");
}

TEST(Races, WriteAfterRead) {
  EXPECT_EQ(faultOf({fill + readOtherWarp + "@warp0 st.shared.u32 [own], 1;"}), "shared-race");
  EXPECT_EQ(faultOf({fill + readOtherWarp + "bar.sync 0; @warp0 st.shared.u32 [own], 1;"}), "");
}

TEST(Races, AWriteMustFollowEveryReader) {
  const std::string reads = fill + "ld.shared.u32 r0, [base]; setp.lt.u32 p0, warp, 2;";
  const std::string write = "@first st.shared.u32 [base], 1;";
  EXPECT_EQ(faultOf({reads + "@p0 bar.sync 1, 64;" + write, 96}), "shared-race");
  EXPECT_EQ(faultOf({reads + "bar.sync 1, 96;" + write, 96}), "");
}

TEST(Races, LanesOfOneWarp) {
  EXPECT_EQ(faultOf({"st.shared.u32 [own], 1;" + readOtherLane}), "shared-race");
  EXPECT_EQ(faultOf({"st.shared.u32 [own], 1; bar.warp.sync -1;" + readOtherLane}), "");
  EXPECT_EQ(faultOf({"st.shared.u32 [own], 1; ld.shared.u32 r0, [own];"}), "");
}

TEST(Races, NeighbouringBytesAreIndependent) {
  const std::string address = "mad.lo.u32 r1, lane, 2, base; add.u32 r1, r1, warp;";
  EXPECT_EQ(faultOf({address + "st.shared.u8 [r1], thread; ld.shared.u8 r0, [r1];"}), "");
}

TEST(Races, StoresOfOneValueAreBenign) {
  EXPECT_EQ(faultOf({"st.shared.u32 [base], 7; bar.sync 0; ld.shared.u32 r0, [base];"}), "");
  EXPECT_EQ(faultOf({"st.shared.u32 [base], 7; ld.shared.u32 r0, [base];"}), "");
  EXPECT_EQ(faultOf({"st.shared.u32 [base], warp;"}), "shared-race");
  EXPECT_EQ(faultOf({"st.shared.u32 [base], lane;", 32}), "shared-race");
}

TEST(Races, AtomicsRaceOnlyWithPlainAccesses) {
  const std::string add = fill + "red.shared.add.u32 [base], 1;";
  EXPECT_EQ(run({add + "bar.sync 0; ld.shared.u32 r0, [base];"}).words[5], 64U);
  EXPECT_EQ(faultOf({add + "bar.warp.sync -1; @warp0 ld.shared.u32 r0, [base];"}), "shared-race");
}

TEST(Races, AFlagOrdersOnlyWithReleaseAndAcquire) {
  auto handOver = [](const std::string &store, const std::string &load) {
    return faultOf({fill +
                    "@!warp0 bra READ; st.shared.u32 [own+512], 1; bar.warp.sync -1; @first " +
                    store + ".shared.u32 [base], 9; exit; READ: " + load +
                    ".shared.u32 r1, [base]; setp.ne.u32 p0, r1, 9; @p0 bra READ;"
                    "ld.shared.u32 r0, [own+384];"});
  };
  EXPECT_EQ(handOver("st.release.cta", "ld.acquire.cta"), "");
  EXPECT_EQ(handOver("st.relaxed.cta", "ld.relaxed.cta"), "shared-race");
}

TEST(Races, AreStillFoundAfterOldAccessesAreCollected) {
  const std::string churn = "LOOP: st.shared.u32 [own+1024], r2; add.u32 r2, r2, 1;"
                            "setp.lt.u32 p0, r2, 70000; @p0 bra LOOP;";
  const std::string start = fill + readOtherWarp + "mov.u32 r2, 0;" + churn;
  EXPECT_EQ(run({start + "st.shared.u32 [own], 1;"}).faultName(), "shared-race");
  EXPECT_EQ(run({start + "bar.sync 0; st.shared.u32 [own], 1;"}).faultName(), "");
}

TEST(Races, CanBeTurnedOff) {
  EXPECT_EQ(faultOf({.code = "st.shared.u32 [base], warp;", .options = {.checkRaces = false}}), "");
}

TEST(Unwritten, EveryByteOfAVectorCounts) {
  const std::string three = "st.shared.v2.u32 [base], {1, 2}; st.shared.u32 [base+8], 3;";
  const std::string load = "ld.shared.v4.u32 {r0, r1, r2, r3}, [base];";
  EXPECT_EQ(faultOf({three + load, 1}), "unwritten-read");
  EXPECT_EQ(faultOf({three + "st.shared.u32 [base+12], 4;" + load, 1}), "");
}

TEST(ProxyFence, MayBeOnEitherSideOfTheBarrier) {
  const std::string write = "st.shared.u32 [own], thread;", fence = "fence.proxy.async;";
  EXPECT_EQ(faultOf({write + fence + "bar.sync 0;" + bulkStore}), "");
  EXPECT_EQ(faultOf({write + "bar.sync 0; @first " + fence + bulkStore}), "");
  EXPECT_EQ(faultOf({write + "@warp0 " + fence + "bar.sync 0;" + bulkStore}), "missing-fence");
  EXPECT_EQ(faultOf({fence + write + "bar.sync 0;" + bulkStore}), "missing-fence");
}

TEST(ProxyFence, IsNotNeededToOverwriteWhatWasRead) {
  const std::string read = initBarrier + fill + "ld.shared.u32 r0, [own];";
  EXPECT_EQ(faultOf({read + "bar.sync 0;" + bulkLoad + awaitPhase0}), "");
  EXPECT_NE(run({read + bulkLoad + awaitPhase0}).faultName(), "");
}

TEST(BulkLoad, MustBeAwaitedBeforeTheBlockExits) {
  EXPECT_EQ(faultOf({initBarrier + bulkLoad}), "early-exit");
}

TEST(GlobalRaces, BetweenWarps) {
  const std::string write = "st.global.u32 [slot], 7; xor.b64 d0, slot, 128;";
  // The barrier of another word makes the write come first, but orders nothing.
  const std::string later =
      "@warp0 mbarrier.arrive.relaxed.cta.shared.b64 _, [base+4096];" + awaitPhase0;
  const std::string start = "@first mbarrier.init.shared.b64 [base+4096], 32; bar.sync 0;" + write;
  EXPECT_EQ(faultOf({start + later + "ld.global.u32 r1, [d0];"}), "global-race");
  EXPECT_EQ(faultOf({write + "st.global.u32 [d0], 8;"}), "global-race");
  EXPECT_EQ(faultOf({write + "bar.sync 0; ld.global.u32 r1, [d0]; bar.sync 0;"}), "");
  EXPECT_EQ(faultOf({write + "st.global.u32 [d0], 7; ld.global.u32 r1, [slot]; bar.sync 0;"}), "");
}

TEST(GlobalRaces, WithTma) {
  const std::string store = fill + "fence.proxy.async; bar.sync 0; @first "
                                   "cp.async.bulk.global.shared::cta.bulk_group [out], [base], 256;"
                                   "cp.async.bulk.commit_group; cp.async.bulk.wait_group";
  const std::string read = " 0; bar.sync 0; ld.global.u32 r0, [slot];";
  EXPECT_EQ(faultOf({store + read}), "");
  EXPECT_EQ(faultOf({store + ".read" + read}), "missing-wait");
  auto loadAfter = [](const std::string &fence) {
    return faultOf({"st.global.u32 [slot], 7;" + fence + initBarrier + bulkLoad + awaitPhase0});
  };
  EXPECT_EQ(loadAfter("fence.proxy.async.global;"), "");
  EXPECT_EQ(loadAfter("fence.proxy.async;"), "");
  EXPECT_EQ(loadAfter("fence.proxy.async.shared::cta;"), "missing-fence");
}

TEST(Clusters, APeerNeedsAReleaseAtClusterScope) {
  auto handOver = [](const std::string &scope) {
    const std::string code =
        initBarrier + clusterSync +
        "xor.b32 r1, block, 1; mapa.shared::cluster.u32 r2, base, r1;"
        "@first st.shared::cluster.u32 [r2], 5; @first mbarrier.arrive.release." +
        scope + ".shared::cluster.b64 _, [r2+4096];" + awaitPhase0 + "ld.shared.u32 r0, [base];";
    return faultOf({.code = code, .blocks = 2, .cluster = 2});
  };
  EXPECT_EQ(handOver("cluster"), "");
  EXPECT_EQ(handOver("cta"), "missing-fence");
}

TEST(Clusters, AWarpThatExitsHasArrivedAtTheBarrier) {
  const std::string peer =
      fill + clusterSync + "xor.b32 r1, block, 1; mapa.shared::cluster.u32 r2, own, r1;";
  const auto faultAfter = [&](const std::string &code) {
    return faultOf({.code = peer + code, .blocks = 2, .cluster = 2});
  };
  const std::string readAndExit = "@!warp0 ld.shared::cluster.u32 r0, [r2]; @!warp0 exit;";
  EXPECT_EQ(faultAfter(readAndExit), "early-exit");
  EXPECT_EQ(faultAfter(readAndExit + clusterSync + "st.shared.u32 [own+128], 7;"), "");
  // An exit is no release, so a peer may not see what the warp wrote.
  EXPECT_EQ(faultAfter("@!warp0 st.shared.u32 [own], 7; @!warp0 exit;" + clusterSync +
                       "ld.shared::cluster.u32 r0, [r2+128];" + clusterSync),
            "missing-fence");
}

/// The fault of the last of some overlapping launches. Each runs its code with `x` at hand.
std::string faultOfChain(std::initializer_list<std::string> chain) {
  Device device;
  const Address x = device.allocate(4, "x");
  Status fault;
  for (const std::string &code : chain) {
    EXPECT_FALSE(fault);
    auto module = Module::parse(".version 8.5\n.target sm_90a\n.address_size 64\n"
                                ".visible .entry link(.param .u64 buffer) { .reg .b32 r; "
                                ".reg .b64 x; ld.param.u64 x, [buffer];" +
                                code + "}");
    fault = device.launch(*module,
                          {.symbol = "link", .parameters = {bytesOf(x)}, .overlapsPrevious = true});
  }
  return fault ? fault->name : "";
}

TEST(EarlyLaunch, ALoadMayPrecedeTheWaitIfNoRunningKernelWritesItsBuffer) {
  const std::string wait = "griddepcontrol.wait;", release = "griddepcontrol.launch_dependents;",
                    writer = wait + "st.global.u32 [x], 1;",
                    reader = "ld.global.u32 r, [x];" + wait;
  EXPECT_EQ(faultOfChain({wait, reader}), "");
  EXPECT_EQ(faultOfChain({writer, reader}), "missing-wait");
  EXPECT_EQ(faultOfChain({writer, wait + release, reader}), "");
  EXPECT_EQ(faultOfChain({writer, release + wait, release + wait, reader}), "missing-wait");
  EXPECT_EQ(faultOfChain({writer, release}), "missing-wait");
}

TEST(EarlyLaunch, ACopyCarriesItsIssuersWaitForThePreviousKernel) {
  // The arrival comes before the wait, so only the copy can tell the other warp.
  const std::string load =
      initBarrier +
      "@first mbarrier.arrive.expect_tx.shared.b64 _, [base+4096], 256; @warp0 griddepcontrol.wait;"
      "@first cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [base], [out], "
      "256, [base+4096];";
  EXPECT_EQ(faultOf({.code = load + awaitPhase0, .overlapsPrevious = true}), "");
  EXPECT_EQ(faultOf({.code = load + "@!warp0 bra DONE;" + awaitPhase0 + "DONE:",
                     .overlapsPrevious = true}),
            "missing-wait");
}

TEST(Clusters, ABlockMustOutliveItsPeersReads) {
  const std::string read = fill + clusterSync +
                           "xor.b32 r1, block, 1; mapa.shared::cluster.u32 r2, own, r1;"
                           "ld.shared::cluster.u32 r0, [r2];";
  EXPECT_EQ(faultOf({.code = read, .blocks = 2, .cluster = 2}), "early-exit");
  EXPECT_EQ(faultOf({.code = read + clusterSync, .blocks = 2, .cluster = 2}), "");
}

TEST(MBarrier, MustNotBeOverwritten) {
  EXPECT_EQ(
      faultOf({initBarrier + "@first st.shared.u32 [base+4100], 0; bar.sync 0;" + awaitPhase0}),
      "bad-barrier");
}

/// B is 256 bytes of zeros, A is r4-r7, and D is r0-r3.
const std::string prepareMma =
    "st.shared.u32 [own], 0; fence.proxy.async; bar.sync 0; bfe.u32 r1, base, 4, 14;"
    "or.b32 r1, r1, 0x80000; mov.b64 d0, {r1, 0}; mov.b32 r4, 0; mov.b32 r5, 0; mov.b32 r6, 0;"
    "mov.b32 r7, 0; wgmma.fence.sync.aligned;";
const std::string mma = "wgmma.mma_async.sync.aligned.m64n8k16.f32.bf16.bf16 {r0, r1, r2, r3}, "
                        "{r4, r5, r6, r7}, d0, 0, 1, 1, 0; wgmma.commit_group.sync.aligned;";
const std::string awaitMma = "wgmma.wait_group.sync.aligned 0;";

std::string faultDuringMma(const std::string &code) {
  return faultOf({".reg .b32 x;" + prepareMma + mma + code + awaitMma, 128});
}

TEST(Wgmma, HoldsItsRegisters) {
  EXPECT_EQ(faultDuringMma("add.f32 x, r2, r2;"), "register-race");
  EXPECT_EQ(faultDuringMma("add.u32 r5, lane, 1;"), "register-race");
  EXPECT_EQ(faultDuringMma("add.u32 x, r5, 1;"), "");
  EXPECT_EQ(faultDuringMma(mma), "");
}

TEST(Wgmma, ACopyIsAnotherNameForAPendingValue) {
  EXPECT_EQ(faultDuringMma("mov.b32 x, r2;" + awaitMma + "add.f32 x, x, x;"), "");
  EXPECT_EQ(faultDuringMma("mov.b32 x, r2; add.f32 x, x, x;"), "register-race");
}

TEST(Wgmma, NeedsAFenceAfterItsRegistersAreWritten) {
  const std::string scale = awaitMma + "add.f32 r2, r2, r2;";
  EXPECT_EQ(faultDuringMma(scale + mma), "missing-fence");
  EXPECT_EQ(faultDuringMma(scale + "wgmma.fence.sync.aligned;" + mma), "");
}

TEST(Wgmma, NeedsTheWholeWarpgroup) {
  EXPECT_EQ(faultOf({prepareMma + "@warp0 bra END;" + mma + awaitMma + "END:", 128}),
            "divergent-warpgroup");
  EXPECT_EQ(faultOf({prepareMma + mma + awaitMma, 96}), "divergent-warpgroup");
}

TEST(Addresses, AreCheckedInEverySpace) {
  EXPECT_THAT(
      run({"ld.global.u32 r0, [slot+4];"}).report(),
      HasSubstr("by lane 31 of warp 1 of block 0, is at offset 256 of `out`, which has 256"));
  EXPECT_EQ(faultOf({"ld.global.u32 r0, [out+-4];"}), "out-of-bounds");
  EXPECT_EQ(faultOf({"ld.u32 r0, [0];"}), "out-of-bounds");
  EXPECT_EQ(faultOf({"red.global.or.b32 [out+256], 0;"}), "out-of-bounds");
  EXPECT_EQ(faultOf({"st.shared.u32 [base+8192], 0;"}), "out-of-bounds");
  EXPECT_EQ(faultOf({".local .align 4 .b8 frame[16]; st.local.u32 [frame+16], 0;"}),
            "out-of-bounds");
  EXPECT_EQ(faultOf({"ld.global.v2.u32 {r0, r1}, [out+4];"}), "misaligned");
  EXPECT_EQ(faultOf({"st.shared.u16 [base+1], 0;"}), "misaligned");
}

TEST(Deadlock, SaysWhoWaitsForWhat) {
  const Outcome outcome =
      run({"// tk.role load 0 1\n// tk.role math 1 2\n// tk.buffer full 4096 8\n" + initBarrier +
               "@warp0 bra LOAD;\n.loc 1 7 1\n" + awaitPhase0 +
               "exit; LOAD:\n.loc 1 9 1\nbar.sync 3, 96;",
           96});
  ASSERT_EQ(outcome.faultName(), "deadlock");
  ASSERT_EQ(outcome.fault->notes.size(), 2U);
  EXPECT_EQ(
      outcome.fault->notes[0].message,
      "role `load` (warp 0 of block 0) waits at barrier 3, which 32 of 96 threads have reached");
  EXPECT_EQ(outcome.fault->notes[1].message,
            "role `math` (warp 1 of block 0), like 1 more, waits for phase 0 of the mbarrier at "
            "`full` + 0, which lacks 1 of 1 arrivals");
  EXPECT_EQ(outcome.fault->notes[1].place.line, 7);
}

TEST(Deadlock, IsNotMistakenForATimeout) {
  const std::string bounded = "mov.u64 d0, %clock64; add.u64 d0, d0, 100000;"
                              "SPIN: mbarrier.try_wait.parity.shared.b64 p0, [base+4096], 0;"
                              "@p0 bra DONE; mov.u64 d1, %clock64; setp.lt.u64 p0, d1, d0;"
                              "@p0 bra SPIN; trap; DONE:";
  EXPECT_EQ(faultOf({initBarrier + bounded}), "deadlock");
}

TEST(Deadlock, AFailedPeekIsNotOne) {
  EXPECT_EQ(faultOf({initBarrier +
                     "mbarrier.test_wait.parity.shared.b64 p1, [base+4096], 0; bar.sync 0;"
                     "@first mbarrier.arrive.shared.b64 _, [base+4096];" +
                     awaitPhase0}),
            "");
}

TEST(Deadlock, OfASpinOnMemory) {
  EXPECT_EQ(run({"SPIN: ld.volatile.global.u32 r1, [out]; setp.eq.u32 p0, r1, 0; @p0 bra SPIN;", 1})
                .faultName(),
            "deadlock");
}

TEST(Deadlock, OfLanesThatNeverMeet) {
  EXPECT_EQ(faultOf({"@first bra ALONE; bar.sync 0; exit; ALONE: bar.warp.sync -1;"}), "deadlock");
}

TEST(Report, NamesTheOutermostLineTheRolesAndTheBuffer) {
  const Outcome outcome = run({"// tk.role math 0 2\n// tk.buffer tile 0 256\n" + fill + R"(
    .loc 1 12 3
    .loc 2 80 1, function_name $f, inlined_at 1 12 3
    .loc 2 40 1, function_name $g, inlined_at 2 80 1
    @warp0 st.shared.u32 [own], 1;
    .loc 1 14 5
    @!warp0 ld.shared.u32 r0, [own+-128];)"});
  ASSERT_EQ(outcome.faultName(), "shared-race");
  EXPECT_EQ(
      outcome.report(),
      "demo.tk:12: error: this write by role `math` (warp 0 of block 0) races with an earlier "
      "read, at `tile` + 0 (PTX line 20) [shared-race]\n"
      "demo.tk:14: note: the read by role `math` (warp 1 of block 0); a barrier must come "
      "between the two (PTX line 22)\n");
}

} // namespace
} // namespace tkc::sim::test
