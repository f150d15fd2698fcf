// Finds the schedule of a grid with products. For each number of warps and CTAs it tries how each
// class of products is swapped and split, then which product runs late, and how far work may
// overlap.
#pragma once

#include "passes/plan/Trial.h"

namespace tkc::passes {

Trial searchProducts(const GridContext &grid);

} // namespace tkc::passes
