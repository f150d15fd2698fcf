#pragma once

#include "analysis/GridContext.h"

namespace tkc::passes {

/// Merges those of `channels` that a loader fills with the same kinds of tile at different times.
/// Two that serve one block then wait for each other, so they are merged only if `withinIteration`.
void mergeRings(const GridContext &grid, llvm::ArrayRef<Op *> channels, bool withinIteration);

} // namespace tkc::passes
