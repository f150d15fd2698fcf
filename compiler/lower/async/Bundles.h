// Items that move so little that a CTA should take several: an SM holds only so many CTAs, and the
// GPU starts only so many in a microsecond.
#pragma once

#include "analysis/GridContext.h"

namespace tkc::passes {

constexpr int64_t kItemsInBundle = 4;

/// Whether the item has neither MMAs nor loops, lies in one CTA, and has no other ranks.
bool isStraightItem(const GridContext &grid);

/// On the host: how many of the `total` items a CTA takes; null if that is always one.
Value *itemsInBundle(const GridContext &grid, Value *total);

} // namespace tkc::passes
