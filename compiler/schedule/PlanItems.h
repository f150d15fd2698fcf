// The part of the schedule that deals items to CTAs. It follows from the dataflow, with no search.
#pragma once

#include "analysis/GridContext.h"

namespace tkc::passes {

/// Whether every product in a loop takes tiles as they are loaded, or parts of them.
bool multipliesOnlyLoads(const GridContext &grid);

/// An odd count is filled up with an item that repeats its neighbour, with its writes dropped.
const char *whyNoCluster(const GridContext &grid, const Schedule &schedule);

/// Fills in `persistent`, `dynamic` and the cluster, given the schedule's loader.
void planItems(const GridContext &grid, Schedule &schedule);

} // namespace tkc::passes
