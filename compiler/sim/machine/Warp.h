// A warp: its registers, the paths that its lanes have taken, and what it knows of other warps.
#pragma once

#include "sim/machine/Flags.h"
#include "sim/machine/MmaQueue.h"
#include "sim/machine/TensorMemory.h"
#include "sim/machine/Transfers.h"

#include <cstring>

namespace tkc::sim {

struct Block;
class Cluster;
class Grid;
struct MBarrier;

/// The generic addresses of the spaces other than global. Each window spans 2^32 bytes.
constexpr Address windowOf(Space space) {
  switch (space) {
  case Space::Shared:
  case Space::Cluster: return Address{1} << 32;
  case Space::Local: return Address{2} << 32;
  case Space::Param: return Address{3} << 32;
  default: return 0;
  }
}

/// A shared address carries its block's rank in the cluster from this bit up.
constexpr unsigned rankShift = 24;

/// Where an address leads. Null after a fault.
struct Location {
  uint8_t *host = nullptr;
  /// For shared memory: whose, and the address without the rank.
  Block *block = nullptr;
  uint32_t address = 0;
  /// For global memory: the address, which is never 0.
  Address global = 0;

  explicit operator bool() const { return host != nullptr; }
};

/// Why lanes cannot go on, for the report of a deadlock.
struct Obstacle {
  enum Kind : uint8_t {
    None,
    OtherLanes,
    NamedBarrier,
    ClusterBarrier,
    Phase,
    Registers,
    Columns,
    Peer,
    PreviousKernel
  };

  Kind kind = None;
  /// The missing lanes, the barrier's number or address, or the registers or columns asked for.
  uint32_t detail = 0;
};

class Warp {
public:
  /// Lanes that are at the same instruction.
  struct Path {
    uint32_t pc = 0;
    Lanes lanes = 0;
    bool ready = true;
    Obstacle obstacle;
  };

  Warp(Block &block, unsigned index);
  /// Starts the kernel again, for the block that `block` now stands for.
  void start();
  /// Runs about `budget` instructions, or until every lane is blocked. Returns how many ran.
  uint64_t run(uint64_t budget);

  // Registers. `T` is `uint32_t` or `uint64_t`, to match the operand's width.
  const void *row(Operand operand) const {
    return (operand.constant ? constants : registers.data()) + operand.row;
  }
  void *row(Operand operand) {
    return const_cast<void *>(static_cast<const Warp *>(this)->row(operand));
  }
  template <typename T> T get(Operand operand, unsigned lane) const {
    T value;
    std::memcpy(&value, static_cast<const char *>(row(operand)) + lane * sizeof(T), sizeof(T));
    return value;
  }
  uint64_t get(Operand operand, unsigned lane) const {
    return operand.wide ? get<uint64_t>(operand, lane) : get<uint32_t>(operand, lane);
  }
  void set(Operand operand, unsigned lane, uint64_t value) {
    if (operand.wide)
      std::memcpy(static_cast<char *>(row(operand)) + lane * 8, &value, 8);
    else
      registers[operand.row].lanes[lane] = uint32_t(value);
  }
  template <typename T> void set(Operand operand, Lanes lanes, const T (&values)[warpSize]) {
    auto *to = static_cast<char *>(row(operand));
    if (lanes == allLanes)
      std::memcpy(to, values, sizeof(values));
    else
      for (const unsigned lane : EachLane{lanes})
        std::memcpy(to + lane * sizeof(T), &values[lane], sizeof(T));
  }
  void setPredicate(Operand operand, unsigned lane, bool value) {
    set(operand, lane, value ? allLanes : 0);
  }
  Lanes lanesWhere(Operand predicate) const;

