// Finds loops whose sums are kept relative to a running maximum, as in an online softmax.
//
//   for n { new = max(m, rowmax(s))
//           total = total * exp(m - new) + rowsum(exp(s - new))
//           m = new }
//   lse = m + log(total)
//
// Each value gets a degree in `exp(-m)`: `total` has 1, and `lse` has 0. If only degree 0 is ever
// stored or tested, then no result depends on `m`, which may be any value that is large enough.
#pragma once

#include "analysis/GridContext.h"

namespace tkc::passes {

struct RescaledSums {
  /// The running maximum. It has an entry for each loop, since one may go on where another stopped.
  llvm::SmallVector<Carried, 1> references;
  /// Of the first loop, and of the last. Each is proportional to `exp(-rate * reference)`.
  std::vector<Carried> firstSums, sums;
  /// The rate is this times the product of `scales`, which are the same in every iteration.
  double rate = 1;
  Values scales;
  /// The factors, such as `exp(m - new)`, that are 1 if the reference stays as it is.
  Values fades;
  /// The casts of values that grow if the reference is smaller, in the loops and after them.
  Values casts;
  /// Among `sums`, one of exponentials that has the reference's shape, if there is one.
  std::optional<size_t> total;
  /// The comparisons of a sum with 0 after the loops, which ask whether it had any term.
  Values emptinessTests;
};

/// The block that updates what `loop` carries: its body, or the one branch that does any work.
Block &updateOf(Op &loop);
/// What that block gives `carried`.
Value *updatedValue(Carried carried);

/// None unless `loop` is the first of such loops. With `ignoresHuge`, results may depend on whether
/// the reference is past 2^27, where a lag is as small as a rounding.
std::optional<RescaledSums> findRescaledSums(Op &loop, bool ignoresHuge = false);

} // namespace tkc::passes
