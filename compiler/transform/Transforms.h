// The passes that rewrite a grid before it has a schedule. passes/Pipeline.cpp runs them in order,
// and each one's file shows what it does.
#pragma once

#include "analysis/GridContext.h"

namespace tkc::passes {

void dropDebugging(GridContext &grid);
void simplify(GridContext &grid);
void simplifyHost(ir::Kernel &kernel);
void countLoops(GridContext &grid);
void simplifyAccesses(GridContext &grid);
void widenStrides(GridContext &grid);
void reuseLoads(GridContext &grid);
void roundLoads(GridContext &grid);
void selectMasks(GridContext &grid);
void lagMaxima(GridContext &grid);
void factorScales(GridContext &grid);
void promoteSums(GridContext &grid);
void legalize(GridContext &grid);
void sliceOperands(GridContext &grid);
void guardMasks(GridContext &grid);
void filterLoops(GridContext &grid);
void narrowArithmetic(GridContext &grid);
void mergeAxes(GridContext &grid);
void hoist(GridContext &grid);
void cutSums(GridContext &grid);
void collapseLoops(GridContext &grid);
void repackOperands(GridContext &grid);
void padOperands(GridContext &grid);
void placeMeetings(GridContext &grid);
void overlapGrids(GridContext &grid);
void rotateRanks(GridContext &grid);

} // namespace tkc::passes
