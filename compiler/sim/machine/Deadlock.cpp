#include "sim/machine/Cluster.h"

#include <fmt/format.h>

namespace tkc::sim {
namespace {

std::string describePhase(const Warp &warp, const MBarrier &barrier) {
  std::string text = fmt::format(
      "waits for phase {} of the mbarrier at {}, which lacks {} of {} arrivals", barrier.phases,
      warp.describe(warp.block, barrier.address), barrier.pending, barrier.expected);
  if (barrier.bytesOwed > 0) text += fmt::format(" and {} bytes", barrier.bytesOwed);
  if (barrier.bytesOwed < 0)
    text += fmt::format(" and has {} unexpected bytes", -barrier.bytesOwed);
  return text;
}

std::string describe(const Warp &warp, Obstacle obstacle) {
  const Block &block = warp.block;
  switch (obstacle.kind) {
  case Obstacle::OtherLanes:
    return fmt::format("waits for its lanes {:#010x}, which went another way", obstacle.detail);
  case Obstacle::NamedBarrier: {
    const NamedBarrier &barrier = block.namedBarriers[obstacle.detail];
    return fmt::format("waits at barrier {}, which {} of {} threads have reached", obstacle.detail,
                       barrier.arrived,
                       barrier.expected ? barrier.expected : block.liveWarps * warpSize);
  }
  case Obstacle::ClusterBarrier: return "waits at the cluster's barrier";
  case Obstacle::Phase: return describePhase(warp, block.mbarriers.at(obstacle.detail));
  case Obstacle::Registers:
    return fmt::format("waits to grow from {} to {} registers, but only {} are spare",
                       warp.registersPerThread, obstacle.detail,
                       block.spareRegisters[warp.index % 4]);
  case Obstacle::Columns:
    return fmt::format("waits for {} columns of tensor memory, which its own block holds",
                       obstacle.detail);
  case Obstacle::Peer: return "waits for its peer block to allocate or free tensor memory too";
  case Obstacle::PreviousKernel: return "waits for the previous kernel to end";
  case Obstacle::None: break;
  }
  return "is still running";
}

/// The fault's name, if this wait is the cause of the others rather than one of them.
const char *rootCause(const Warp &warp, Obstacle obstacle) {
  if (obstacle.kind == Obstacle::Registers) return "register-budget";
  if (obstacle.kind == Obstacle::Columns) return "bad-allocation";
  if (obstacle.kind == Obstacle::Phase && warp.block.mbarriers.at(obstacle.detail).pending == 0)
    return "byte-count";
  return nullptr;
}

} // namespace

Fault explainDeadlock(const Cluster &cluster) {
  struct Waiters {
    const Warp *first;
    uint32_t pc;
    std::string reason;
    unsigned others = 0;
  };
  const Kernel &kernel = cluster.grid.kernel;
  Fault fault{"deadlock", fmt::format("`{}` can never finish: every warp is waiting",
                                      cluster.grid.launch.symbol)};
  std::vector<Waiters> groups;
  for (const Block &block : cluster.blocks) {
    for (const Warp &warp : block.warps) {
      for (const Warp::Path &path : warp.paths) {
        // Lanes that wait for a blocked lane of their own warp add nothing.
        if (path.obstacle.kind == Obstacle::OtherLanes &&
            llvm::any_of(warp.paths, [](const Warp::Path &other) {
              return other.obstacle.kind != Obstacle::OtherLanes;
            }))
          continue;
        const std::string reason = describe(warp, path.obstacle);
        if (const char *cause = rootCause(warp, path.obstacle); cause && fault.name == "deadlock")
          fault = {cause, fmt::format("{} {}", warp.name(), reason), kernel.placeOf(path.pc)};
        const auto same = llvm::find_if(groups, [&](const Waiters &group) {
          return &group.first->block == &block && group.pc == path.pc && group.reason == reason;
        });
        if (same == groups.end())
          groups.push_back({&warp, path.pc, reason});
        else
          ++same->others;
      }
    }
  }
  for (const Waiters &group : groups)
    fault.notes.push_back(
        {fmt::format("{}{} {}", group.first->name(),
                     group.others ? fmt::format(", like {} more,", group.others) : "",
                     group.reason),
         kernel.placeOf(group.pc)});
  if (!fault.place.ptxLine && !fault.notes.empty()) fault.place = fault.notes[0].place;
  return fault;
}

} // namespace tkc::sim
