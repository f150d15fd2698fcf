// Tells scores that wander from those that may climb steadily along a row.
#pragma once

#include "ir/IR.h"

namespace tkc::passes {

/// Whether the scores of a running maximum's `update` have a term that is computed from the
/// iteration's position, as in ALiBi. A loaded term does not count, since most of those are masks.
bool scoresMayClimb(const ir::Op &update);

} // namespace tkc::passes
