// The range of each number that passes count with, so that none overflows or divides by zero.
#include "ir/Spelling.h"
#include "ir/verify/Checks.h"

#include "llvm/ADT/STLExtras.h"

#include <fmt/format.h>

namespace tkc::ir {
namespace {

struct Range {
  int64_t least, most;
};

/// Far above what any target can honour.
constexpr int64_t kMaxCount = 1 << 20;

std::optional<Range> rangeOf(Attr attr) {
  using enum Attr;
  constexpr int64_t kMaxCluster = 8, kMaxVector = 128, kMaxTilingField = 1 << 16;
  switch (attr) {
  case Cluster:
  case Multicast:
  case RankStep:
  case Spread: return Range{1, kMaxCluster};
  case StepBytes:
  case Vector: return Range{1, kMaxVector};
  case Tiling: return Range{1, kMaxTilingField};
  case Arrivals:
  case Batch:
  case Ctas:
  case MaxStages:
  case Stages:
  case Threads: return Range{1, kMaxCount};
  case Columns:
  case Number:
  case Pending:
  case Registers:
  case Warps: return Range{0, kMaxCount};
  case Box:
  case Bytes:
  case SharedBytes:
  case Site: return Range{0, INT32_MAX};
  case HalfAxis: return Range{0, 1};
  default: return std::nullopt;
  }
}

bool contains(Range range, llvm::ArrayRef<int64_t> values) {
  return llvm::all_of(values, [&](int64_t n) { return range.least <= n && n <= range.most; });
}

bool hasValidValues(const Hint &hint, const Op &op) {
  constexpr Range kCount{1, kMaxCount}, kCounts = kCount, kFlag{0, 1}, kFlags = kFlag,
                                        kIndex{0, kMaxCount};
  constexpr Range kRanges[] = {
#define TK_HINT(Name, spelling, place, value) k##value,
#include "ir/Hints.def"
#undef TK_HINT
  };
  size_t needed = hint.kind == HintKind::Split ? 2 : 1;
  if (op.is(OpKind::Grid) && (hint.kind == HintKind::Cluster || hint.kind == HintKind::Descending))
    needed = collect(op.body(), OpKind::Parallel).size();
  return hint.values.size() >= needed &&
         contains(kRanges[static_cast<size_t>(hint.kind)], hint.values);
}

} // namespace

std::string numberOutOfRange(const Op &op) {
  for (const auto &[attr, value] : op.attrs) {
    const std::optional<Range> range = rangeOf(attr);
    if (range && !contains(*range, std::holds_alternative<Ints>(value)
                                       ? op.integers(attr)
                                       : llvm::ArrayRef(std::get<int64_t>(value))))
      return fmt::format("needs {{{}}} to be from {} to {}", info(attr).spelling, range->least,
                         range->most);
  }
  for (const Hint &hint : op.hints)
    if (!hasValidValues(hint, op))
      return fmt::format("has too few values for `{}`, or one out of range", spelling(hint.kind));
  return "";
}

} // namespace tkc::ir
