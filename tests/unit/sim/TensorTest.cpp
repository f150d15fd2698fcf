// tcgen05, on the smallest programs that keep or break each rule.
#include "Harness.h"

#include <bit>
#include <cstring>

namespace tkc::sim::test {
namespace {

using ::testing::Each;
using ::testing::HasSubstr;

/// Writes out the short words that the programs below are made of.
std::string expand(std::string code, unsigned group) {
  const std::pair<const char *, const char *> words[] = {
      {"ALLOC", "@warp0 tcgen05.alloc.GROUP.sync.aligned.shared::cta.b32 [base+16],"},
      {"EXCLUSIVE", "@warp0 tcgen05.alloc.exclusive.GROUP.sync.aligned.shared::cta.b32 [base+16],"},
      {"FIND",
       "bar.sync 0; ld.shared.b32 t, [base+16]; shl.b32 mine, warp, 21; add.u32 mine, mine, t;"},
      {"FREE", "@warp0 tcgen05.dealloc.GROUP.sync.aligned.b32 t,"},
      {"MMA", "@issuer tcgen05.mma.GROUP.kind::f16"},
      {"FP8", "@issuer tcgen05.mma.GROUP.kind::f8f6f4"},
      {"NVFP4", "@issuer tcgen05.mma.GROUP.kind::mxf4nvf4.block_scale.block16"},
      {"COPY", "@issuer tcgen05.cp.GROUP"},
      {"COMMIT", "@issuer tcgen05.commit.GROUP.mbarrier::arrive::one.shared::cluster.b64 [base];"},
      {"TELL_BOTH",
       "@issuer tcgen05.commit.GROUP.mbarrier::arrive::one.shared::cluster.multicast::cluster.b64 "
       "[base], 3;"},
      {"RELEASE_A", "@issuer "
                    "tcgen05.commit.GROUP.mbarrier::arrive::one.sync_restrict::shared::read::mma::"
                    "a.shared::cluster.b64 [base+8]; { again: mbarrier.try_wait.parity.shared.b64 "
                    "p3, [base+8], 0; @!p3 bra again; }"},
      {"AWAIT", "{ again: mbarrier.try_wait.parity.shared.b64 p3, [base], 0; @!p3 bra again; }"},
      {"LOAD", "tcgen05.ld.sync.aligned.32x32b.x1.b32 {r0}, [mine];"},
      {"STORE_A", "tcgen05.st.sync.aligned.32x32b.x8.b32 [mine+32], {ones, ones, ones, ones, ones, "
                  "ones, ones, ones};"},
      {"LOADED", "tcgen05.wait::ld.sync.aligned;"},
      {"STORED", "tcgen05.wait::st.sync.aligned;"},
      {"HAND_OVER", "BEFORE bar.sync 0; AFTER"},
      {"BEFORE", "tcgen05.fence::before_thread_sync;"},
      {"AFTER", "tcgen05.fence::after_thread_sync;"},
      {"MEET", "barrier.cluster.arrive; barrier.cluster.wait;"},
      {"GROUP", group == 1 ? "cta_group::1" : "cta_group::2"}};
  for (const auto &[word, text] : words)
    for (size_t at = 0; (at = code.find(word + std::string(" "), at)) != std::string::npos ||
                        (at = code.find(word + std::string("."))) != std::string::npos;)
      code.replace(at, std::strlen(word), text);
  return code;
}

/// Four warps. `a` and `b` describe K-major tiles of `ones` with the 128-byte swizzle, at offsets
/// 1024 and 17408. `shape` is bf16 with N = 16, or 32 for a pair. `issuer` is thread 0 of block 0.
Snippet bare(const std::string &code, const char *target = "sm_100a", unsigned group = 1,
             const std::string &ones = "0x3f803f80") {
  return {.code = expand(R"(
  .reg .b32 t, mine, ones, shape; .reg .b64 a, b; .reg .pred issuer, yes, no;
  setp.eq.and.u32 issuer, block, 0, first; setp.eq.u32 yes, 0, 0; not.pred no, yes;
  mov.b32 ones, )" + ones + "; mov.b32 shape, " +
                             (group == 1 ? "0x08040490" : "0x10080490") + R"(;
  mad.lo.u32 r1, thread, 16, base; add.u32 r2, base, 32768;
  fill: st.shared.v4.b32 [r1+1024], {ones, ones, ones, ones};
  add.u32 r1, r1, 2048; setp.lt.u32 p0, r1, r2; @p0 bra fill;
  and.b32 r1, base, 0xfffff; shr.u32 r1, r1, 4; cvt.u64.u32 a, r1;
  add.u64 a, a, 0x4000404000010040; add.u64 b, a, 1024;
  @first mbarrier.init.shared.b64 [base], 1; @first mbarrier.init.shared.b64 [base+8], 1;
  fence.proxy.async; MEET )" +
                             code + " ",
                         group),
          .threads = 128,
          .blocks = group,
          .cluster = group,
          .target = target,
          .sharedBytes = 33792};
}

