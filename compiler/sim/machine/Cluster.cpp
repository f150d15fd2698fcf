// Takes turns among a cluster's warps, and decides when asynchronous work completes.
#include "sim/machine/Cluster.h"

#include <fmt/format.h>

namespace tkc::sim {

Cluster::Cluster(Grid &grid, unsigned firstSm, Dim3 extent)
    : grid(grid), firstSm(firstSm), extent(extent),
      count{grid.launch.grid.x / extent.x, grid.clusterCount.y, grid.clusterCount.z} {
  blocks.reserve(extent.count());
  for (unsigned rank = 0; rank < extent.count(); ++rank) blocks.emplace_back(*this, rank);
}

void Cluster::start(uint64_t clusterNumber) {
  index = unflatten(clusterNumber / (extent.x / grid.clusterExtent.x), count);
  log.reset();
  id = {grid.operation.gpu, grid.operation.number, clusterNumber};
  signals.clear();
  order.clear();
  for (Block &block : blocks) {
    const Dim3 within = unflatten(block.rank, extent);
    block.start({index.x * extent.x + within.x, index.y * extent.y + within.y,
                 index.z * extent.z + within.z});
    for (Warp &warp : block.warps) order.push_back(&warp);
  }
  liveWarps = order.size();
  agents = order.back()->copyAgent() + 1;
  barrierPhases = stalls = 0;
  for (Clock *clock : {&barrierArrived, &barrierCompleted, &flags}) clock->clear();
}

void Cluster::noteEvent() {
  ++events;
  stalls = 0;
  grid.idlePolls = 0;
}

/// Whoever waits for a flag then runs at once, so that a flag which comes too early does harm.
bool Cluster::hasSignalledOthers(uint64_t signalsBefore) const {
  return grid.operation.isQueued && grid.history.flags.signals != signalsBefore;
}

/// Gives every warp a turn, and returns whether anything happened.
bool Cluster::runRound() {
  constexpr uint64_t longestTurn = 4096;
  const bool erratic = grid.timing() == Grid::Timing::Random;
  const uint64_t before = events + grid.instructions, signalled = grid.history.flags.signals;
  if (grid.options.seed != 0)
    for (size_t i = order.size(); i > 1; --i) std::swap(order[i - 1], order[grid.random(i)]);
  for (Warp *warp : order) {
    if (!warp->live) continue;
    grid.instructions += warp->run(erratic ? longestTurn >> grid.random(8) : longestTurn);
    if (erratic && !signals.empty() && grid.random(4) == 0) deliverOne();
    if (grid.fault) break;
    log.collect(blocks);
    if (hasSignalledOthers(signalled)) break;
  }
  return events + grid.instructions != before;
}

bool Cluster::run() {
  // A `try_wait` blocks, but the program may have other work to do if it fails. So let it fail a
  // few times, far fewer than any bounded spin allows, before calling the stall a deadlock.
  constexpr unsigned mostStalls = 16, roundsPerTurn = 64;
  const uint64_t before = events, signalled = grid.history.flags.signals;
  for (unsigned round = 0; round < roundsPerTurn; ++round) {
    if (finished() || grid.fault || hasSignalledOthers(signalled)) return true;
    // Any change clears `idlePolls`, which then has not grown by all of the round's polls.
    const uint64_t polls = grid.polls, idlePolls = grid.idlePolls += grid.operation.isQueued;
    const bool ran = runRound();
    if (grid.operation.isQueued && grid.polls > polls &&
        grid.idlePolls - idlePolls == grid.polls - polls) {
      if (signals.empty()) return false;
      deliverOne();
      continue;
    }
    if (ran || grid.fault) continue;
    if (!signals.empty())
      deliverOne();
    else if (++stalls > mostStalls)
      grid.fault = explainDeadlock(*this);
    else
      for (Warp *warp : order) warp->waitsGiveUp = true;
  }
  // Even late work ends at last, though some warp spins and never blocks.
  if (events == before && !signals.empty() && !grid.fault) deliverOne();
  return true;
}

/// One warp's arrivals, after `cp.async`s or by commits, come in order.
std::deque<Signal>::iterator Cluster::firstArrivalOf(const Warp *issuer) {
  return llvm::find_if(
      signals, [&](const Signal &signal) { return signal.arrivals && signal.issuer == issuer; });
}

void Cluster::send(Signal signal) {
  // A copy publishes none of its issuer's accesses, but it cannot end before it starts.
  if (signal.issuer->clock.covers(previousKernelEnd)) signal.known.learn(previousKernelEnd);
  if (grid.completesAtOnce() &&
      (!signal.arrivals || firstArrivalOf(signal.issuer) == signals.end()))
    deliver(signal);
  else
    signals.push_back(std::move(signal));
}

void Cluster::deliverOne() {
  auto chosen = signals.begin();
  if (grid.options.seed != 0) chosen += int64_t(grid.random(signals.size()));
  if (chosen->arrivals) chosen = firstArrivalOf(chosen->issuer);
  Signal signal = std::move(*chosen);
  signals.erase(chosen);
  deliver(signal);
}

void Cluster::deliver(Signal &signal) {
  MBarrier &barrier = *signal.barrier;
  Warp &issuer = *signal.issuer;
  const uint32_t resume = std::exchange(issuer.pc, signal.pc);
  signal.transfer.land();
  if (signal.access) {
    log[signal.access].signalled = barrier.phaseEnd;
    log[signal.access].pending = 0;
    for (Block *block : {barrier.block, signal.peer})
      if (block) block->noteVisit(issuer, barrier.phaseEnd, "copy");
  }
  if (signal.arrivals) {
    issuer.copies.landFirst(signal.copies);
    barrier.arrived.learn({issuer.copyAgent(), signal.copies});
  }
  barrier.arrived.join(signal.known);
  update(barrier, issuer, signal.arrivals, -int64_t{signal.bytes});
  issuer.pc = resume;
}

bool Cluster::update(MBarrier &barrier, Warp &warp, int64_t arrivals, int64_t bytes) {
  constexpr int64_t countLimit = 1 << 20;
  auto fail = [&](const char *name, const std::string &problem) {
    warp.fail(name, fmt::format("after this, by {}, the mbarrier at {} {}", warp.name(),
                                warp.describe(*barrier.block, barrier.address), problem));
    return false;
  };
  if (!barrier.valid) return fail("bad-barrier", "is signalled, but `mbarrier.inval` came first");
  noteEvent();
  barrier.pending -= arrivals;
  barrier.bytesOwed += bytes;
  if (barrier.pending < 0)
    return fail("arrival-count",
                fmt::format("has more arrivals in one phase than the {} that it expects",
                            barrier.expected));
  if (std::abs(barrier.bytesOwed) >= countLimit)
    return fail("byte-count",
                fmt::format("is owed {} bytes, more than it can count", barrier.bytesOwed));
  if (barrier.pending == 0 && barrier.bytesOwed < 0)
    return fail("byte-count",
                fmt::format("has received {} bytes more than it expects", -barrier.bytesOwed));
  if (barrier.pending || barrier.bytesOwed) return true;
  barrier.arrived.learn(barrier.phaseEnd);
  barrier.completed = barrier.arrived;
  barrier.pending = barrier.expected;
  ++barrier.phases;
  ++barrier.phaseEnd.time;
  return true;
}

void Cluster::tryReleaseClusterBarrier() {
  auto isAwaited = [&](const Warp *warp) {
    return warp->live && warp->clusterArrivals <= barrierPhases;
  };
  if (finished() || llvm::any_of(order, isAwaited)) return;
  // A warp that has exited counts as having arrived, though with no release.
  for (const Warp *warp : order)
    if (!warp->live) barrierArrived.join(warp->clock);
  barrierCompleted = barrierArrived;
  ++barrierPhases;
}

} // namespace tkc::sim
