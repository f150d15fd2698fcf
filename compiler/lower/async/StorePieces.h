// How each warp cuts its share of a tile into boxes that it stores on its own, through shared
// memory.
#pragma once

#include "analysis/GridContext.h"

namespace tkc::passes {

struct Pieces {
  /// Each warp fills one buffer while the other is on its way out.
  static constexpr int64_t kBuffers = 2, kBufferBytes = 2048;

  Type type; ///< Of one piece, in one warp.
  SharedLayout memory;
  std::vector<Ints> starts; ///< In the first warp's share.
};

/// How much contiguous memory a warp touches at once, when it accesses a tile as it is laid out.
int64_t coalescedBits(const Type &tile, int inner);

/// None unless every warp holds whole boxes, each with no padding, only padding, or padding that
/// is outside the tensor.
std::optional<Pieces> cutIntoPieces(const GridContext &grid, const Op &store);

/// Marks the stores and atomics that the schedule sends this way: as {tma}, or as {staged} if plain
/// instructions take each piece on.
void markPiecewiseStores(const GridContext &grid);
inline bool leavesInPieces(const Op &op) { return op.has(Attr::Tma) || op.has(Attr::Staged); }

} // namespace tkc::passes
