// Finds races on shared memory. Each byte remembers its last write and the reads since; a new
// access must be ordered after those that it conflicts with.
//
// An asynchronous access has no end until a wait, or an mbarrier's phase, gives it one. So a race
// is found whenever the program allows it, whatever order this run happened to take.
#pragma once

#include "sim/machine/Clock.h"
#include "sim/machine/Lanes.h"

#include <memory>

namespace tkc::sim {

class Warp;
struct Block;

/// What one instruction of one warp did to shared memory.
struct Access {
  // clang-format off
  enum Kind : uint8_t {
    Load, Store, AtomicLoad, Atomic, BarrierInit, CpAsync, BulkWrite, BulkRead, MmaRead,
    TensorRead, TensorReadOfA,
  };
  // clang-format on

  Kind kind = Load;
  const Warp *warp = nullptr;
  uint32_t pc = 0;
  /// The lanes that have not waited for it yet. The record is kept while there are any.
  Lanes pending = 0;
  /// It is over for whoever knows either: when its warp saw it end, or a barrier's phase.
  Epoch done, signalled;
  /// The last `Accessor` that found itself ordered after it.
  uint64_t clearedBy = 0;

  bool usesAsyncProxy() const { return kind >= BulkWrite; }
  bool isAtomic() const { return kind == AtomicLoad || kind == Atomic; }
};

/// An index in an `AccessLog`. 0 is none.
using AccessId = uint32_t;

/// The history of one block's shared memory. Bytes share a cell until an access tells them apart.
class Shadow {
public:
  static constexpr unsigned anyLane = warpSize;

  struct Cell {
    AccessId write : 26;
    uint32_t writerLane : 6;
    /// A list in the `AccessLog`.
    uint32_t readers;
  };

  void reset(uint32_t bytes);

  /// Calls `visit(cell, address, bytes)` over the range, until it returns false.
  template <typename Visit> bool forCells(uint32_t address, uint32_t bytes, Visit visit) {
    for (const uint32_t end = address + bytes; address < end;) {
      const uint32_t granule = address / granuleBytes;
      const uint32_t stop = std::min(end, (granule + 1) * granuleBytes);
      if ((address | stop) & (cellBytes[granule] - 1U)) split(granule, address | stop);
      for (const uint32_t step = cellBytes[granule]; address < stop; address += step)
        if (!visit(at(address), address, step)) return false;
    }
    return true;
  }

  /// Makes one cell of each granule that lies wholly in the range. Its cells must be equal.
  void merge(uint32_t address, uint32_t bytes);
  uint32_t bytes() const { return cellBytes.size() * granuleBytes; }

private:
  static constexpr uint32_t granuleBytes = 16;

  /// The first cells of all granules are adjacent, since most granules have only that one.
  Cell &at(uint32_t address) {
    return cells[address % granuleBytes * cellBytes.size() + address / granuleBytes];
  }
  void split(uint32_t granule, uint32_t boundaries);

  std::vector<uint8_t> cellBytes;
  std::vector<Cell> cells;
};

/// The accesses that a cluster's shadows refer to. Lists of readers are immutable and shared, so
/// an instruction that reads a whole tile makes a few nodes, not one for each cell.
class AccessLog {
public:
  Access &operator[](AccessId id) { return accesses[id]; }
  void reset();
  /// Frees the records that no cell refers to, if there are enough to be worth it.
  void collect(std::vector<Block> &blocks);

private:
  friend class Accessor;

  struct Node {
    AccessId access = 0;
    uint32_t next = 0;
    /// What the `Accessor` numbered `visitor` replaced this list with.
    uint32_t replacement = 0;
    uint64_t visitor = 0;
  };

  AccessId add(const Access &access);
  uint32_t prepend(AccessId access, uint32_t list);

  std::vector<Access> accesses;
  std::vector<Node> nodes;
  std::vector<uint32_t> freeAccesses, freeNodes;
  uint64_t accessors = 0;
  size_t addedSinceCollection = 0;
};

/// Checks and records the current instruction's accesses. A false result means that a fault has
/// been reported.
class Accessor {
public:
  /// `pending` makes the access asynchronous.
  Accessor(Warp &warp, Access::Kind kind, Lanes pending = 0);

  bool read(Block &block, uint32_t address, uint32_t bytes, unsigned lane = Shadow::anyLane);
  /// Given the new `data`, a store of what an unordered store has already put there is no race.
  bool write(Block &block, uint32_t address, uint32_t bytes, unsigned lane = Shadow::anyLane,
             const uint8_t *data = nullptr);
  /// A write that needs the old value.
  bool update(Block &block, uint32_t address, uint32_t bytes, unsigned lane);
  /// Checks that the mbarrier at `address` is ordered after its `mbarrier.init`, and still intact.
  bool useBarrier(Block &block, uint32_t address);

  /// The record of this access, or 0 if nothing was recorded.
  AccessId id() const { return self; }

private:
  enum class Verdict : uint8_t { Ordered, Unfinished, Unordered, OtherLane, Unfenced, Unreleased };

  void begin(Block &block);
  Verdict judge(AccessId id, unsigned earlierLane, unsigned lane, bool needsData);
  Verdict judgeVisibility(const Access &earlier, Epoch end) const;
  bool reportUnwritten(const Block &block, uint32_t address);
  bool seesEqualStore(uint32_t readers);
  uint32_t withThisReader(uint32_t readers);
  uint32_t withOtherAtomics(Shadow::Cell cell);
  bool followsAtomics(uint32_t readers, const Block &block, uint32_t address);
  bool followsReaders(uint32_t readers, const Block &block, uint32_t address);
  bool report(Verdict verdict, AccessId id, const Block &block, uint32_t address);

  Warp &warp;
  AccessLog &log;
  Access::Kind kind;
  Lanes pending;
  bool enabled;
  uint64_t number;
  AccessId self = 0;
};

} // namespace tkc::sim
