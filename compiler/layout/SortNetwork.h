// A bitonic network that sorts each line of a tile, and the layouts in which its steps stay within
// a warp.
//
// A line is padded to 2^n keys. A step orders the keys whose positions differ in one bit, so each
// bit of a position is a bit of a register's, a lane's or a warp's number. The low bits have the
// most steps, and so go to registers. Before a step on a warp's bit, the tile changes its layout.
//
// If only the first keys are wanted, runs of that length are sorted. The line is then halved again
// and again: one step leaves the least of each two runs in the lower half, where they are merged.
#pragma once

#include "layout/Layout.h"

#include <vector>

namespace tkc {

struct SortNetwork {
  /// The steps between two changes of layout or length, as a `bitonic` op has them.
  struct Phase {
    Layout layout;
    int64_t length;
    Ints steps, runs;
  };

  /// Sorts along `dim`, and keeps at least the first `kept` keys of each line.
  static SortNetwork plan(const Shape &shape, int dim, int64_t kept, int64_t warps);

  /// The order of the keys does not matter yet, so this layout suits memory. It covers the padding,
  /// and gives each thread as many keys of each line as the first phase does.
  Layout unsorted;
  std::vector<Phase> phases;
};

/// The bit that changes in a register's or a lane's number, between positions `step` apart.
struct StepPlace {
  bool inLanes;
  int64_t bit;
};
/// None if the warp changes.
std::optional<StepPlace> placeOfStep(const Layout &layout, int dim, int64_t step);

} // namespace tkc
