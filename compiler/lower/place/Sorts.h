// Turns a sort into the steps of its network, once layouts are known.
#pragma once

#include "analysis/GridContext.h"
#include "layout/SortNetwork.h"

namespace tkc::passes {

SortNetwork networkOf(const GridContext &grid, const Op &sort);
/// The layout in which the network leaves the result of `sort`.
Layout sortedLayout(const SortNetwork &network, const Op &sort);
/// Runs the network before `sort`. The keys are in its first layout, and their padding is largest.
Value *runNetwork(const SortNetwork &network, Op &sort, Value *keys);

} // namespace tkc::passes
