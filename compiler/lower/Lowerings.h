// The passes that apply a schedule. passes/Pipeline.cpp runs them in order, and each one's file
// shows what it does. None of them reads a hint.
#pragma once

#include "analysis/GridContext.h"

namespace tkc::passes {

// place/: where each tile lives.
void assignTasks(GridContext &grid);
void orient(GridContext &grid);
void inferLayouts(GridContext &grid);
void deferSums(GridContext &grid);
void skipRescales(GridContext &grid);
void guessMaxima(GridContext &grid);
void exchange(GridContext &grid);
void shareVectors(GridContext &grid);

// async/: channels, items and memory.
void formChannels(GridContext &grid);
void joinShares(GridContext &grid);
void placeMmas(GridContext &grid);
void handOver(GridContext &grid);
void splitTasks(GridContext &grid);
void shareRings(GridContext &grid);
void packArithmetic(GridContext &grid);
void maskPairs(GridContext &grid);
void vectorize(GridContext &grid);
void relayConditions(GridContext &grid);
void dealItems(GridContext &grid);
void privatizeAtomics(GridContext &grid);
void stageStores(GridContext &grid);
void allocate(GridContext &grid);
void sliceMmas(GridContext &grid);
void roundCopies(GridContext &grid);
void narrowTasks(GridContext &grid);
void spreadItems(GridContext &grid);

// pipeline/: the order of work, within and across iterations.
void issueAhead(GridContext &grid);
void sendParts(GridContext &grid);
void staggerGroups(GridContext &grid);
void rotate(GridContext &grid);
void order(GridContext &grid);
void pingPong(GridContext &grid);
void groupLoads(GridContext &grid);
void batchIterations(GridContext &grid);
void prefetchTiles(GridContext &grid);
void loadAhead(GridContext &grid);
void readAhead(GridContext &grid);

// sync/: every barrier, fence and count.
void synchronize(GridContext &grid);

// roles/: the program of each role.
void splitRoles(GridContext &grid);
void joinGroup(GridContext &grid);
void splitLoops(GridContext &grid);
void awaitPrevious(GridContext &grid);
void finish(GridContext &grid);
void workAroundPtxas(GridContext &grid);

} // namespace tkc::passes
