// Which atomics of a grid without MMAs first meet within their CTA.
#pragma once

#include "schedule/Trial.h"

namespace tkc::passes {

/// Fills in `privateElements`. Returns whether CTAs should loop over items, since all items update
/// the same few elements.
bool planAtomics(GridContext &grid, const Trial &trial);

} // namespace tkc::passes
