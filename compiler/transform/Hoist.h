// The shape of a grid's ranges, once `hoist` has run.
#pragma once

#include "analysis/GridContext.h"

namespace tkc::passes {

/// How many variables come before the box.
size_t raggedVariables(const GridContext &grid);

/// Whether the host knows how many items there are.
bool countsOnHost(const GridContext &grid);

} // namespace tkc::passes
