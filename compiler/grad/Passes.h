// The passes over a backward kernel, once its grids are reversed. Derive.cpp runs them in order,
// and each one's file shows what it does. Until `settleGradients`, every gradient is an `f32` that
// is added to a tensor of any float type, which starts at zero.
#pragma once

#include "grad/Nest.h"

namespace tkc::grad {

/// How large the tiles of one backward `tune` choice may be.
struct Budget {
  int64_t widest;    ///< The longest side of a tile of sums.
  int64_t registers; ///< The `f32` elements of the sums and the products that are alive at once.
  int64_t bytes;     ///< What one iteration loads.
  int64_t products;  ///< An item with more than this is cut into stages.
  bool usesShares;   ///< Whether a long sum of products may be cut into shares.
};

void simplifyGrid(Op &grid);
/// Only folds and shares values, so it suits a forward kernel too.
void simplifyKernel(ir::Kernel &kernel);
void tidy(ir::Kernel &kernel);
void giveTapesToWorkers(ir::Kernel &kernel);
void liftLoops(ir::Kernel &kernel);
void cutIntoStages(ir::Kernel &kernel, int64_t mostProducts);
void splitPhases(ir::Kernel &kernel);
void fuseAdditions(ir::Kernel &kernel);
void regroup(ir::Kernel &kernel, const Budget &budget, bool deterministic);
void accumulate(ir::Kernel &kernel);
/// Lets `settleGradients` give a temp of gradients this type, if nothing is summed in it.
void mayNarrow(Value *temp, ElementType element);
void settleGradients(ir::Kernel &kernel);
/// `regroup` marks the loops, directly in an item, that only add up.
void markForShares(Op &loop);
Op *loopForShares(const Op &grid);
void cutIntoShares(ir::Kernel &kernel, bool deterministic);
void specialiseSingleGroups(ir::Kernel &kernel);

} // namespace tkc::grad
