// What a kernel does to the tensors that other ranks hold a part of.
#pragma once

#include "analysis/GridContext.h"

namespace tkc::passes {

/// One op's use of a tensor.
struct TensorUse {
  Op *op;
  Value *tensor;
  bool writes;
  /// It may touch a slice that lies on another rank.
  bool remote;

  /// Whether the two must keep their order.
  bool conflictsWith(const TensorUse &other) const {
    return tensor == other.tensor && (writes || other.writes);
  }
};

/// The loads, stores and atomics in a host op, and the fills of its temps. It holds until
/// `form-channels`.
llvm::SmallVector<TensorUse> tensorUsesIn(const ir::Kernel &kernel, Op &op);

/// The grid before `grid`, if nothing between the two keeps them from running together.
Op *neighbourBefore(const Op &grid);

/// A grid that counts its items runs on few SMs, beside the next one.
inline bool countsItems(const GridContext &grid) {
  return containsOp(grid.body(), OpKind::CountItem);
}
inline bool awaitsCounts(const GridContext &grid) {
  return containsOp(grid.body(), OpKind::AwaitCount);
}
/// On the host: how many SMs such a grid has.
Value *copyingSms(Builder &host);

} // namespace tkc::passes
