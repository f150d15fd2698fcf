// The planner. It weighs the alternatives and the hints, and all that it leaves is a `Schedule`.
// See docs/scheduling.md.
#pragma once

#include "analysis/GridContext.h"

namespace tkc::passes {

/// Numbers the ops that choices are about, and fills the grid's schedule.
void plan(GridContext &grid);
/// Removes the hints, so that nothing but the schedule can steer the passes that follow.
void dropHints(GridContext &grid);
/// Leaves the grid's time for the launcher, as a formula over the extents.
void estimate(GridContext &grid);

// Some choices depend on what the lowering has made by then. The planner makes each of those on its
// copy of the grid, just before the pass that applies it.
void chooseTransports(GridContext &grid);
void locateRings(GridContext &grid);
void chooseLookahead(GridContext &grid);
void chooseParts(GridContext &grid);
void chooseStagger(GridContext &grid);
void checkRotations(GridContext &grid);
void choosePingPong(GridContext &grid);
void chooseItemOrder(GridContext &grid);
void choosePrefetches(GridContext &grid);
void chooseRingDepths(GridContext &grid);

} // namespace tkc::passes
