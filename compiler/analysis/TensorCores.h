// Questions about where a grid's MMAs can run.
#pragma once

#include "analysis/GridContext.h"

namespace tkc::passes {

/// What keeps a grid's matmuls or mmas out of tensor memory, on the target's general instruction.
Obstacle whyNoTensorMemory(const GridContext &grid);

/// Whether `block` is a loop's body that does nothing to tiles but multiply them, as a GEMM's does.
/// With `mayRead`, it may also read their fragments from shared memory.
bool onlyMultiplies(const Block &block, bool mayRead = false);

} // namespace tkc::passes
