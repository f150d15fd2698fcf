// The order in which items are taken, so that those at work together share what is in L2.
//
// Let v be one grid variable, and u all those before it, taken as one. Items are numbered down the
// columns of bands of `height` values of u:
//
//   u   v ->            With a height of 1 this is the order of the source. Two operands that
//   0   0 2 4           are each shared one way want a near-square. Items of uneven length want
//   1   1 3 5           the longest first, over as many values of u as L2 holds the data of.
//   2   6 8 ...
#pragma once

#include "analysis/Origins.h"

#include "llvm/ADT/MapVector.h"

namespace tkc::passes {

/// What the loops of an item read from, or add to, one tensor.
struct Stream {
  Origins::Set variables = 0;
  int64_t iterationBytes = 0;
  Ints axes; ///< Those that its tiles walk.
};
using Streams = llvm::MapVector<Value *, Stream>;

Streams findStreams(const GridContext &grid);

/// At least 1, or null if there are no bands. `setup` is where the counts of items are known.
Value *bandHeight(const GridContext &grid, Builder &setup);

} // namespace tkc::passes
