#pragma once

#include "analysis/Slice.h"

namespace tkc::passes {

/// What a role must know to do its work, and to run the loops and branches round that. It does not
/// look behind a relay, or behind a scalar that is taken from a tile.
llvm::SetVector<Value *> valuesNeededFor(const GridContext &grid, OpFilter isWork);

} // namespace tkc::passes
