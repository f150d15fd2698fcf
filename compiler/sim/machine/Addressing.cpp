// Turns a warp's addresses into host memory, and reports those that lead nowhere.
#include "sim/machine/Cluster.h"

#include <fmt/format.h>

namespace tkc::sim {

Location Warp::refuse(const char *fault, const char *what, uint32_t bytes, unsigned lane,
                      const std::string &problem) {
  fail(fault, fmt::format("this {} of {} bytes, by lane {} of {}, {}", what, bytes, lane, name(),
                          problem));
  return {};
}

Location Warp::locateInCluster(Space space, uint32_t address, uint32_t bytes, unsigned lane,
                               const char *what) {
  uint32_t rank = address >> rankShift;
  const uint32_t offset = address - (rank << rankShift);
  if (space == Space::Shared && rank == 0) rank = block.rank;
  if (rank >= cluster.blocks.size() || (space == Space::Shared && rank != block.rank))
    return refuse("out-of-bounds", what, bytes, lane,
                  fmt::format("is at shared address {:#x}, outside its {}", address,
                              space == Space::Shared ? "block" : "cluster"));
  Block &owner = cluster.blocks[rank];
  if (offset < sharedBase || uint64_t{offset} + bytes > owner.shared.size())
    return refuse("out-of-bounds", what, bytes, lane,
                  fmt::format("is at {}, but the launch has {} dynamic bytes",
                              describe(owner, offset), grid.launch.dynamicSharedBytes));
  if (!owner.liveWarps)
    return refuse("early-exit", what, bytes, lane,
                  fmt::format("is at {}, which has exited", describe(owner, offset)));
  return {&owner.shared[offset], &owner, offset};
}

Location Warp::locate(Space space, Address address, uint32_t bytes, uint32_t alignment,
                      unsigned lane, const char *what) {
  if (space == Space::Generic) {
    space = Space::Global;
    for (const Space windowed : {Space::Cluster, Space::Local, Space::Param})
      if (address >> 32 == windowOf(windowed) >> 32) space = windowed;
    address -= windowOf(space);
  }
  Location location;
  if (space == Space::Global) {
    location = {.host = grid.memory.find(address, bytes), .global = address};
    if (!location)
      return refuse("out-of-bounds", what, bytes, lane, "is at " + grid.memory.describe(address));
    if (precedesWait(address) && grid.memory.mayBeWritten(address))
      return refuse("missing-wait", what, bytes, lane,
                    "follows no `griddepcontrol.wait`, so an earlier kernel may still write " +
                        grid.memory.describe(address));
  } else if (space == Space::Shared || space == Space::Cluster) {
    location = locateInCluster(space, uint32_t(address), bytes, lane, what);
    if (!location) return {};
  } else {
    const bool isLocal = space == Space::Local;
    const uint64_t size = isLocal ? kernel.localBytes : grid.parameters.size();
    if (address > size || bytes > size - address)
      return refuse("out-of-bounds", what, bytes, lane,
                    fmt::format("is at offset {} of {} memory, which has {} bytes",
                                int64_t(address), isLocal ? "local" : "parameter", size));
    location.host = (isLocal ? local.data() + size * lane : grid.parameters.data()) + address;
  }
  if (address & (alignment - 1))
    return refuse("misaligned", what, bytes, lane,
                  fmt::format("must be aligned to {} bytes, but is at {}", alignment,
                              location.block           ? describe(*location.block, location.address)
                              : space == Space::Global ? grid.memory.describe(address)
                                                       : fmt::format("offset {}", address)));
  return location;
}

bool Warp::precedesWait(Address address) const {
  return grid.launch.overlapsPrevious && grid.options.checkRaces &&
         !clock.covers(previousKernelEnd) && !grid.memory.near(address)->isVariable;
}

Location Warp::locateWrite(Space space, Address address, uint32_t bytes, uint32_t alignment,
                           unsigned lane, const char *what) {
  const Location location = locate(space, address, bytes, alignment, lane, what);
  if (!location.global) return location;
  if (precedesWait(location.global))
    return refuse("missing-wait", what, bytes, lane,
                  "follows no `griddepcontrol.wait`, so the previous kernel may still use " +
                      grid.memory.describe(location.global));
  grid.memory.noteWrite(location.global);
  return location;
}

Location Warp::locateShared(Space space, Address address, uint32_t bytes, uint32_t alignment,
                            unsigned lane, const char *what) {
  const Location location = locate(space, address, bytes, alignment, lane, what);
  if (location && !location.block)
    return refuse("out-of-bounds", what, bytes, lane, "is not in shared memory");
  return location;
}

bool Warp::checkMulticast(uint32_t ranks) {
  if (ranks != 0 && ranks >> cluster.blocks.size() == 0) return true;
  fail("bad-operand", fmt::format("{} gives the multicast mask {:#x}, in a cluster of {}", name(),
                                  ranks, cluster.blocks.size()));
  return false;
}

MBarrier *Warp::barrierAt(const Location &location) {
  if (!location) return nullptr;
  Block &owner = *location.block;
  const auto found = owner.mbarriers.find(location.address);
  if (found == owner.mbarriers.end() || !found->second.valid) {
    fail("bad-barrier", fmt::format("{} uses the mbarrier at {}, which is not initialised", name(),
                                    describe(owner, location.address)));
    return nullptr;
  }
  if (!Accessor(*this, Access::Atomic).useBarrier(owner, location.address)) return nullptr;
  if (&owner != &block && !found->second.fencedForPeers && grid.options.checkRaces) {
    fail("missing-fence",
         fmt::format("{} uses the mbarrier at {}, but no `fence.mbarrier_init` followed its "
                     "`mbarrier.init`",
                     name(), describe(owner, location.address)));
    return nullptr;
  }
  return &found->second;
}

} // namespace tkc::sim
