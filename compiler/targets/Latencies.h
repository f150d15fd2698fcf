// How long work takes to come back, in cycles. These are round estimates, used for every GPU, and
// only serve to rank schedules.
#pragma once

namespace tkc::latency {

/// From the end of an MMA's work until its result can be read.
constexpr double kMma = 100;
/// Of a load that misses L2.
constexpr double kLoad = 700;
/// Of a write to shared memory, the CTA's barrier, and the read after it.
constexpr double kBarrier = 120;
constexpr double kShuffle = 30;
/// For which one warp's instruction holds the special function unit.
constexpr double kSpecialFunction = 8;

} // namespace tkc::latency