/// With 64 columns at `t`. `mine` is the warp's own quarter of them.
Snippet allocated(const std::string &code, const char *target = "sm_100a", unsigned group = 1,
                  const std::string &ones = "0x3f803f80") {
  return bare("ALLOC 64; FIND " + code + " LOADED STORED MEET FREE 64;", target, group, ones);
}

Snippet onRubin(const std::string &code) { return allocated(code, "sm_107a"); }
Snippet paired(const std::string &code) { return allocated(code, "sm_100a", 2); }

const std::string product = "MMA [t], a, b, shape, no; ", finish = " COMMIT AWAIT AFTER LOAD ";

void expectAll(const Snippet &snippet, float value) {
  EXPECT_EQ(faultOf(snippet), "") << run(snippet).report();
  EXPECT_THAT(run(snippet).words, Each(std::bit_cast<uint32_t>(value)));
}

void expectFault(const Snippet &snippet, const char *name, const char *text) {
  EXPECT_EQ(faultOf(snippet), name) << run(snippet).report();
  EXPECT_THAT(run(snippet).report(), HasSubstr(text));
}

TEST(EarlyLaunch, ALoadersWaitReachesTheReadersOfAProduct) {
  Snippet snippet = allocated(
      "setp.eq.u32 p1, thread, 32; @p1 mbarrier.arrive.expect_tx.shared.b64 _, [base+8], 256;"
      "@p1 griddepcontrol.wait; @p1 "
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes "
      "[base+256], [out], 256, [base+8];"
      "@!warp0 bra ISSUED; again: mbarrier.try_wait.parity.shared.b64 p3, [base+8], 0; @!p3 bra "
      "again; ISSUED: " +
      product + finish + "st.global.u32 [slot], r0;");
  snippet.overlapsPrevious = true;
  expectAll(snippet, 16);
}

TEST(TensorProduct, SumsScalesAndNegates) {
  expectAll(allocated(product + finish), 16);
  expectAll(allocated(product + "MMA [t], a, b, shape, yes;" + finish), 32);
  expectAll(allocated(product + "MMA [t], a, b, shape, yes, 2;" + finish), 20);
  expectAll(allocated("MMA [t], a, b, 0x08042490, no;" + finish), -16);
  expectAll(paired(product + "TELL_BOTH AWAIT AFTER LOAD"), 16);
}

TEST(TensorProduct, RoundsTowardZero) {
  // Floats near 2^28 are 32 apart. A tie would go to the even one, which is above.
  const std::string start = "mov.b32 r1, 0x4d800001; tcgen05.st.sync.aligned.32x32b.x8.b32 [mine], "
                            "{r1, r1, r1, r1, r1, r1, r1, r1}; STORED HAND_OVER ";
  expectAll(allocated(start + "MMA [t], a, b, 0x08020490, yes;" + finish), 0x1.000002p28F);
  expectAll(allocated(start + "MMA [t], a, b, 0x08022490, yes;" + finish), 0x1p28F);
}

TEST(TensorProduct, LeavesMaskedLanesAlone) {
  const Outcome outcome =
      run(allocated(product + "MMA [t], a, b, shape, {0, 2, 0, 0}, yes;" + finish));
  for (unsigned row = 0; row < 128; ++row)
    EXPECT_EQ(std::bit_cast<float>(outcome.words[row]), row == 33 ? 16 : 32) << row;
}

