#include "schedule/Price.h"
#include "targets/Latencies.h"

#include <gtest/gtest.h>

namespace tkc::passes {
namespace {

// FlashAttention-4 reports 71% of a B200's tensor peak for its whole forward pass, so its main loop
// is at least that fast. These are the counts of one iteration, from docs/blackwell.md, for 256
// queries and 128 keys at D = 128.
TEST(Price, GivesFlashAttention4ItsReportedSpeed) {
  constexpr double kInstructions = 517, kExponentials = 113, kWarpsOnScheduler = 2;
  constexpr double kProducts = 2048, kSharedMemory = 1536, kL2 = 1365;
  // A group reads 128 scores, finds their maximum, and writes three quarters of its weights. Its
  // two products follow.
  constexpr double kChain = (128 + latency::kShuffle) + 82 +
                            0.75 * kExponentials * latency::kSpecialFunction +
                            (48 + latency::kShuffle) + kProducts / 2 + 2 * latency::kMma;
  const Price::Unit units[] = {
      {"tensor cores", kProducts},
      {"issue", kInstructions * kWarpsOnScheduler},
      {"special functions", kExponentials * kWarpsOnScheduler * latency::kSpecialFunction},
      {"shared memory", kSharedMemory},
      {"L2", kL2},
      {"dependent work", kChain}};
  const double share = kProducts / softMaximum(units, /*inTensorMemory=*/true);
  EXPECT_GE(share, 0.71);
  EXPECT_LE(share, 0.74);
  // The rule for the other targets would make the loop slower than the kernel that holds it.
  EXPECT_LT(kProducts / softMaximum(units, /*inTensorMemory=*/false), 0.71);
}

} // namespace
} // namespace tkc::passes
