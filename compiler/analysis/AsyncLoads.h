// Which loads can run ahead of their readers, into shared memory.
#pragma once

#include "analysis/Origins.h"

namespace tkc::passes {

/// What keeps a loader from knowing a load early, whatever its type.
Obstacle whyNotAhead(const GridContext &grid, const Origins &origins, const Op &load);

/// The loads that a loader could issue early, and that gain by it. A remark says what keeps another
/// from it.
std::vector<Op *> loadsToRunAhead(const GridContext &grid);

/// The elements in one cp.async copy of a gather; 0 if its rows do not allow any.
int64_t gatherWidth(const GridContext &grid, const Op &load);

/// Whether an MMA, or a `shared(...)`, takes the tile or a view of it.
bool wantedInShared(const Value *tile);

/// Where such a load puts its tile.
SharedLayout ringLayout(const GridContext &grid, const Op &load);

/// How each CTA of a pair holds its half of a product's right operand.
SharedLayout halfLayout(const SharedLayout &whole, int depthDim);

} // namespace tkc::passes
