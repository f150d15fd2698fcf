// What `cut-sums` leaves in a grid.
#pragma once

#include "analysis/GridContext.h"

namespace tkc::passes {

/// The CTAs that run each item between them, each with a share of its sum; 1 if it is not cut.
int64_t sharesOf(const GridContext &grid);

} // namespace tkc::passes
