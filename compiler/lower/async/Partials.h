// How the warps' partial results of reductions meet, in a grid without products.
#pragma once

#include "analysis/GridContext.h"

namespace tkc::passes {

/// Lets neighbouring reductions that do not depend on each other share one wait.
///
///   write a; read a; write b; read b   =>   write a; write b; read a; read b
///
/// In an item that is spread over a cluster, each such batch then gets a channel, on which every
/// warp sends its parts to all the CTAs. That needs no fence, which a barrier would.
void batchPartials(const GridContext &grid);

} // namespace tkc::passes
