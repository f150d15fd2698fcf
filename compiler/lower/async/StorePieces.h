// How each warp cuts its share of a tile into boxes that it stores by TMA, on its own.
#pragma once

#include "analysis/GridContext.h"

namespace tkc::passes {

struct Pieces {
  /// Each warp fills one buffer while TMA reads the other.
  static constexpr int64_t kBuffers = 2, kBufferBytes = 2048;

  Type type; ///< Of one piece, in one warp.
  SharedLayout memory;
  std::vector<Ints> starts; ///< In the first warp's share.
};

/// How much contiguous memory a warp touches at once, when it accesses a tile as it is laid out.
int64_t coalescedBits(const Type &tile, int inner);

/// None unless every warp holds whole boxes of a matrix.
std::optional<Pieces> cutIntoPieces(const Type &tile, int inner);

/// Marks as {tma} the stores and atomic additions that the schedule sends this way.
void markTmaStores(const GridContext &grid);

} // namespace tkc::passes
