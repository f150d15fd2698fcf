#include "Harness.h"

namespace tkc::sim::test {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

uint32_t valueOf(const std::string &code) {
  const Outcome outcome = run({code, 1});
  EXPECT_EQ(outcome.report(), "");
  return outcome.fault ? 0 : outcome.words[0];
}

TEST(Instructions, GiveTheValuesThatThePtxManualDefines) {
  const std::pair<const char *, uint32_t> cases[] = {
      {"mul.hi.s32 r0, -2, 0x40000000;", 0xffffffff},
      {"div.s32 r0, 0x80000000, -1;", 0x80000000},
      {"rem.s32 r0, -7, 3;", 0xffffffff},
      {"shr.s32 r0, -8, 40;", 0xffffffff},
      {"shl.b32 r0, 1, 32;", 0},
      {"shf.r.wrap.b32 r0, 0x11223344, 0x55667788, 40;", 0x88112233},
      {"bfe.s32 r0, 0x0000f000, 12, 4;", 0xffffffff},
      {"bfi.b32 r0, 0xab, 0x11111111, 28, 8;", 0xb1111111},
      {"prmt.b32 r0, 0x03028100, 0x07060504, 0x7925;", 0x07ff0205},
      {"lop3.b32 r0, 0xf0, 0xcc, 0xaa, 0x6c;", 0x6c},
      {"add.cc.u32 r1, -1, 1; addc.u32 r0, 5, 0;", 6},
      {"max.f32 r0, 0f7FC00000, 0f80000000;", 0x80000000},
      {"max.NaN.f32 r0, 0f7FC00000, 1.0;", 0x7fffffff},
      {"min.f32 r0, 0f00000000, 0f80000000;", 0x80000000},
      {"add.rp.f32 r0, 1.0, 0f00000001;", 0x3f800001},
      {"add.rm.f32 r0, 1.0, -1.0;", 0x80000000},
      {"fma.rn.f32 r0, 0f3F800001, 0f3F800001, 0fBF800002;", 0x28800000},
      {"ex2.approx.ftz.f32 r0, -130.0;", 0},
      {"fma.rn.relu.f16x2 r0, 0xbc003c00, 0x40004000, 0;", 0x00004000},
      {"cvt.rn.bf16x2.f32 r0, 1.0, 0f40008000;", 0x3f804000},
      {"cvt.rn.satfinite.f16x2.f32 r0, 0f7F800000, -70000.0;", 0x7bfffbff},
      {"cvt.rn.satfinite.e4m3x2.f32 r1, 1000.0, 0f7FC00000; cvt.u32.u16 r0, r1;", 0x7e7f},
      {"cvt.rn.f16x2.e5m2x2 r0, 0x3c7c;", 0x3c007c00},
      {"cvt.rna.tf32.f32 r0, 0f3F801000;", 0x3f802000},
      {"cvt.rni.s32.f32 r0, 2.5;", 2},
      {"cvt.rzi.s8.f32 r0, -300.0;", 0xffffff80},
      {"cvt.rzi.u32.f32 r0, 0f7FC00000;", 0},
      {"cvt.rz.f32.u64 r0, 0xffffffffffffffff;", 0x5f7fffff},
      {"cvt.sat.u8.s32 r0, -5;", 0},
      {"setp.neu.f32 p0, 0f7FC00000, 1.0; selp.u32 r0, 3, 4, p0;", 3},
      {"setp.ne.f32 p0, 0f7FC00000, 1.0; selp.u32 r0, 3, 4, p0;", 4},
      {"st.global.u8 [out], 0x80; ld.global.s8 r0, [out];", 0xffffff80},
      {"st.global.u32 [out], 3; atom.global.inc.u32 r1, [out], 3; ld.global.u32 r0, [out];", 0},
  };
  for (const auto &[code, expected] : cases) EXPECT_EQ(valueOf(code), expected) << code;
}

TEST(Instructions, FuseAProductWithASumByTheSeed) {
  // r1 squared is 1 + 2^-22 + 2^-46, which rounds to r2. Only a fused sum sees the last term.
  constexpr uint32_t plus = 0x28800000, minus = 0xa8800000;
  const std::pair<const char *, std::array<uint32_t, 3>> cases[] = {
      {"mul.f32 r3, r1, r1; sub.f32 r0, r3, r2;", {0, plus, plus}},
      {"mul.f32 r3, r1, r1; sub.f32 r0, r2, r3;", {0, minus, minus}},
      {"mul.f32 r3, r1, r1; sub.f32 r0, r3, r3;", {0, plus, minus}},
      {"mul.f32 r1, r1, r1; neg.f32 r1, r1; mov.b32 r3, r1; add.f32 r0, r2, r3;",
       {0, minus, minus}},
      {"mul.f32 r3, r1, r1; bra NEXT; NEXT: sub.f32 r0, r3, r2;", {0, plus, plus}},
      {"mul.rn.f32 r3, r1, r1; sub.f32 r0, r3, r2;", {}},
      {"mul.f32 r3, r1, r1; sub.rn.f32 r0, r3, r2;", {}},
      {"mul.f32 r3, r1, r1; max.f32 r3, r3, r1; sub.f32 r0, r3, r2;", {}},
      {"mov.b32 r3, r2; @!first mul.f32 r3, r1, r1; sub.f32 r0, r3, r2;", {}},
      {"mov.b32 r3, r2; @first bra JOIN; mul.f32 r3, r1, r1; JOIN: sub.f32 r0, r3, r2;", {}},
  };
  for (const auto &[code, expected] : cases) {
    Snippet snippet{std::string("mov.f32 r1, 0f3F800001; mov.f32 r2, 0f3F800002;") + code, 1};
    for (const uint64_t seed : {0, 1, 2}) {
      snippet.options.seed = seed;
      EXPECT_THAT(run(snippet).words, ElementsAre(expected[seed])) << code << " seed " << seed;
    }
  }
}

TEST(Instructions, FusePairsOfFloatsToo) {
  Snippet snippet{.code = "mov.b64 d0, 0x3F8000013F800000; mov.b64 d1, 0x3F8000023F800000;"
                          "mul.f32x2 d2, d0, d0; sub.f32x2 d2, d2, d1; mov.b64 {r1, r0}, d2;",
                  .threads = 1,
                  .target = "sm_100a"};
  EXPECT_THAT(run(snippet).words, ElementsAre(0));
  snippet.options.seed = 1;
  EXPECT_THAT(run(snippet).words, ElementsAre(0x28800000));
}

TEST(Divergence, LanesMeetAgainAfterABlockAtTheEndOfTheText) {
  const Outcome outcome = run({"@first bra COLD; JOIN: activemask.b32 r0; bra END;"
                               "COLD: add.u32 r1, r1, 1; bra JOIN; END:",
                               32});
  EXPECT_THAT(outcome.words, Each(0xffffffff));
}

TEST(Divergence, LanesMeetAgainAfterALoopThatFollowsItsExit) {
  const Outcome outcome = run({"mov.u32 r1, 0; bra LOOP; AFTER: activemask.b32 r0; bra END;"
                               "LOOP: add.u32 r1, r1, 1; setp.gt.u32 p0, r1, lane; @p0 bra AFTER;"
                               "bra LOOP; END:",
                               32});
  EXPECT_THAT(outcome.words, Each(0xffffffff));
}

TEST(Divergence, LanesMayMeetAtDifferentWarpBarriers) {
  const Outcome outcome = run({"@first bra WRITE; bar.warp.sync -1; bra READ;"
                               "WRITE: st.shared.u32 [base], 9; bar.warp.sync -1;"
                               "READ: ld.shared.u32 r0, [base];",
                               32});
  EXPECT_EQ(outcome.report(), "");
  EXPECT_THAT(outcome.words, Each(9));
}

TEST(Divergence, ATableSendsEachLaneItsOwnWay) {
  const Outcome outcome =
      run({"table: .branchtargets A, B, C; brx.idx lane, table;"
           "A: add.u32 r0, r0, 1; B: add.u32 r0, r0, 10; C: add.u32 r0, r0, 100;",
           3});
  EXPECT_THAT(outcome.words, ElementsAre(111, 110, 100));
}

TEST(Collectives, WorkWithinSegmentsAndPartialWarps) {
  EXPECT_THAT(run({"shfl.sync.down.b32 r0, lane, 1, 0x1c1f, -1;", 8}).words,
              ElementsAre(1, 2, 3, 3, 5, 6, 7, 7));
  EXPECT_THAT(run({"redux.sync.add.u32 r0, lane, -1;", 5}).words, Each(10));
  EXPECT_THAT(run({"bar.red.popc.u32 r0, 0, !warp0;", 40}).words, Each(8));
}

TEST(Barriers, ExitedWarpsAreNotWaitedFor) {
  EXPECT_EQ(faultOf({"@!warp0 exit; bar.sync 0;"}), "");
}

TEST(Timing, TheSeedDecidesWhenACopyLands) {
  auto peek = [](uint64_t seed) {
    return run({.code = "st.global.u32 [out], 5; st.shared.u32 [base], 4;"
                        "cp.async.ca.shared.global [base], [out], 4; ld.shared.u32 r0, [base];",
                .threads = 1,
                .options = {.seed = seed, .checkRaces = false}})
        .words[0];
  };
  EXPECT_EQ(peek(0), 4U);
  EXPECT_EQ(peek(1), 5U);
}

TEST(Grid, BlocksBeyondTheCardWaitTheirTurn) {
  const Outcome outcome =
      run({.code = "mov.u32 r0, %smid;", .threads = 1, .blocks = 5000, .options = {.smCount = 3}});
  EXPECT_THAT(outcome.words, Each(testing::Lt(3U)));
  EXPECT_THAT(outcome.words, testing::Contains(2));
}

TEST(Grid, ALongRunShowsProgressAndCanBeLimited) {
  Snippet endless{"LOOP: st.shared.u32 [own], 0; bra LOOP;"};
  int reports = 0;
  endless.options.onProgress = [&](const Progress &progress) { reports += progress.blocks == 1; };
  for (endless.options.instructionLimit = 1 << 18; reports == 0;
       endless.options.instructionLimit *= 4)
    ASSERT_EQ(run(endless).faultName(), "instruction-limit");
}

TEST(Launch, IsRefusedWithTheReason) {
  EXPECT_THAT(run({.threads = 128, .directives = ".maxntid 64"}).report(),
              HasSubstr("it allows 64 threads in a block, not 128"));
  EXPECT_THAT(run({.blocks = 3, .directives = ".reqnctapercluster 2"}).report(),
              HasSubstr("the grid (3, 1, 1) is not a multiple of the cluster (2, 1, 1)"));
  auto module = Module::parse(moduleOf({}));
  Device device;
  EXPECT_THAT(device.launch(*module, {.symbol = "other"})->message, HasSubstr("no kernel `other`"));
  EXPECT_THAT(device.launch(*module, {.symbol = "snippet", .parameters = {bytesOf(1)}})->message,
              HasSubstr("parameter 0 has 8 bytes, but 4 were given"));
  EXPECT_THAT(device.launch(*module, {.symbol = "snippet", .dynamicSharedBytes = 232449})->message,
              HasSubstr("a block may have 232448"));
}

TEST(Memory, AFreedBufferIsNamed) {
  Device device;
  const Address buffer = device.allocate(16, "x");
  EXPECT_FALSE(device.free(buffer));
  EXPECT_THAT(device.fill(buffer, 0, 4)->message, HasSubstr("offset 0 of `x`, which was freed"));
  EXPECT_EQ(device.free(buffer)->name, "bad-free");
}

TEST(Ptx, AnUnknownInstructionOrModifierIsNamed) {
  EXPECT_THAT(run({"istypep.texref;"}).report(),
              HasSubstr("does not know the instruction `istypep.texref`"));
  EXPECT_EQ(run({"add.novel.u32 r0, 1, 2;"}).faultName(), "unknown-instruction");
}

TEST(Ptx, MistakesAreRefused) {
  for (const char *code :
       {"add.u32 r0, 1;", "add.u32 r0, 1, 2, 3;", "add.u64 r0, 1, 2;", "mov.u32 r8, 1;",
        "bra NOWHERE;", "ld.global.u32 r0, out;", "mov.u32 r0 1;"})
    EXPECT_EQ(run({code}).faultName(), "bad-ptx") << code;
}

TEST(Ptx, NoTruncationCrashes) {
  const std::string text = moduleOf({"{ .reg .b32 x; ld.shared.v2.u32 {r0, x}, [base+8]; }"});
  for (size_t length = 0; length < text.rfind('}'); ++length) {
    auto module = Module::parse(text.substr(0, length));
    EXPECT_TRUE(!module || module->kernels().empty()) << length;
  }
}

TEST(TensorMaps, FollowTheDriversRules) {
  auto refusal = [](auto change) {
    TensorMapSpec spec{.type = TensorMapSpec::Type::BF16,
                       .rank = 2,
                       .base = 4096,
                       .extents = {100, 7},
                       .strideBytes = {208},
                       .box = {64, 256},
                       .swizzle = TensorMapSpec::Swizzle::Bytes128};
    change(spec);
    auto map = encodeTensorMap(spec);
    return map ? "" : map.fault().message;
  };
  EXPECT_EQ(refusal([](auto &) {}), "");
  EXPECT_THAT(refusal([](auto &spec) { spec.rank = 6; }), HasSubstr("rank is 6"));
  EXPECT_THAT(refusal([](auto &spec) { spec.base += 8; }), HasSubstr("base"));
  EXPECT_THAT(refusal([](auto &spec) { spec.extents[1] = 0; }), HasSubstr("axis 1 has 0 elements"));
  EXPECT_THAT(refusal([](auto &spec) { spec.strideBytes[0] = 200; }), HasSubstr("stride of 200"));
  EXPECT_THAT(refusal([](auto &spec) { spec.box[1] = 257; }), HasSubstr("257 elements"));
  EXPECT_THAT(refusal([](auto &spec) { spec.box[0] = 4; }), HasSubstr("has 8 bytes"));
  EXPECT_THAT(refusal([](auto &spec) { spec.box[0] = 72; }), HasSubstr("more than the swizzle's"));
}

} // namespace
} // namespace tkc::sim::test
