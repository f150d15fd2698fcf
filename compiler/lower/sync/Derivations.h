// The parts of `synchronize`. Nothing outside this folder makes a barrier, a fence or a count.
#pragma once

#include "analysis/GridContext.h"

namespace tkc::passes {

/// The warps that run `role`, in one CTA.
int64_t warpsOf(const GridContext &grid, Role role);
/// A barrier among all the threads of a role that computes.
Op *roleBarrier(const GridContext &grid, Builder builder, Role role);

/// Puts a barrier wherever one thread may touch what another has, and one of them writes.
void placeBarriers(const GridContext &grid);
/// Shows ordinary writes to TMA and to the MMAs that read them.
void fenceWrites(const GridContext &grid);
/// A release does not wait for the reads before it, and on a busy SM the TMA load that it lets in
/// can overtake them. Where no barrier or other op has waited for them, a fence does.
void fenceReleases(const GridContext &grid);
/// An item is counted once all its threads have written, and each role that reads waits for counts.
void placeCounts(const GridContext &grid);
/// Tells each mbarrier how many warps, bytes and copies to wait for.
void countArrivals(const GridContext &grid);

} // namespace tkc::passes
