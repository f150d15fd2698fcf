// Holds each product's choice to its hints and to what its instruction allows, and says where a
// hint had to yield.
#pragma once

#include "analysis/GridContext.h"

namespace tkc::passes {

bool isScaled(Op &mma);
int64_t groupsOf(const GridContext &grid, const Schedule &schedule);
/// Only products whose results are in registers run late, or hold an operand there.
bool rotates(const GridContext &grid, const Schedule &schedule);

/// Gives `op` the nearest that it may have to `choice`.
void chooseFor(const GridContext &grid, Op &op, Schedule &schedule, Schedule::MmaChoice choice);

void refuseMmaHints(const GridContext &grid, const Schedule &schedule);
/// Says which MMAs a branch keeps from running late.
void explainBranches(const GridContext &grid);
/// Says why a grid does not use the tensor memory that its target has.
void explainRegisters(const GridContext &grid);

} // namespace tkc::passes