  // Memory.
  Address addressOf(const MemoryOperand &operand, unsigned lane) const {
    const Address address = get(operand.base, lane) + operand.offset;
    return operand.base.wide ? address : uint32_t(address);
  }
  /// Checks bounds and alignment. `what` names the access in a fault.
  Location locate(Space space, Address address, uint32_t bytes, uint32_t alignment, unsigned lane,
                  const char *what);
  /// The same, for an access that writes.
  Location locateWrite(const MemoryOperand &operand, uint32_t bytes, uint32_t alignment,
                       unsigned lane, const char *what) {
    return locateWrite(operand.space, addressOf(operand, lane), bytes, alignment, lane, what);
  }
  Location locateWrite(Space space, Address address, uint32_t bytes, uint32_t alignment,
                       unsigned lane, const char *what);
  /// Whether an earlier kernel may still be using the buffer at a global address.
  bool precedesWait(Address address) const;
  Location locate(const MemoryOperand &operand, uint32_t bytes, unsigned lane, const char *what) {
    return locate(operand.space, addressOf(operand, lane), bytes, bytes, lane, what);
  }
  /// Also checks that the address is in shared memory.
  Location locateShared(Space space, Address address, uint32_t bytes, uint32_t alignment,
                        unsigned lane, const char *what);
  Location locateBarrier(const MemoryOperand &operand, unsigned lane) {
    return locateShared(operand.space, addressOf(operand, lane), 8, 8, lane, "mbarrier");
  }
  /// The initialised mbarrier at a shared location, or null after a fault.
  MBarrier *barrierAt(const Location &location);
  /// Whether a multicast mask names some blocks, and only those of the cluster.
  bool checkMulticast(uint32_t ranks);

  // Ordering.
  Epoch now() const { return {agent, time}; }
  /// Counts this warp's `cp.async`s.
  Agent copyAgent() const { return agent + 1; }
  void tick() { clock.learn({agent, ++time}); }
  void fence(Clock::Order order) {
    clock.fence(order);
    tick();
  }
  void release(Clock &into) {
    into.join(clock);
    tick();
  }
  void acquire(const Clock &from) {
    clock.join(from);
    tick();
  }
  /// What had happened before this kernel, as far as the warp may rely on it.
  const Knowledge &knownFromStream() const;
  /// The instruction may be one turn of a spin on memory.
  void notePoll();

  // Faults, placed at the current instruction.
  Step fail(std::string name, std::string message);
  void note(uint32_t at, std::string message);
  Step waitFor(Obstacle::Kind kind, uint32_t detail = 0) {
    obstacle = {kind, detail};
    return Step::Blocked;
  }
  /// Such as "role `math` (warp 5 of block 2)".
  std::string name() const;
  /// Such as "`a` + 128".
  std::string describe(const Block &owner, uint32_t address) const;

  Block &block;
  Cluster &cluster;
  Grid &grid;
  const unsigned index;

  /// The current instruction.
  uint32_t pc = 0;
  Lanes live = 0;
  llvm::SmallVector<Path, 4> paths;
  /// Stands for the time in `%clock`, so that waiting for other warps takes none.
  uint64_t executed = 0;

  Clock clock;
  CopyQueue copies, bulkStores;
  MmaQueue mmas;
  uint64_t mmasIssued = 0;
  TensorWork tensor;
  /// A `fence` has made this warp's later atomics and flags into releases.
  bool hasFenced = false;
  FlagState flags;
  /// Its `mbarrier.try_wait`s return false rather than block.
  bool waitsGiveUp = false;
  enum class BarrierState : uint8_t { Outside, Waiting, Released } barrierState = {};
  /// The true predicates and the threads at the named barrier that released it.
  uint32_t barrierVotes = 0, barrierThreads = 0;
  uint32_t clusterArrivals = 0, clusterWaits = 0;
  uint32_t registersPerThread = 0;

private:
  uint64_t presetValue(const Preset &preset, unsigned lane) const;
  void addPath(Path path);
  void runPath(Path path, uint64_t stop);
  bool gather(const Instruction &instruction, Lanes lanes);
  void branch(const Instruction &instruction, Lanes lanes);
  Location locateInCluster(Space space, uint32_t address, uint32_t bytes, unsigned lane,
                           const char *what);
  Location refuse(const char *fault, const char *what, uint32_t bytes, unsigned lane,
                  const std::string &problem);

  const Kernel &kernel;
  const Row *constants;
  std::vector<Row> registers;
  std::vector<uint8_t> local;
  Agent agent;
  int32_t time = 0;
  uint32_t polls = 0;
  Obstacle obstacle;
};

} // namespace tkc::sim
