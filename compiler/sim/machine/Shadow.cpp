#include "sim/machine/Shadow.h"

#include "sim/machine/Cluster.h"

#include <cstring>
#include <fmt/format.h>

namespace tkc::sim {

void Shadow::reset(uint32_t bytes) {
  const size_t granules = (bytes + granuleBytes - 1) / granuleBytes;
  cellBytes.assign(granules, granuleBytes);
  cells.resize(granules * granuleBytes);
  std::fill_n(cells.begin(), granules, Cell{});
}

void Shadow::split(uint32_t granule, uint32_t boundaries) {
  const uint32_t from = cellBytes[granule], to = 1U << std::countr_zero(boundaries);
  for (uint32_t address = granule * granuleBytes; address < (granule + 1) * granuleBytes;
       address += to)
    at(address) = at(address & ~(from - 1));
  cellBytes[granule] = to;
}

void Shadow::merge(uint32_t address, uint32_t bytes) {
  for (uint32_t granule = (address + granuleBytes - 1) / granuleBytes;
       granule < (address + bytes) / granuleBytes; ++granule)
    cellBytes[granule] = granuleBytes;
}

namespace {

template <typename T>
uint32_t store(std::vector<T> &items, std::vector<uint32_t> &unused, const T &item) {
  if (unused.empty()) {
    items.push_back(item);
    return items.size() - 1;
  }
  const uint32_t index = unused.back();
  unused.pop_back();
  items[index] = item;
  return index;
}

const char *nounFor(Access::Kind kind) {
  switch (kind) {
  case Access::Load:
  case Access::AtomicLoad: return "read";
  case Access::Store: return "write";
  case Access::Atomic: return "atomic write";
  case Access::BarrierInit: return "mbarrier.init";
  case Access::CpAsync: return "cp.async";
  case Access::BulkWrite: return "TMA load";
  case Access::BulkRead: return "TMA store";
  case Access::MmaRead: return "wgmma read";
  case Access::TensorRead: return "tcgen05 read";
  case Access::TensorReadOfA: return "tcgen05 read of A";
  }
  return "access";
}

const char *waitFor(Access::Kind kind) {
  switch (kind) {
  case Access::CpAsync: return "a `cp.async.wait_group` that retires it, or its mbarrier";
  case Access::BulkRead: return "a `cp.async.bulk.wait_group` in the thread that issued it";
  case Access::MmaRead: return "a `wgmma.wait_group` that retires it";
  case Access::TensorRead: return "a wait on a full `tcgen05.commit` by the thread that issued it";
  case Access::TensorReadOfA: return "a wait on a `tcgen05.commit` by the thread that issued it";
  default: return "a wait on the mbarrier phase that counts its bytes";
  }
}

} // namespace

void AccessLog::reset() {
  accesses.assign(1, {});
  nodes.assign(1, {});
  freeAccesses.clear();
  freeNodes.clear();
  addedSinceCollection = 0;
}

AccessId AccessLog::add(const Access &access) {
  ++addedSinceCollection;
  return store(accesses, freeAccesses, access);
}

uint32_t AccessLog::prepend(AccessId access, uint32_t list) {
  ++addedSinceCollection;
  return store(nodes, freeNodes, {access, list});
}

void AccessLog::collect(std::vector<Block> &blocks) {
  if (addedSinceCollection < std::max<size_t>(1 << 16, nodes.size() / 2)) return;
  addedSinceCollection = 0;
  std::vector<bool> liveAccess(accesses.size()), liveNode(nodes.size());
  for (Block &block : blocks)
    block.shadow.forCells(0, block.shadow.bytes(), [&](Shadow::Cell &cell, uint32_t, uint32_t) {
      liveAccess[cell.write] = true;
      for (uint32_t node = cell.readers; node && !liveNode[node]; node = nodes[node].next)
        liveNode[node] = liveAccess[nodes[node].access] = true;
      return true;
    });
  freeAccesses.clear();
  freeNodes.clear();
  for (AccessId id = 1; id < accesses.size(); ++id)
    if (!liveAccess[id] && !accesses[id].pending) freeAccesses.push_back(id);
  for (uint32_t node = 1; node < nodes.size(); ++node)
    if (!liveNode[node]) freeNodes.push_back(node);
}

Accessor::Accessor(Warp &warp, Access::Kind kind, Lanes pending)
    : warp(warp), log(warp.cluster.log), kind(kind), pending(pending),
      enabled(warp.grid.options.checkRaces), number(++log.accessors) {}

void Accessor::begin(Block &block) {
  if (!self) self = log.add({kind, &warp, warp.pc, pending, pending ? Epoch{} : warp.now()});
  if (&block != &warp.block && !pending) block.noteVisit(warp, warp.now());
}

/// An ordinary write that has ended may still be invisible to another proxy or another block.
Accessor::Verdict Accessor::judgeVisibility(const Access &earlier, Epoch end) const {
  if (earlier.usesAsyncProxy()) return Verdict::Ordered;
  if (kind >= Access::BulkWrite && !warp.clock.covers(end, Clock::ProxyFenced))
    return Verdict::Unfenced;
  if (&earlier.warp->block != &warp.block && !warp.clock.covers(end, Clock::ClusterReleased))
    return Verdict::Unreleased;
  return Verdict::Ordered;
}

Accessor::Verdict Accessor::judge(AccessId id, unsigned earlierLane, unsigned lane,
                                  bool needsData) {
  Access &earlier = log[id];
  if (earlier.clearedBy == number || id == 0) return Verdict::Ordered;
  if (earlier.isAtomic() && (kind == Access::Atomic || kind == Access::AtomicLoad))
    return Verdict::Ordered;

  const bool signalled = warp.clock.covers(earlier.signalled);
  if (!signalled) {
    const bool waited =
        earlierLane == Shadow::anyLane ? !earlier.pending : !hasLane(earlier.pending, earlierLane);
    if (!waited || earlier.done == Epoch{}) return Verdict::Unfinished;
    if (!warp.clock.covers(earlier.done)) return Verdict::Unordered;
  }
  if (needsData) {
    Verdict verdict = judgeVisibility(earlier, signalled ? earlier.signalled : earlier.done);
    if (verdict != Verdict::Ordered)
      verdict = std::min(verdict, judgeVisibility(earlier, earlier.done));
    if (verdict != Verdict::Ordered) return verdict;
  }
  // Every synchronisation advances a warp's time, so within one moment its lanes are unordered.
  if (!signalled && earlier.done == warp.now() && earlierLane != Shadow::anyLane)
    return lane == earlierLane || lane == Shadow::anyLane ? Verdict::Ordered : Verdict::OtherLane;
  if (signalled || (!earlier.pending && earlier.done != warp.now())) earlier.clearedBy = number;
  return Verdict::Ordered;
}

/// Stores of the value that the cell holds are kept among its readers. Any one of them will do.
bool Accessor::seesEqualStore(uint32_t readers) {
  for (; readers; readers = log.nodes[readers].next) {
    const AccessId id = log.nodes[readers].access;
    if (log[id].kind == Access::Store &&
        judge(id, Shadow::anyLane, Shadow::anyLane, true) == Verdict::Ordered)
      return true;
  }
  return false;
}

/// This access replaces the warp's last one of its kind, if whatever follows this follows that.
uint32_t Accessor::withThisReader(uint32_t readers) {
  if (log.nodes[readers].visitor == number) return log.nodes[readers].replacement;
  llvm::SmallVector<AccessId, 32> newer;
  uint32_t list = readers;
  for (uint32_t node = readers; node; node = log.nodes[node].next) {
    const Access &old = log[log.nodes[node].access];
    if (old.warp == &warp && old.kind == kind && (!old.pending || kind == Access::MmaRead)) {
      list = log.nodes[node].next;
      for (const AccessId id : llvm::reverse(newer)) list = log.prepend(id, list);
      break;
    }
    newer.push_back(log.nodes[node].access);
  }
  list = log.prepend(self, list);
  for (const uint32_t node : {readers, list}) {
    log.nodes[node].visitor = number;
    log.nodes[node].replacement = list;
  }
  return list;
}

bool Accessor::followsAtomics(uint32_t readers, const Block &block, uint32_t address) {
  for (; readers; readers = log.nodes[readers].next) {
    const AccessId id = log.nodes[readers].access;
    if (log[id].kind != Access::Atomic) continue;
    const Verdict verdict = judge(id, Shadow::anyLane, Shadow::anyLane, true);
    if (verdict != Verdict::Ordered) return report(verdict, id, block, address);
  }
  return true;
}

bool Accessor::read(Block &block, uint32_t address, uint32_t bytes, unsigned lane) {
  if (!enabled) return true;
  begin(block);
  return block.shadow.forCells(address, bytes, [&](Shadow::Cell &cell, uint32_t at, uint32_t) {
    if (!cell.write) return reportUnwritten(block, at);
    if (log[cell.write].clearedBy != number) {
      const Verdict verdict = judge(cell.write, cell.writerLane, lane, true);
      if (verdict != Verdict::Ordered && !seesEqualStore(cell.readers))
        return report(verdict, cell.write, block, at);
    }
    if (log[cell.write].kind == Access::Atomic && !followsAtomics(cell.readers, block, at))
      return false;
    cell.readers = withThisReader(cell.readers);
    return true;
  });
}

bool Accessor::followsReaders(uint32_t readers, const Block &block, uint32_t address) {
  for (; readers && log.nodes[readers].visitor != number; readers = log.nodes[readers].next) {
    const AccessId id = log.nodes[readers].access;
    const Verdict verdict = judge(id, Shadow::anyLane, Shadow::anyLane, false);
    if (verdict != Verdict::Ordered) return report(verdict, id, block, address);
    log.nodes[readers].visitor = number;
    log.nodes[readers].replacement = 0;
  }
  return true;
}

/// The list that keeps, of a cell's atomic write and its readers, the latest of each other warp.
uint32_t Accessor::withOtherAtomics(Shadow::Cell cell) {
  const Warp *const last = log[cell.write].warp;
  if (last == &warp) return cell.readers;
  uint32_t list = log.prepend(cell.write, 0);
  for (uint32_t node = cell.readers; node; node = log.nodes[node].next) {
    const AccessId id = log.nodes[node].access;
    if (log[id].warp != last && log[id].warp != &warp) list = log.prepend(id, list);
  }
  return list;
}

bool Accessor::write(Block &block, uint32_t address, uint32_t bytes, unsigned lane,
                     const uint8_t *data) {
  if (!enabled) return true;
  begin(block);
  bool uniform = true;
  const bool ok =
      block.shadow.forCells(address, bytes, [&](Shadow::Cell &cell, uint32_t at, uint32_t length) {
        const Verdict verdict = judge(cell.write, cell.writerLane, lane, kind == Access::Atomic);
        if (verdict == Verdict::Ordered) {
          if (!followsReaders(cell.readers, block, at)) return false;
          // Atomics do not order each other, so a later access must follow them all.
          const bool joins = kind == Access::Atomic && log[cell.write].kind == kind;
          cell = {self, lane, joins ? withOtherAtomics(cell) : 0};
          uniform &= !joins;
          return true;
        }
        if (!data || log[cell.write].kind != Access::Store ||
            std::memcmp(&block.shared[at], data + (at - address), length) != 0)
          return report(verdict, cell.write, block, at);
        uniform = false;
        if (verdict == Verdict::OtherLane)
          cell.writerLane = Shadow::anyLane;
        else
          cell.readers = log.prepend(self, cell.readers);
        return true;
      });
  if (ok && uniform) block.shadow.merge(address, bytes);
  return ok;
}

bool Accessor::update(Block &block, uint32_t address, uint32_t bytes, unsigned lane) {
  auto isWritten = [&](Shadow::Cell &cell, uint32_t at, uint32_t) {
    return cell.write || reportUnwritten(block, at);
  };
  return !enabled ||
         (block.shadow.forCells(address, bytes, isWritten) && write(block, address, bytes, lane));
}

bool Accessor::useBarrier(Block &block, uint32_t address) {
  if (!enabled) return true;
  return block.shadow.forCells(address, 8, [&](Shadow::Cell &cell, uint32_t, uint32_t) {
    const Access &last = log[cell.write];
    const bool intact = last.kind == Access::BarrierInit;
    if (intact && warp.clock.covers(last.done)) return true;
    warp.fail("bad-barrier",
              fmt::format("{} uses the mbarrier at {}, {}", warp.name(),
                          warp.describe(block, address),
                          intact ? "but no barrier orders that after its `mbarrier.init`"
                                 : "which has been overwritten"));
    warp.note(last.pc, fmt::format("the {} by {}", nounFor(last.kind), last.warp->name()));
    return false;
  });
}

bool Accessor::reportUnwritten(const Block &block, uint32_t address) {
  warp.fail("unwritten-read",
            fmt::format("this {} by {} takes {}, which was never written", nounFor(kind),
                        warp.name(), warp.describe(block, address)));
  return false;
}

bool Accessor::report(Verdict verdict, AccessId id, const Block &block, uint32_t address) {
  const Access &earlier = log[id];
  const char *name = "shared-race", *relation = "races with";
  std::string cure = "a barrier";
  if (verdict == Verdict::Unfinished) {
    name = "missing-wait";
    relation = "may overlap";
    cure = waitFor(earlier.kind);
  } else if (verdict == Verdict::OtherLane) {
    relation = "races with another lane's part of";
    cure = "a `bar.warp.sync`";
  } else if (verdict != Verdict::Unordered) {
    name = "missing-fence";
    relation = "may not see";
    cure = verdict == Verdict::Unfenced ? "a `fence.proxy.async`" : "a release at cluster scope";
  }
  warp.fail(name, fmt::format("this {} by {} {} an earlier {}, at {}", nounFor(kind), warp.name(),
                              relation, nounFor(earlier.kind), warp.describe(block, address)));
  warp.note(earlier.pc, fmt::format("the {} by {}; {} must come between the two",
                                    nounFor(earlier.kind), earlier.warp->name(), cure));
  return false;
}

} // namespace tkc::sim
