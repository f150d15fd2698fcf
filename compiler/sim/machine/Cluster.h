// The state that warps share: a block's memory and barriers, the cluster, and the launch.
#pragma once

#include "sim/machine/GlobalHistory.h"
#include "sim/machine/Operation.h"
#include "sim/machine/Warp.h"

#include <map>

namespace tkc::sim {

struct MBarrier {
  Block *block = nullptr;
  uint32_t address = 0;
  bool valid = false;
  /// A release at cluster scope has followed its initialisation.
  bool fencedForPeers = false;
  int64_t expected = 0, pending = 0, bytesOwed = 0;
  /// Completed since `mbarrier.init`.
  uint32_t phases = 0;
  /// The end of the current phase.
  Epoch phaseEnd;
  /// What the arrivals so far knew, and what those of completed phases knew.
  Clock arrived, completed;
};

struct NamedBarrier {
  /// In threads, counting whole warps. `expected` is 0 for all that have not exited.
  uint32_t arrived = 0, expected = 0;
  uint32_t votes = 0, voters = 0;
  llvm::SmallVector<Warp *, 8> waiting;
  Clock clock;
};

struct Block {
  /// The wgmmas that some warps of a warpgroup have issued and others have not.
  struct MmaOrder {
    uint64_t common = 0;
    std::deque<uint32_t> ahead;
  };
  /// Something that must be over before the block exits.
  struct Visit {
    const Warp *warp;
    uint32_t pc;
    Epoch epoch;
    const char *what;
  };

  Block(Cluster &cluster, unsigned rank) : cluster(cluster), rank(rank), tensorMemory(*this) {}
  void start(Dim3 blockIndex);
  /// Releases the waiting warps if all have arrived.
  void tryRelease(NamedBarrier &barrier) const;
  /// A peer, or a copy, touches this block's shared memory.
  void noteVisit(const Warp &warp, Epoch epoch, const char *what = "access") {
    visits[epoch.agent] = {&warp, warp.pc, epoch, what};
  }
  void retire(Warp &warp);
  /// By `griddepcontrol.launch_dependents`, or by exiting.
  void allowNextLaunch();

  Cluster &cluster;
  const unsigned rank;
  Dim3 index;
  std::deque<Warp> warps;
  unsigned liveWarps = 0;
  /// Indexed by address, so the first `sharedBase` bytes are unused.
  std::vector<uint8_t> shared;
  Shadow shadow;
  TensorMemory tensorMemory;
  std::array<NamedBarrier, 16> namedBarriers;
  std::map<uint32_t, MBarrier> mbarriers;
  std::vector<MmaOrder> mmaOrders;
  std::map<Agent, Visit> visits;
  /// Given up by `setmaxnreg`, for each thread of a warp, by `Warp::index % 4`.
  std::array<int64_t, 4> spareRegisters = {};
  /// A thread has found that a `try_cancel` cancelled nothing.
  bool sawCancelFail = false;

private:
  void checkExit(Warp &last);

  bool allowsNextLaunch = false;
};

/// Asynchronous work that ends by signalling an mbarrier.
struct Signal {
  MBarrier *barrier = nullptr;
  Warp *issuer = nullptr;
  uint32_t pc = 0;
  // A bulk copy.
  Transfer transfer;
  AccessId access = 0;
  uint32_t bytes = 0;
  /// The block that the data goes to, if it is the peer of the barrier's.
  Block *peer = nullptr;
  // The arrivals that follow the issuer's first `copies` `cp.async`s.
  uint32_t arrivals = 0;
  int32_t copies = 0;
  /// What it publishes. Only a `tcgen05.commit` tells all that its issuer knew.
  Clock known;
};

/// Room for one cluster on the card. It runs one cluster of the grid after another.
class Cluster {
public:
  Cluster(Grid &grid, unsigned firstSm, Dim3 extent);
  /// The number counts regular clusters. A preferred one takes that of the first that it replaces.
  void start(uint64_t clusterNumber);
  /// Runs for a while. Among other launches, it stops and gives false once it only waits for them.
  bool run();
  bool finished() const { return liveWarps == 0; }

  void send(Signal signal);
  /// Applies `arrivals` and a change in the bytes owed, and ends the phase if that completes it.
  bool update(MBarrier &barrier, Warp &warp, int64_t arrivals, int64_t bytes);
  void tryReleaseClusterBarrier();
  /// Something has happened that may unblock a warp.
  void noteEvent();
  Agent newAgent() { return agents++; }

