// Tells scores that wander from those that may climb steadily along a row.
#pragma once

#include "ir/IR.h"

namespace tkc::passes {

/// Whether the scores of a running maximum's `update` have a term that follows from positions or
/// from vectors alone, and changes with the iteration. ALiBi and cumulative gates are such terms.
bool scoresMayClimb(const ir::Op &update);

} // namespace tkc::passes
