// Lets a gathered load run ahead like any other: the warps that fill its channel work out the
// indices for themselves, each thread those of the rows that it copies.
#pragma once

#include "analysis/GridContext.h"

namespace tkc::passes {

/// Rebuilds the indices of a gather into shared memory, in the layout in which it will be copied.
void layOutGather(const GridContext &grid, Op &load);

} // namespace tkc::passes