TEST(TensorProduct, CopiesScalesInBothBlocksOfAPair) {
  // Each byte is the e2m1 pair (-0, 1.5), and the ue4m3 scale 1.
  const std::string scales = "COPY.32x128b.warpx4 [t+32], b; ";
  expectAll(allocated(scales + "NVFP4 [t], a, b, 0x10080480, [t+32], [t+32], no; TELL_BOTH AWAIT "
                               "AFTER LOAD",
                      "sm_100a", 2, "0x38383838"),
            32 * 2.25);
}

TEST(TensorProduct, NeedsFourCopiesOfTheScales) {
  expectFault(allocated("mov.b32 ones, warp; STORE_A STORED HAND_OVER "
                        "NVFP4 [t], a, b, 0x08040480, [t+32], [t+32], no;"),
              "bad-operand", "same scales in each 32 lanes");
}

TEST(TensorCopy, SpreadsRowsOverTheLanes) {
  // Row r of a tile with no swizzle starts with the number r.
  auto rows = [](const std::string &shape) {
    return run(allocated("mad.lo.u32 r1, thread, 16, base; st.shared.b32 [r1+1024], thread; "
                         "fence.proxy.async; bar.sync 0; and.b64 a, a, 0x3fff; "
                         "or.b64 a, a, 0x400800800000; COPY." +
                         shape + " [t], a;" + finish))
        .words;
  };
  const auto whole = rows("128x128b"), wide = rows("128x256b"), fourfold = rows("32x128b.warpx4"),
             alternate = rows("64x128b.warpx2::02_13"), adjacent = rows("64x128b.warpx2::01_23");
  for (uint32_t lane = 0; lane < 128; ++lane) {
    EXPECT_EQ(whole[lane], lane);
    EXPECT_EQ(wide[lane], lane);
    EXPECT_EQ(fourfold[lane], lane % 32);
    EXPECT_EQ(alternate[lane], lane % 64);
    EXPECT_EQ(adjacent[lane], lane % 32 + (lane >= 64 ? 32 : 0));
  }
}

TEST(TensorAllocation, StartsAsNaNAtAColumnThatVaries) {
  EXPECT_THAT(run(allocated("LOAD")).words, Each(UINT32_MAX));
  Snippet snippet = allocated("mov.b32 r0, t;");
  const uint32_t column = run(snippet).words[0];
  snippet.options.seed = 1;
  EXPECT_NE(column, 0U);
  EXPECT_NE(run(snippet).words[0], column);
}

TEST(TensorAllocation, FollowsItsRules) {
  expectFault(bare("ALLOC 96;"), "bad-allocation", "not a power of two");
  expectFault(bare("ALLOC 64;"), "bad-allocation", "no `tcgen05.dealloc`");
  expectFault(bare("ALLOC 64; ALLOC 128;"), "bad-allocation", "more than the 64 before");
  expectFault(bare("ALLOC 512; ALLOC 32;"), "bad-allocation", "its own block holds");
  expectFault(bare("ALLOC 64; FIND FREE 32;"), "bad-allocation", "but 64 columns were allocated");
  expectFault(bare("ALLOC 64; FIND FREE 64; FREE 64;"), "bad-allocation", "no allocation starts");
  expectFault(bare("@warp0 tcgen05.relinquish_alloc_permit.GROUP.sync.aligned; ALLOC 32;"),
              "bad-allocation", "relinquish");
  expectFault(bare("ALLOC 64; @warp0 tcgen05.dealloc.cta_group::2.sync.aligned.b32 t, 64;"),
              "bad-ptx", "mixes cta_group");
  expectFault(bare("ALLOC 64;", "sm_100"), "bad-ptx", "sm_100a");
}

