#include "layout/Layout.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringRef.h"

#include <fmt/format.h>

namespace tkc {
namespace {

constexpr std::string_view kLetters = "crba";

Digits canonical(const Digits &digits) {
  Digits merged;
  for (const Digit &digit : digits) {
    if (digit.size == 1) continue;
    if (!merged.empty() && merged.back().dim == digit.dim &&
        merged.back().size * merged.back().stride == digit.stride)
      merged.back().size *= digit.size;
    else
      merged.push_back(digit);
  }
  return merged;
}

std::string printDigits(const Digits &digits, int rank) {
  std::string text;
  for (const Digit &digit : digits) {
    if (!text.empty()) text += ' ';
    text += digit.isCopies()
                ? fmt::format("{}*", digit.size)
                : fmt::format("{}{}{}", digit.size, kLetters[rank - 1 - digit.dim], digit.stride);
  }
  return text;
}

std::optional<Digits> parseDigits(llvm::StringRef &text, llvm::StringRef axis, int rank) {
  constexpr int64_t kMaxCount = 1 << 24;
  text = text.ltrim();
  if (!text.consume_front(axis) || !text.consume_front("[")) return std::nullopt;
  Digits digits;
  while (!(text = text.ltrim()).consume_front("]")) {
    Digit digit;
    if (text.consumeInteger(10, digit.size) || text.empty()) return std::nullopt;
    if (digit.size < 1 || digit.size > kMaxCount / count(digits)) return std::nullopt;
    if (!text.consume_front("*")) {
      const size_t fromLast = kLetters.find(text.front());
      text = text.drop_front();
      if (fromLast >= static_cast<size_t>(rank) || text.consumeInteger(10, digit.stride) ||
          digit.stride < 1 || digit.stride > kMaxCount)
        return std::nullopt;
      digit.dim = rank - 1 - static_cast<int>(fromLast);
    }
    digits.push_back(digit);
  }
  return digits;
}

} // namespace

int64_t count(llvm::ArrayRef<Digit> digits) {
  int64_t total = 1;
  for (const Digit &digit : digits) total *= digit.size;
  return total;
}

Ints evaluate(llvm::ArrayRef<Digit> digits, int64_t index, int rank) {
  Ints coordinate(rank, 0);
  for (const Digit &digit : digits) {
    if (!digit.isCopies()) coordinate[digit.dim] += index % digit.size * digit.stride;
    index /= digit.size;
  }
  return coordinate;
}

Layout::Layout(int rank, const Digits &reg, const Digits &lane, const Digits &warp)
    : rank_(rank), reg_(canonical(reg)), lane_(canonical(lane)), warp_(canonical(warp)) {}

int64_t Layout::covered(int dim) const {
  int64_t extent = 1;
  for (const Digit &digit : llvm::concat<const Digit>(reg_, lane_, warp_))
    if (digit.dim == dim) extent *= digit.size;
  return extent;
}

Ints Layout::coordinate(int64_t reg, int64_t lane, int64_t warp) const {
  Ints sum = evaluate(reg_, reg, rank_);
  const Ints fromLane = evaluate(lane_, lane, rank_), fromWarp = evaluate(warp_, warp, rank_);
  for (int dim = 0; dim < rank_; ++dim) sum[dim] += fromLane[dim] + fromWarp[dim];
  return sum;
}

bool Layout::valid() const {
  if (count(lane_) != kLanes || llvm::any_of(reg_, [](Digit digit) { return digit.isCopies(); }))
    return false;
  Digits all = llvm::to_vector<4>(llvm::concat<const Digit>(reg_, lane_, warp_));
  llvm::sort(all, [](Digit a, Digit b) { return a.stride < b.stride; });
  Ints reached(rank_, 1);
  for (const Digit &digit : all) {
    if (digit.isCopies()) continue;
    if (digit.dim >= rank_ || digit.stride != reached[digit.dim]) return false;
    reached[digit.dim] *= digit.size;
  }
  return true;
}

std::string Layout::str() const {
  return fmt::format("reg[{}] lane[{}] warp[{}]", printDigits(reg_, rank_),
                     printDigits(lane_, rank_), printDigits(warp_, rank_));
}

std::optional<Layout> Layout::parse(std::string_view text, int rank) {
  if (rank > static_cast<int>(kLetters.size())) return std::nullopt;
  llvm::StringRef rest = text;
  const std::optional<Digits> reg = parseDigits(rest, "reg", rank);
  const std::optional<Digits> lane = parseDigits(rest, "lane", rank);
  const std::optional<Digits> warp = parseDigits(rest, "warp", rank);
  if (!reg || !lane || !warp || !rest.trim().empty()) return std::nullopt;
  Layout layout(rank, *reg, *lane, *warp);
  return layout.valid() ? std::optional(layout) : std::nullopt;
}

} // namespace tkc
