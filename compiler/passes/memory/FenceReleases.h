// A release does not wait for the reads of shared memory before it, and on a busy SM the TMA load
// that it lets in can overtake them. Where nothing else has waited for them, a fence does.
#pragma once

#include "passes/GridContext.h"

namespace tkc::passes {

void fenceReleases(const GridContext &grid);

} // namespace tkc::passes
