// Finds the schedule of a grid with products. For each number of warps and CTAs it tries how each
// class of products is swapped and split, then which product runs late, and how far work may
// overlap.
#pragma once

#include "schedule/Trial.h"

namespace tkc::passes {

Trial searchMmas(const GridContext &grid);

} // namespace tkc::passes