  Grid &grid;
  const unsigned firstSm;
  const Dim3 extent;
  /// How many clusters of this extent the grid would have, and which of them this is.
  const Dim3 count;
  Dim3 index;
  ClusterId id;
  std::vector<Block> blocks;
  unsigned liveWarps = 0;
  AccessLog log;
  std::deque<Signal> signals;
  /// `barrier.cluster`
  uint32_t barrierPhases = 0;
  Clock barrierArrived, barrierCompleted;
  /// Within the cluster, it stands for every flag and atomic in memory.
  Clock flags;

private:
  bool hasSignalledOthers(uint64_t signalsBefore) const;
  bool runRound();
  void deliver(Signal &signal);
  void deliverOne();
  std::deque<Signal>::iterator firstArrivalOf(const Warp *issuer);

  std::vector<Warp *> order;
  Agent agents = 0;
  uint64_t events = 0;
  unsigned stalls = 0;
};

/// One launch.
class Grid {
public:
  Grid(const Operation &operation, const Options &options, GlobalMemory &memory,
       GlobalHistory &history);
  /// All of it, as the only work on the card.
  Status run();

  // Or, among other launches:
  Status start();
  /// Runs one of `resident` for a while, and gives whether it did more than wait. It may set
  /// `fault`.
  bool takeTurn(Cluster &cluster);
  bool finished() const { return clustersDone == clusterCount.count(); }
  void addTo(Counts &counts) const;
  /// Drops a cluster that has not started, and gives its first block; nothing if that fails.
  std::optional<Dim3> cancelCluster();

  uint64_t random(uint64_t bound);
  enum class Timing : uint8_t { Late, Early, Random };
  Timing timing() const { return Timing(options.seed % 3); }
  /// Whether a sum is fused with a product that it adds, and with which if it adds two.
  enum class Fusion : uint8_t { Never, PreferFirst, PreferSecond };
  Fusion fusion() const { return Fusion(options.seed % 3); }
  bool completesAtOnce() {
    return timing() == Timing::Early || (timing() == Timing::Random && random(4) == 0);
  }

  const Operation &operation;
  const Kernel &kernel;
  const Launch &launch;
  const Options &options;
  GlobalMemory &memory;
  GlobalHistory &history;
  const Limits limits;
  Dim3 clusterExtent, clusterCount;
  std::vector<uint8_t> parameters;
  uint32_t launchRegisters = 0;
  Status fault;
  uint64_t instructions = 0, bytesLoaded = 0;
  /// Whether any warp has waited for the previous kernel.
  bool hasWaited = false;
  /// How often each instruction ran.
  std::vector<uint64_t> runs;
  /// Reads of flags since memory or a barrier last changed.
  uint64_t idlePolls = 0, polls = 0;
  std::deque<Cluster> resident;

  /// How it stands with the launches before and after it.
  struct {
    /// What a warp knows from its start, and after `griddepcontrol.wait`.
    Knowledge atStart, afterWait;
    bool previousHasEnded = true;
    /// The blocks that allow the next launch, and whether one of them had not waited by then.
    uint64_t blocksAllowingNext = 0;
    bool allowedNextBeforeWait = false;
    /// What its warps knew when they exited.
    Knowledge learned;
  } stream;

private:
  Status checkLaunch() const;
  void makeResident(uint64_t room);
  /// How many regular clusters one of this extent stands for.
  uint64_t regularIn(Dim3 extent) const { return extent.count() / clusterExtent.count(); }
  void startNext(Cluster &cluster);

  uint64_t randomState;
  /// These count regular clusters. All that a preferred one could replace count as started
  /// together.
  uint64_t clustersStarted = 0, clustersDone = 0;
  std::deque<uint64_t> leftOver; ///< Those of them that still wait for a regular cluster's SMs.
};

/// SplitMix64, so that a seed means the same on every host.
uint64_t nextRandom(uint64_t &state, uint64_t bound);

/// The blocks of a launch that one SM holds at a time.
uint32_t blocksPerSm(const Kernel &kernel, uint64_t threads, uint64_t dynamicSharedBytes);

/// Says who waits for what, in a cluster where no warp can go on.
Fault explainDeadlock(const Cluster &cluster);

/// The coordinates of item `number` in a box, with x fastest.
inline Dim3 unflatten(uint64_t number, Dim3 extent) {
  return {uint32_t(number % extent.x), uint32_t(number / extent.x % extent.y),
          uint32_t(number / extent.x / extent.y)};
}

} // namespace tkc::sim
