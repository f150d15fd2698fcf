// The limits on what a program computes. syntax/Limits.h has those on its text.
#pragma once

#include "syntax/Limits.h"

#include <cstdint>

namespace tkc::check {

using syntax::kMaxErrors;
using syntax::kMaxNesting;

constexpr int kMaxTileRank = 4;
constexpr int kMaxTensorRank = 8;
constexpr int64_t kMaxTileElements = int64_t{1} << 20;
/// A whole tile beyond the last element still has i32 indices.
constexpr int64_t kMaxTensorExtent = (int64_t{1} << 31) - kMaxTileElements;
/// On run-time values, after unrolling and inlining.
constexpr int64_t kMaxOperations = 1'000'000;
/// Of the IR, in ops. One operation may need many, for conversions and for the arithmetic of views.
/// This many take about 1.3 GB.
constexpr int64_t kMaxSize = 3'100'000;
/// How long a text or a name must be to weigh as much as an op.
constexpr size_t kBytesPerOp = 256;
/// Of any kind, so that endless work on constants is refused too.
constexpr int64_t kMaxSteps = 16 * kMaxOperations;
/// What an unrolled iteration or an inlined call costs, beside its expressions.
constexpr int64_t kStepsPerExpansion = 4;
/// Of expressions, blocks and calls together, which is what takes the checker's stack.
constexpr size_t kMaxDepth = 32 * kMaxNesting;
constexpr int64_t kMaxTuneChoices = 4096;

} // namespace tkc::check
