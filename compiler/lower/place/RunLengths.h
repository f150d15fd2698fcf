// How many neighbours along a row each thread should hold, for the sake of memory.
//
// Long runs move as vectors. But an access that moves element by element wants neighbouring lanes
// to hold neighbouring elements, so that each instruction touches few cache lines.
#pragma once

#include "analysis/GridContext.h"

namespace tkc::passes {

/// Whether the access is known to move element by element.
bool movesElements(const GridContext &grid, const Op &access);

/// The run that costs least, for `accesses` whose tiles share a layout. The first is the narrowest.
int64_t bestRun(const GridContext &grid, llvm::ArrayRef<const Op *> accesses);

} // namespace tkc::passes