TEST(TensorAddresses, StayInTheAllocationAndTheWarpsLanes) {
  expectFault(allocated("add.u32 mine, mine, 64; LOAD"), "out-of-bounds", "live allocation");
  expectFault(allocated("mov.b32 mine, t; LOAD"), "out-of-bounds", "may touch only");
  expectFault(allocated("add.u32 mine, mine, lane; LOAD"), "bad-operand", "same operands");
  expectFault(allocated("MMA [t+2], a, b, shape, no;"), "misaligned", "multiple of 4 columns");
  expectFault(allocated("tcgen05.st.sync.aligned.32x32b.x1.unpack::16b.b32 [mine+1], {ones};"),
              "misaligned", "column");
  expectFault(bare("ALLOC 64; FIND FREE 64; bar.sync 0; LOAD"), "out-of-bounds", "live allocation");
}

TEST(TensorDescriptors, AreChecked) {
  auto refuses = [](const std::string &code, const char *text) {
    expectFault(allocated(code), "bad-operand", text);
  };
  refuses("and.b64 a, a, 0xffffbfffffffffff; " + product, "constant 1");
  refuses("or.b64 a, a, 0x2000000000000000; " + product, "swizzle 3");
  refuses("MMA [t], a, b, 0x10040490, no;", "M = 256");
  refuses("MMA [t], a, b, 0x08420490, no;", "N = 264");
  refuses("MMA [t], a, b, 0x08040480, no;", "gives D the type 0");
  refuses("MMA [t], a, b, 0x08040090, no;", "mixes f16 and bf16");
  refuses("MMA [t], [t+32], b, 0x08048490, no;", "M-major");
  refuses("NVFP4 [t], a, b, 0x08040680, [t+32], [t+32], no;", "gives A the type 5");
  refuses("NVFP4 [t], a, b, 0x080404a0, [t+32], [t+32], no;", "scale ID 2");
  expectFault(allocated("FP8 [t], a, b, 0x08040190, no;"), "unknown-instruction", "6-bit");
  expectFault(allocated("MMA.sp [t], a, b, shape, no;"), "unknown-instruction", ".sp");
}

TEST(TensorRaces, AResultNeedsACommitAndAWait) {
  expectFault(allocated(product + "HAND_OVER LOAD"), "tensor-race", "`tcgen05.commit`");
  expectFault(allocated(product + "COMMIT HAND_OVER LOAD"), "tensor-race", "`tcgen05.commit`");
  expectFault(allocated("COMMIT " + product + "AWAIT HAND_OVER LOAD"), "tensor-race",
              "MMA's write");
  expectFault(allocated(product + "setp.eq.u32 issuer, thread, 1; bar.sync 0;" + finish),
              "tensor-race", "by the same thread");
  expectFault(allocated(product), "tensor-race", "tcgen05.dealloc");
  expectFault(allocated("MMA [t], a, b, shape, yes;"), "unwritten-read", "never written");
}

TEST(TensorRaces, BothFencesAreNeeded) {
  Snippet unfenced = allocated(product + "COMMIT AWAIT LOAD");
  expectFault(unfenced, "missing-fence", "after_thread_sync");
  expectFault(allocated(product + "COMMIT AFTER AWAIT LOAD"), "missing-fence", "after_thread_sync");
  expectFault(allocated("LOAD LOADED bar.sync 0; AFTER " + product), "missing-fence",
              "before_thread_sync");
  expectFault(allocated("LOAD BEFORE LOADED bar.sync 0; AFTER " + product), "missing-fence",
              "before_thread_sync");
  unfenced.options.checkTensorFences = false;
  expectAll(unfenced, 16);
}

TEST(TensorRaces, LoadsAndStoresNeedTheirWaits) {
  const std::string fromTensor = "MMA [t], [t+32], b, shape, no; ";
  expectAll(allocated("LOAD LOADED HAND_OVER " + product + finish), 16);
  expectFault(allocated("LOAD HAND_OVER " + product), "tensor-race", "wait::ld");
  expectAll(allocated("STORE_A STORED HAND_OVER " + fromTensor + finish), 16);
  expectFault(allocated("STORE_A LOADED HAND_OVER " + fromTensor), "tensor-race", "wait::st");
  expectFault(allocated(fromTensor), "unwritten-read", "never written");
  EXPECT_THAT(run(allocated("STORE_A add.u32 mine, mine, 32; LOAD")).words, Each(0x3f803f80U));
}

