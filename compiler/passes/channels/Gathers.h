// Lets a gathered load run ahead like any other: the warps that fill its channel work out the
// indices for themselves, each thread those of the rows that it copies.
#pragma once

#include "passes/analysis/Origins.h"

namespace tkc::passes {

struct GatherSources {
  /// Why the filling warps cannot do the gather, if they cannot.
  Obstacle obstacle;
  /// Of the scalars that it needs.
  Origins::Set origins = 0;
  /// The loads of indices, which must then stay in registers.
  llvm::SmallVector<const Op *> loads;
};

GatherSources sourcesOfGather(const GridContext &grid, const Origins &origins, const Op &load);

/// Rebuilds the indices of a gather into shared memory, in the layout in which it will be copied.
void layOutGather(const GridContext &grid, Op &load);

} // namespace tkc::passes
