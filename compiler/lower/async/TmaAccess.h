// The tensor map and the coordinates with which TMA moves a tile.
#pragma once

#include "analysis/GridContext.h"
#include "analysis/Ranges.h"

namespace tkc::passes {

/// Null, or what must hold at run time for TMA to store a tile: it faults at a negative index.
Value *tmaStoreGuard(Builder &builder, const Op &store);

class TmaAccess {
public:
  /// Boxes are one panel of `memory` wide and `rows` high. The scalars go to `builder`.
  TmaAccess(const GridContext &grid, Builder &builder, const Op &op, const SharedLayout &memory,
            int64_t rows);

  Value *map() const { return map_; }
  /// Of the tile's first element.
  const Values &origin() const { return origin_; }
  /// Null, or what must hold at run time for the boxes to be clipped rightly.
  Value *guard() const { return guard_; }
  /// `coordinates`, moved by `distance` along the tile's `dim`.
  Values shifted(Builder &builder, Values coordinates, int dim, Value *distance) const;
  /// A map counts packed elements in bytes, and scales in blocks.
  Values inUnitsOfMap(Builder &builder, Values coordinates) const;

private:
  Value *pointIndex(Builder &builder, size_t axis, bool stores);

  Access access_;
  bool scales_;
  Ranges ranges_;
  Ints axes_;
  Ints steps_; ///< For each axis of the tensor.
  Values origin_;
  Value *map_ = nullptr, *guard_ = nullptr;
};

} // namespace tkc::passes