TEST(TensorRaces, OnlySomePairsArePipelined) {
  const std::string copy = "COPY.128x256b [t+32], a; ", use = "MMA [t], [t+32], b, shape, no; ";
  expectAll(allocated(copy + use + copy + use + finish), 16);
  expectAll(allocated(copy + use + "MMA [t+32], a, b, shape, no;" + finish), 16);
  expectFault(allocated(copy + copy), "tensor-race", "earlier tcgen05.cp");
  expectFault(allocated("MMA [t+32], a, b, shape, no; " + use), "tensor-race", "MMA's read");
  expectFault(allocated(product + "MMA [t], a, b, 0x08080490, no;"), "tensor-race", "MMA's write");
  expectFault(allocated(product + "HAND_OVER setp.eq.u32 issuer, thread, 32; " + product),
              "tensor-race", "MMA's write");
}

const std::string writeA = " st.shared.b32 [own+1024], ones; ",
                  writeB = " st.shared.b32 [own+17408], ones; ";

TEST(TensorRaces, SharedOperandsAreBusyUntilTheCommit) {
  expectAll(allocated(product + finish + writeA + writeB), 16);
  expectFault(allocated(product + "bar.sync 0;" + writeA), "missing-wait", "read of A");
  expectFault(allocated(product + "COMMIT bar.sync 0;" + writeB), "missing-wait", "tcgen05.commit");
  expectFault(allocated("COPY.128x256b [t], a; bar.sync 0;" + writeA), "missing-wait",
              "tcgen05 read");
  expectFault(allocated(writeB + "bar.sync 0; " + product), "missing-fence", "fence.proxy.async");
}

TEST(TensorPairs, FollowTheirRules) {
  expectFault(paired("setp.eq.and.u32 issuer, block, 1, first; " + product), "bad-operand",
              "odd block");
  expectFault(paired(product + "COMMIT AWAIT"), "deadlock", "lacks 1 of 1 arrivals");
  expectFault(paired(product + "COMMIT MEET AFTER LOAD"), "tensor-race", "MMA's write");
  expectFault(bare("ALLOC 64; FIND FREE 64;", "sm_100a", 2), "bad-allocation",
              "still be allocating");
  expectFault(bare("shl.b32 r1, 32, block; ALLOC r1; MEET", "sm_100a", 2), "bad-allocation",
              "and its peer");
  expectFault(bare("TELL_BOTH MEET", "sm_100a", 2), "early-exit", "this commit");
  Snippet alone = paired("");
  alone.cluster = 1;
  expectFault(alone, "bad-launch", "clusters of pairs");
}

TEST(Rubin, CatchesTheAllocationsThatTheAssemblerAccepts) {
  const std::string free = "@warp0 tcgen05.dealloc.exclusive.GROUP.sync.aligned.b32 t, ";
  expectAll(bare("EXCLUSIVE 576; FIND add.u32 mine, mine, 560; MMA [t+560], a, b, shape, no;" +
                     finish + "LOADED MEET " + free + "576;",
                 "sm_107a"),
            16);
  expectFault(bare("EXCLUSIVE 608;", "sm_107a"), "bad-allocation", "from 32 to 576");
  expectFault(bare("EXCLUSIVE 576;"), "bad-allocation", "from 32 to 512");
  expectFault(bare("ALLOC 576;", "sm_107a"), "bad-allocation", "power of two");
  expectFault(bare("EXCLUSIVE 512; FIND FREE 512;", "sm_107a"), "bad-allocation", "512 exclusive");
  expectFault(bare("EXCLUSIVE 576; FIND " + free + "544;", "sm_107a"), "bad-allocation",
              "frees 544");
  expectFault(bare("EXCLUSIVE 64; ALLOC 32;", "sm_107a"), "bad-allocation", "mixes");
  expectFault(bare("EXCLUSIVE 64; EXCLUSIVE 32;", "sm_107a"), "bad-allocation", "own block holds");
}

