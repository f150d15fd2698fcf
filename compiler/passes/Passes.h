// The passes. Pipeline.cpp runs them in order, and each one's file shows what it does.
#pragma once

#include "passes/GridContext.h"

namespace tkc::passes {

void dropDebugging(GridContext &grid);
void simplify(GridContext &grid);
void simplifyHost(ir::Kernel &kernel);
void countByTrips(GridContext &grid);
void simplifyAccesses(GridContext &grid);
void reuseLoads(GridContext &grid);
void factorScales(GridContext &grid);
void promoteSums(GridContext &grid);
void legalize(GridContext &grid);
void slice(GridContext &grid);
void guardMasks(GridContext &grid);
void hoist(GridContext &grid);
void plan(GridContext &grid);

void assignTasks(GridContext &grid);
void orient(GridContext &grid);
void inferLayouts(GridContext &grid);
void deferSums(GridContext &grid);
void skipRescales(GridContext &grid);
void exchange(GridContext &grid);
void formChannels(GridContext &grid);
void placeProducts(GridContext &grid);
void handOver(GridContext &grid);
void issueAhead(GridContext &grid);
void splitTasks(GridContext &grid);
void rotate(GridContext &grid);
void order(GridContext &grid);
void shareRings(GridContext &grid);

void spreadItems(GridContext &grid);
void prefetchTiles(GridContext &grid);
void maskPairs(GridContext &grid);
void estimate(GridContext &grid);
void scheduleItems(GridContext &grid);
void storeInBulk(GridContext &grid);
void vectorize(GridContext &grid);
void allocate(GridContext &grid);
void loadAhead(GridContext &grid);
void sliceProducts(GridContext &grid);
void synchronize(GridContext &grid);
void runInStep(GridContext &grid);
void roundCopies(GridContext &grid);
void splitRoles(GridContext &grid);
void narrowTasks(GridContext &grid);
void splitLoops(GridContext &grid);
void finish(GridContext &grid);

struct Pass {
  std::string_view name;
  void (*run)(GridContext &);
};

/// The passes that shape one work item. `plan` tries schedules by running these on a copy.
llvm::ArrayRef<Pass> itemPasses();

} // namespace tkc::passes
