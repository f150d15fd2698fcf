#include "syntax/Suggest.h"

#include "llvm/ADT/StringRef.h"

#include <fmt/format.h>

#include <algorithm>

namespace tkc::syntax {
namespace {

constexpr size_t kLongestWord = 64;

/// Whether swapping two neighbouring letters turns `a` into `b`.
bool differBySwap(llvm::StringRef a, llvm::StringRef b) {
  if (a.size() != b.size()) return false;
  const size_t at = std::ranges::mismatch(a, b).in1 - a.begin();
  return at + 1 < a.size() && a[at] == b[at + 1] && a[at + 1] == b[at] &&
         a.drop_front(at + 2) == b.drop_front(at + 2);
}

} // namespace

std::string didYouMean(std::string_view word, llvm::ArrayRef<std::string_view> candidates) {
  if (word.size() > kLongestWord) return {};
  // A word of one or two letters is one edit away from too much.
  const auto allowed = static_cast<unsigned>(word.size() / 3);
  std::string_view best;
  unsigned bestDistance = allowed + 1;
  for (const std::string_view candidate : candidates) {
    if (candidate == word || candidate.size() > kLongestWord) continue;
    const unsigned distance =
        differBySwap(word, candidate)
            ? std::min(allowed, 1U)
            : llvm::StringRef(word).edit_distance_insensitive(candidate, true, allowed + 1);
    if (distance >= bestDistance) continue;
    best = candidate;
    bestDistance = distance;
  }
  return best.empty() ? std::string() : fmt::format("did you mean `{}`?", best);
}

} // namespace tkc::syntax
