// The barriers of a warp, a block and a cluster.
#include "sim/isa/Semantics.h"

#include <fmt/format.h>

namespace tkc::sim {
namespace {

void decodeWarpBarrier(Decoder &d) {
  if (!d.take("sync")) return;
  d.gather(d.source(b32));
  d.instruction.kind = Instruction::WarpSync;
  d.define([](Warp &, const Instruction &, Lanes) { return Step::Next; });
}

void decodeClusterBarrier(Decoder &d) {
  d.needs(90);
  d.take("aligned");
  d.gatherWarp();
  const Semantics semantics = Semantics{.releases = true}.decode(d);
  if (d.take("arrive"))
    return d.define([=](Warp &warp, const Instruction &, Lanes) {
      if (warp.clusterArrivals++ != warp.clusterWaits)
        return warp.fail(
            "arrival-count",
            fmt::format("{} arrives at the cluster's barrier twice, with no wait between",
                        warp.name()));
      if (semantics.releases) {
        warp.fence(Clock::ClusterReleased);
        for (auto &[address, barrier] : warp.block.mbarriers) barrier.fencedForPeers = true;
      }
      warp.release(warp.cluster.barrierArrived);
      warp.cluster.noteEvent();
      warp.cluster.tryReleaseClusterBarrier();
      return Step::Next;
    });
  if (!d.take("wait")) return;
  d.define([](Warp &warp, const Instruction &, Lanes) {
    if (warp.cluster.barrierPhases <= warp.clusterWaits)
      return warp.waitFor(Obstacle::ClusterBarrier);
    ++warp.clusterWaits;
    warp.acquire(warp.cluster.barrierCompleted);
    return Step::Next;
  });
}

/// `threads` is 0 for the whole block.
bool arrive(Warp &warp, uint32_t id, uint32_t threads, Lanes votes, bool waits) {
  Block &block = warp.block;
  if (id >= block.namedBarriers.size() || threads % warpSize) {
    warp.fail("bad-operand", fmt::format("{} names barrier {} with {} threads; there are 16, and "
                                         "each counts whole warps",
                                         warp.name(), id, threads));
    return false;
  }
  NamedBarrier &barrier = block.namedBarriers[id];
  auto total = [&](uint32_t count) { return count ? count : block.liveWarps * warpSize; };
  if (barrier.arrived && total(threads) != total(barrier.expected)) {
    warp.fail("arrival-count",
              fmt::format("{} expects {} threads at barrier {}, but those already there expect {}",
                          warp.name(), total(threads), id, total(barrier.expected)));
    return false;
  }
  barrier.expected = threads;
  barrier.arrived += warpSize;
  barrier.votes += std::popcount(votes);
  barrier.voters += std::popcount(warp.live);
  warp.release(barrier.clock);
  if (waits) {
    warp.barrierState = Warp::BarrierState::Waiting;
    barrier.waiting.push_back(&warp);
  }
  warp.cluster.noteEvent();
  block.tryRelease(barrier);
  return true;
}

void decodeBarrier(Decoder &d) {
  if (d.take("warp")) return decodeWarpBarrier(d);
  if (d.take("cluster")) return decodeClusterBarrier(d);
  d.ignore({"cta", "aligned"});
  const auto action = d.choose({"sync", "arrive", "red"});
  if (!action) return;
  const bool waits = *action != 1, reduces = *action == 2;
  const unsigned reduction = reduces ? d.choose({"popc", "and", "or"}).value_or(0) : 0;
  const Operand result = reduces ? d.dest(d.type()) : Operand{};
  const Operand id = d.source(b32);
  const bool counted = d.statement.operands.size() == (reduces ? 4U : 2U);
  const Operand threads = counted ? d.source(b32) : d.constant(0);
  const Operand vote = reduces ? d.source(pred) : d.constant(0);
  d.gatherWarp();
  d.define([=](Warp &warp, const Instruction &, Lanes lanes) {
    const auto number = warp.get<uint32_t>(id, firstLane(lanes));
    if (warp.barrierState == Warp::BarrierState::Outside &&
        !arrive(warp, number, warp.get<uint32_t>(threads, firstLane(lanes)),
                warp.lanesWhere(vote) & lanes, waits))
      return Step::Fault;
    if (warp.barrierState == Warp::BarrierState::Waiting)
      return warp.waitFor(Obstacle::NamedBarrier, number);
    warp.barrierState = Warp::BarrierState::Outside;
    const uint32_t votes = warp.barrierVotes;
    for (const unsigned lane : EachLane{reduces ? lanes : 0}) {
      if (reduction == 0)
        warp.set(result, lane, votes);
      else
        warp.setPredicate(result, lane, reduction == 1 ? votes == warp.barrierThreads : votes > 0);
    }
    return Step::Next;
  });
}

} // namespace

void addBarriers(InstructionSet &set) { set["bar"] = set["barrier"] = decodeBarrier; }

} // namespace tkc::sim
