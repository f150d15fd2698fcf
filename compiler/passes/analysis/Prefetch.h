// Which loads run ahead of their readers, into shared memory.
#pragma once

#include "passes/analysis/Origins.h"

namespace tkc::passes {

/// Tiles up to this size are cheap to keep several of.
constexpr int64_t kSmallTileBytes = 2048;

/// What keeps a loader from knowing a load early, whatever its type.
Obstacle whyNotAhead(const GridContext &grid, const Origins &origins, const Op &load);

/// The loads that a loader could issue early, because no store of the grid can affect them and
/// their addresses need no tile; and that gain by it.
std::vector<Op *> loadsToPrefetch(const GridContext &grid);

/// Where such a load puts its tile.
SharedLayout prefetchLayout(const GridContext &grid, const Op &load);

} // namespace tkc::passes
