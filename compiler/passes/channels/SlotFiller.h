// Builds the ops with which a loader fills one slot: TMA boxes where it can, else copies.
#pragma once

#include "passes/analysis/Bulk.h"
#include "passes/analysis/Origins.h"

namespace tkc::passes {

/// Whether a product reads a shared tile where it lies.
bool feedsProduct(const Value *shared);

class SlotFiller {
public:
  explicit SlotFiller(const GridContext &grid) : grid_(grid), origins_(grid) {}

  /// The grid variable along which a cluster's CTAs each fetch a part of the tile for all.
  std::optional<int> multicastVariable(const Op &load) const;
  /// Also tells `commit` what to wait for.
  void fill(Builder &b, const Op &load, Value *to, Op &commit, bool multiplied);

private:
  /// Where a tile's start, or a `view` along its rows, is all that keeps it from the fast way,
  /// tests for that at run time. Returns whether it did.
  bool fillIfAligned(Builder &b, const Op &load, Value *to, Op &commit, bool multiplied);
  /// With `alone`, the tile is shared with no other CTA.
  void fillInBulk(Builder &b, const Op &load, Value *to, Op &commit, bool multiplied, bool alone);
  /// In a cluster, each CTA fetches its share of the rows for all; in a pair, its half for itself.
  Op *issueBoxes(Builder &b, const Op &load, const BulkAccess &bulk, Value *to, const Op &commit,
                 std::optional<int> variable, int64_t rows, Value *once);
  /// Whether a tensor is too large for L2 to keep, and no other item wants the same tile of it. It
  /// should then not displace what is read again.
  Value *readOnce(const Op &load, int64_t sharers);
  /// The general way to fill a slot. Returns whether it is asynchronous.
  bool copy(Builder &b, const Op &load, Value *to, bool multiplied, bool mayBeAsync) const;

  const GridContext &grid_;
  const Origins origins_;
};

} // namespace tkc::passes
