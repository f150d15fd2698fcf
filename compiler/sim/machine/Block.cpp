#include "sim/machine/Cluster.h"

#include <fmt/format.h>

namespace tkc::sim {

void Block::start(Dim3 blockIndex) {
  const Grid &grid = cluster.grid;
  index = blockIndex;
  liveWarps = (grid.launch.block.count() + warpSize - 1) / warpSize;
  shared.assign(grid.kernel.dynamicSharedBase + grid.launch.dynamicSharedBytes, 0xff);
  if (grid.options.checkRaces) shadow.reset(shared.size());
  tensorMemory.reset();
  sawCancelFail = false;
  namedBarriers = {};
  mbarriers.clear();
  mmaOrders.clear();
  if (grid.kernel.usesAsyncMma) mmaOrders.resize((liveWarps + 3) / 4);
  visits.clear();
  allowsNextLaunch = false;
  spareRegisters = {};
  while (warps.size() < liveWarps) warps.emplace_back(*this, warps.size());
  for (Warp &warp : warps) warp.start();
}

void Block::tryRelease(NamedBarrier &barrier) const {
  if (!barrier.arrived ||
      barrier.arrived < (barrier.expected ? barrier.expected : liveWarps * warpSize))
    return;
  // A warp that has exited counts as having arrived.
  if (!barrier.expected)
    for (const Warp &warp : warps)
      if (!warp.live) barrier.clock.join(warp.clock);
  for (Warp *warp : barrier.waiting) {
    warp->acquire(barrier.clock);
    warp->barrierState = Warp::BarrierState::Released;
    warp->barrierVotes = barrier.votes;
    warp->barrierThreads = barrier.voters;
  }
  barrier.arrived = barrier.votes = barrier.voters = 0;
  barrier.waiting.clear();
  barrier.clock.clear();
}

void Block::retire(Warp &warp) {
  --liveWarps;
  --cluster.liveWarps;
  cluster.noteEvent();
  for (NamedBarrier &barrier : namedBarriers) tryRelease(barrier);
  cluster.tryReleaseClusterBarrier();
  if (cluster.grid.operation.isQueued) cluster.grid.stream.learned.join(warp.clock.outside);
  if (liveWarps) return;
  allowNextLaunch();
  for (Warp &each : warps) each.bulkStores.landFirst(each.bulkStores.pushed());
  if (!tensorMemory.allocations.empty()) {
    warp.pc = tensorMemory.allocations[0].pc;
    warp.fail("bad-allocation", fmt::format("{} allocates this tensor memory, and its block exits "
                                            "with no `tcgen05.dealloc`",
                                            tensorMemory.allocations[0].warp->name()));
  }
  if (cluster.grid.options.checkRaces) checkExit(warp);
}

void Block::allowNextLaunch() {
  if (std::exchange(allowsNextLaunch, true)) return;
  ++cluster.grid.stream.blocksAllowingNext;
  cluster.grid.stream.allowedNextBeforeWait |=
      llvm::none_of(warps, [](const Warp &warp) { return warp.clock.covers(previousKernelEnd); });
}

/// Another block may take over the shared memory at once, so nothing may still be using it.
void Block::checkExit(Warp &last) {
  auto report = [&](const Warp &culprit, uint32_t pc, const char *what, const char *problem) {
    last.pc = pc;
    last.fail("early-exit", fmt::format("this {} by {} {}", what, culprit.name(), problem));
  };
  Clock known;
  for (const Warp &warp : warps) {
    known.join(warp.clock);
    if (const auto pc = warp.bulkStores.unretired())
      report(warp, *pc, "TMA store",
             "may still be reading shared memory when its block exits; it needs a "
             "`cp.async.bulk.wait_group.read`");
  }
  constexpr const char *unawaited = "may reach a block that has exited, since no warp there waits "
                                    "for it";
  for (const Signal &signal : cluster.signals)
    if ((signal.barrier->block == this || signal.peer == this) && signal.bytes)
      report(*signal.issuer, signal.pc, "copy", unawaited);
  for (const auto &[agent, visit] : visits)
    if (!known.covers(visit.epoch)) report(*visit.warp, visit.pc, visit.what, unawaited);
  for (const MmaOrder &order : mmaOrders) {
    if (order.ahead.empty()) continue;
    last.pc = order.ahead[0];
    last.fail("divergent-warpgroup", fmt::format("only some warps of warpgroup {} ran this wgmma",
                                                 &order - mmaOrders.data()));
  }
}

} // namespace tkc::sim
