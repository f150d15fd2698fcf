// Chooses the schedule of a grid without products.
#pragma once

#include "schedule/Trial.h"

namespace tkc::passes {

Trial searchPlain(const GridContext &grid);

/// About how many of such a grid's CTAs an SM holds, when its tiles take `tileRegisters`.
int64_t residentCtas(const GridContext &grid, int64_t tileRegisters);

} // namespace tkc::passes
