// Cluster launch control and preferred clusters, on the smallest programs that keep or break each
// rule.
#include "Harness.h"

#include <algorithm>

namespace tkc::sim::test {
namespace {

const std::string kStart = R"(
  .reg .b128 answer;
  mbarrier.init.shared.b64 [base], 1; fence.proxy.async; mov.u32 r1, 0; mov.u32 r2, block;)";
const std::string kAsk = R"(
  mbarrier.arrive.expect_tx.shared.b64 _, [base], 16;
  clusterlaunchcontrol.try_cancel.async.shared::cta.mbarrier::complete_tx::bytes.b128
      [base+16], [base];)";
const std::string kWait = R"(
  { again: mbarrier.try_wait.parity.shared.b64 p1, [base], r1; @!p1 bra again; } xor.b32 r1, r1, 1;)";
const std::string kRead = R"(
  ld.shared.v2.b64 {d0, d1}, [base+16]; mov.b128 answer, {d0, d1}; fence.proxy.async;
  clusterlaunchcontrol.query_cancel.is_canceled.pred.b128 p0, answer;)";
const std::string kIndex =
    " clusterlaunchcontrol.query_cancel.get_first_ctaid.v4.b32.b128 {r2, r3, r4, _}, answer;";

Snippet cancelling(const std::string &code, uint32_t blocks) {
  return {.code = kStart + code + " ret;",
          .threads = 1,
          .blocks = blocks,
          .options = {.smCount = 1},
          .target = "sm_100a"};
}

TEST(LaunchControl, EachItemRunsOnceAndFewBlocksStart) {
  // Each item adds 1 to its word, and 256 more if its own block runs it.
  Snippet snippet = cancelling(" mov.u32 r5, 257; next: mad.wide.u32 d2, r2, 4, out;"
                               " red.global.add.u32 [d2], r5; mov.u32 r5, 1;" +
                                   kAsk + kWait + kRead + " @p0" + kIndex + " @p0 bra next;",
                               40);
  for (; snippet.options.seed < 6; ++snippet.options.seed) {
    const Outcome outcome = run(snippet);
    ASSERT_EQ(outcome.report(), "");
    EXPECT_THAT(outcome.words, ::testing::Each(::testing::AnyOf(1, 257)));
    EXPECT_LT(std::ranges::count(outcome.words, 257), 20);
  }
}

TEST(PreferredClusters, EachGroupOfBlocksRunsOnceAtOneOfTheTwoSizes) {
  // Each block adds its cluster's size, and 256 times its rank.
  Snippet snippet{.code = " mov.u32 r1, %cluster_nctarank; mov.u32 r2, %cluster_ctarank;"
                          " mad.lo.u32 r1, r2, 256, r1; red.global.add.u32 [slot], r1; ret;",
                  .threads = 1,
                  .blocks = 64,
                  .cluster = 2,
                  .options = {.smCount = 10},
                  .target = "sm_100a",
                  .preferredCluster = Dim3{8}};
  for (; snippet.options.seed < 4; ++snippet.options.seed) {
    const Outcome outcome = run(snippet);
    ASSERT_EQ(outcome.report(), "");
    EXPECT_THAT(outcome.words, ::testing::IsSupersetOf({2, 8}));
    for (uint32_t block = 0; block < snippet.blocks; ++block) {
      const uint32_t size = outcome.words[block - block % 8];
      ASSERT_THAT(size, ::testing::AnyOf(2, 8));
      EXPECT_EQ(outcome.words[block], size + block % size * 256);
    }
  }
  snippet.blocks = 12;
  EXPECT_EQ(run(snippet).faultName(), "bad-launch");
}

TEST(LaunchControl, WhatIsUndefinedIsAFault) {
  const std::string fails = kAsk + kWait + kRead;
  EXPECT_EQ(faultOf(cancelling(fails, 1)), "");
  EXPECT_EQ(faultOf(cancelling(fails + kIndex, 1)), "bad-operand");
  EXPECT_EQ(faultOf(cancelling(fails + fails, 1)), "bad-operand");
  EXPECT_EQ(faultOf(cancelling(kAsk + kRead + kWait, 1)), "missing-wait");
}

} // namespace
} // namespace tkc::sim::test
