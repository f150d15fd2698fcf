// Builds the ops with which a loader fills one slot: TMA boxes where it can, else copies.
#pragma once

#include "analysis/Origins.h"
#include "lower/async/TmaAccess.h"

namespace tkc::passes {

/// Whether a product reads a shared tile where it lies.
bool feedsMma(const Value *shared);

class SlotFiller {
public:
  explicit SlotFiller(const GridContext &grid) : grid_(grid), origins_(grid) {}

  /// The grid variable along which a cluster's CTAs each fetch a part of the tile for all.
  std::optional<int64_t> multicastVariable(const Op &load) const;
  /// `to` lies in a slot that has been acquired.
  void fill(Builder &b, const Op &load, Value *to);

private:
  /// Tests at run time whether the tile starts aligned and lies within its `view`.
  void fillIfAligned(Builder &b, const Op &load, Value *to, bool byTma);
  /// With `alone`, the tile is shared with no other CTA.
  void fillByTma(Builder &b, const Op &load, Value *to, bool alone);
  /// A box for each gathered run of rows. The loader's warps share out the runs.
  void fillByRuns(Builder &b, const Op &load, Value *to);
  /// Inserts where only so many of the filling warps get to.
  Builder inFirstWarps(Builder b, int64_t warps) const;
  /// A box in each panel, side by side from `origin`. They start `offsetBytes` into their panels.
  static llvm::SmallVector<Op *> issueRow(Builder &b, const TmaAccess &tma, const Values &origin,
                                          Value *to, int64_t offsetBytes, Value *once);
  /// In a cluster, each CTA fetches its share of the rows for all; in a pair, its half for itself.
  void issueBoxes(Builder &b, const Op &load, const TmaAccess &tma, Value *to,
                  std::optional<int64_t> variable, int64_t rows, Value *once);
  /// Whether a tensor is too large for L2 to keep, and no other item wants the same tile of it. It
  /// should then not displace what is read again.
  Value *readOnce(const Op &load, int64_t sharers);
  /// The general way to fill a slot.
  void copy(Builder &b, const Op &load, Value *to, bool mayBeAsync) const;

  const GridContext &grid_;
  const Origins origins_;
};

} // namespace tkc::passes