TEST(Rubin, TakesTheWideStepOnlyWhereItExists) {
  const std::string wide = "FP8 [t], a, b, 0x28040010, no;";
  expectAll(allocated("FP8 [t], a, b, 0x08040010, no;" + finish, "sm_107a", 1, "0x38383838"), 32);
  expectAll(allocated(wide + finish, "sm_107a", 1, "0x38383838"), 64);
  expectFault(allocated(wide), "bad-operand", "sets bit 29");
  expectFault(onRubin("MMA [t], a, b, 0x28040490, no;"), "bad-operand", "sets bit 29");
  expectFault(onRubin("FP8 [t], a, b, 0x24040010, no;"), "bad-operand", "M = 64");
  expectFault(onRubin("FP8 [t], a, b, 0x28020010, no;"), "bad-operand", "N = 8");
  expectFault(onRubin("or.b64 a, a, 0x8000000000000000; " + wide), "bad-operand",
              "64 or 128 bytes");
  expectFault(onRubin("NVFP4 [t], a, b, 0x88040480, [t+32], [t+32], no;"), "unknown-instruction",
              "K = 96");
  expectFault(onRubin("@issuer tcgen05.mma.GROUP.kind::i8 [t], a, b, 0x080404a0, no;"), "bad-ptx",
              "only sm_100a");
}

TEST(Rubin, ReachesOversizedSharedMemory) {
  // B moves up by 256 KiB, where it holds twos.
  Snippet high = onRubin("mad.lo.u32 r1, thread, 16, base; mov.b32 r2, 0x40004000; "
                         "st.shared.v4.b32 [r1+279552], {r2, r2, r2, r2}; fence.proxy.async; "
                         "bar.sync 0; add.u64 b, b, 0x4000; " +
                         product + finish);
  high.sharedBytes = 327 << 10;
  expectFault(high, "bad-launch", "unless the launch allows oversized");
  high.oversized = true;
  expectAll(high, 32);
  high.sharedBytes += 16;
  expectFault(high, "bad-launch", "may have 334848");
  high.target = "sm_100a";
  expectFault(high, "bad-launch", "may have 232448");
  expectFault(allocated("add.u64 b, b, 0x4000; " + product), "bad-operand", "sets bit 14");
}

TEST(Rubin, ChecksTheCollectors) {
  const std::string fill = "MMA.collector::b::fill [t], a, b, shape, no; ",
                    last = "MMA.collector::b::lastuse [t], a, b, shape, yes; ";
  expectAll(onRubin(fill + "MMA.collector::b::use [t], a, b, shape, yes; " + last + finish), 48);
  expectFault(allocated(fill), "bad-ptx", "sm_107");
  expectFault(onRubin(product + last), "bad-operand", "holds nothing");
  expectFault(onRubin(fill + product + last), "bad-operand", "holds nothing");
  expectFault(onRubin(fill + last + last), "bad-operand", "holds nothing");
  expectFault(onRubin(fill + "add.u64 b, b, 2; " + last), "bad-operand", "another address");
  expectFault(onRubin(fill + "mov.b32 shape, 0x08040010; " + last), "bad-operand", "shape or type");
  expectFault(allocated("MMA.collector::a::use [t], a, b, shape, no;"), "bad-operand", "takes A");
}

TEST(Rubin, AnEarlyReleaseFreesOnlyA) {
  expectAll(onRubin(product + "RELEASE_A " + writeA + finish), 16);
  expectFault(onRubin(product + "RELEASE_A " + writeB), "missing-wait", "full `tcgen05.commit`");
  expectFault(onRubin(product + "RELEASE_A AFTER LOAD"), "tensor-race", "MMA's write");
  expectFault(onRubin("COPY.128x256b [t], a; RELEASE_A " + writeA), "missing-wait", "tcgen05 read");
  expectFault(onRubin("MMA.collector::a::fill [t], a, b, shape, no; RELEASE_A"),
              "unknown-instruction", "A collector");
  expectFault(allocated("RELEASE_A"), "bad-ptx", "sm_107");
}

TEST(Rubin, LoadsWithAnExtremum) {
  auto reduced = [](const std::string &how) {
    return "mov.b32 r1, 0f40000000; mov.b32 r2, 0fc0400000; "
           "tcgen05.st.sync.aligned.32x32b.x2.b32 [mine], {r1, r2}; "
           "tcgen05.ld.red.sync.aligned.32x32b.x2." +
           how + ".f32 {r3, r4}, r0, [mine];";
  };
  expectAll(onRubin(reduced("max")), 2);
  expectAll(onRubin(reduced("min")), -3);
  expectAll(onRubin(reduced("max.abs")), 3);
  expectFault(allocated(reduced("max")), "bad-ptx", "needs sm_");
}

