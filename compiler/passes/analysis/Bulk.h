// When TMA can move a tile, and the tensor map and coordinates with which it does.
#pragma once

#include "passes/GridContext.h"
#include "passes/analysis/Facts.h"

namespace tkc::passes {

/// Whether a load moves whole blocks of scales, as they are stored.
bool isScales(const GridContext &grid, const Op &load);

/// Why TMA cannot move `access`'s tile in boxes laid out as `memory`, if it cannot.
Obstacle whyNotBulk(const GridContext &grid, const Op &access, const SharedLayout &memory);

/// Null, or what must hold at run time for TMA to store a tile: it faults at a negative index.
Value *bulkStoreGuard(Builder &builder, const Op &store);

/// The most rows of `memory` that one box may take, if it is to be cut in at least `parts`.
/// 0 if it cannot be cut so.
int64_t boxRows(const SharedLayout &memory, int64_t parts);

/// The dim that numbers a tile's rows in `memory`; -1 if several do.
int rowDim(const SharedLayout &memory);

class BulkAccess {
public:
  /// Boxes are one panel of `memory` wide and `rows` high. The scalars go to `builder`.
  BulkAccess(const GridContext &grid, Builder &builder, const Op &op, const SharedLayout &memory,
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
  Facts facts_;
  Ints axes_;
  Values origin_;
  Value *map_ = nullptr, *guard_ = nullptr;
};

} // namespace tkc::passes
