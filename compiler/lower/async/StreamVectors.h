// Where each thread holds a row, a value for each column would take as many registers as the tile.
// So a vector in shared memory is read, and worked on, an element at a time where it is used.
//
//   broadcast (cast (read %bias))   =>   cast (read %bias {steps = [0, 1]})
#pragma once

#include "analysis/GridContext.h"

namespace tkc::passes {

void streamVectors(const GridContext &grid);

} // namespace tkc::passes