uint32_t resultOf(const std::string &code) {
  const Outcome outcome =
      run({.code = ".reg .b8 byte; .reg .b16 half; " + code, .target = "sm_100a"});
  EXPECT_EQ(outcome.report(), "") << code;
  return outcome.fault ? 0 : outcome.words[0];
}

TEST(BlackwellArithmetic, ConvertsFourBitFloats) {
  auto narrow = [](const std::string &pair) {
    return resultOf("cvt.rn.satfinite.e2m1x2.f32 byte, " + pair + "; cvt.u32.u8 r0, byte;");
  };
  EXPECT_EQ(narrow("1.5, -0.5"), 0x39U);
  EXPECT_EQ(narrow("0.25, 0.75"), 0x02U);
  EXPECT_EQ(narrow("2.5, 5.0"), 0x46U);
  EXPECT_EQ(narrow("-100.0, 0f7fffffff"), 0xf7U);
  EXPECT_EQ(resultOf("cvt.u8.u32 byte, 0xf1; cvt.rn.f16x2.e2m1x2 r0, byte;"), 0xc6003800U);
}

TEST(BlackwellArithmetic, ConvertsExponents) {
  auto narrow = [](const std::string &how, const std::string &pair) {
    return resultOf("cvt." + how + ".ue8m0x2.f32 half, " + pair + "; cvt.u32.u16 r0, half;");
  };
  EXPECT_EQ(narrow("rp.satfinite", "1.0, 1.25"), 0x7f80U);
  EXPECT_EQ(narrow("rz", "1.75, 0.0"), 0x7f00U);
  EXPECT_EQ(narrow("rp.satfinite", "0f7f7fffff, 0f7fffffff"), 0xfeffU);
  EXPECT_EQ(narrow("rp", "0f7f7fffff, 0f00400001"), 0xff01U);
  EXPECT_EQ(resultOf("mov.b16 half, 0x8000; cvt.rn.bf16x2.ue8m0x2 r0, half;"), 0x40000040U);
}

TEST(BlackwellArithmetic, WorksOnPairsAndTriples) {
  auto value = [](const std::string &code) { return std::bit_cast<float>(resultOf(code)); };
  const std::string pairs =
      "mov.b64 d0, {0f40000000, 0f40400000}; mov.b64 d1, {0f40a00000, 0f40e00000}; ";
  for (const char *flush : {"", ".ftz"}) {
    auto both = [&](const std::string &op, const char *sources) {
      const std::string code = pairs + op + ".rn" + flush + ".f32x2 d2, " + sources;
      return std::pair{value(code + "; mov.b64 {r0, r1}, d2;"),
                       value(code + "; mov.b64 {r1, r0}, d2;")};
    };
    EXPECT_EQ(both("add", "d0, d1"), std::pair(7.0F, 10.0F));
    EXPECT_EQ(both("sub", "d0, d1"), std::pair(-3.0F, -4.0F));
    EXPECT_EQ(both("mul", "d0, d1"), std::pair(10.0F, 21.0F));
    EXPECT_EQ(both("fma", "d0, d1, d0"), std::pair(12.0F, 24.0F));
  }
  EXPECT_EQ(value("max.f32 r0, 1.0, -5.0, 2.0;"), 2);
  EXPECT_EQ(value("max.abs.f32 r0, 1.0, -5.0, 2.0;"), 5);
  EXPECT_EQ(value("min.f32 r0, 0f7fffffff, 4.0, 3.0;"), 3);
  EXPECT_EQ(value("mov.b16 half, 0x4040; fma.rn.f32.bf16 r0, half, half, 0.5;"), 9.5);
  EXPECT_EQ(faultOf({.code = "max.f32 r0, 1.0, -5.0, 2.0;"}), "bad-ptx");
}

} // namespace
} // namespace tkc::sim::test
