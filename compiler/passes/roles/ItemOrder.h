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

#include "passes/GridContext.h"

namespace tkc::passes {

struct ItemOrder {
  size_t variable = 0;     ///< v. If it is the first of the box, there are no bands.
  Value *height = nullptr; ///< At least 1.
  bool snakes = false;     ///< Every other band runs backwards, to start on what is freshest.
  llvm::SmallVector<bool> descending; ///< For each grid variable.
};

/// `first` is the first variable of the box, and `setup` is where its counts are known.
ItemOrder chooseItemOrder(const GridContext &grid, size_t first, Builder &setup);

} // namespace tkc::passes
