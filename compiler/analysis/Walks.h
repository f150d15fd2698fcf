// The evenly spaced places that an access takes along each axis of its tensor, whether the program
// wrote a span, a span with a step, or a tile of such indices.
#pragma once

#include "analysis/Affine.h"

namespace tkc::passes {

/// The places `start + step * i`, for each `i` below `length` along the tile's `dim`.
struct Walk {
  Affine start;
  int dim = -1;
  int64_t step = 1, length = 1;

  /// From the first place to the last, both included.
  int64_t reach() const { return step * (length - 1) + 1; }
};
using Walks = llvm::SmallVector<Walk, 4>;

/// None if the axis gathers in some other way. A window is not looked at.
std::optional<Walk> walkOf(const Op &access, size_t axis);

/// One for each axis, if no two elements of the tile then share a place.
std::optional<Walks> walksOf(const Op &access);

/// Turns each gather of `place`, which is that of `access` and has walks, into a span from its
/// first index. Gives the step along each axis.
Ints turnGathersIntoSpans(Builder &builder, const Op &access, Access &place);

/// How much further along `axis` the span of `b` starts than that of `a`, if that is a constant and
/// their places are otherwise the same.
std::optional<int64_t> shiftAlong(const Op &a, const Op &b, size_t axis);

/// Whether they have the same tensor, shape and mask, and the same index on every other axis.
bool differOnlyAlong(const Op &a, const Op &b, int axis);

/// Whether each iteration of the loop round the access takes again some of what the last one took.
bool slides(const Op &access);

} // namespace tkc::passes
