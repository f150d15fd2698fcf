// A block's tensor memory: its cells, its allocations, and the races on it.
//
// Every tcgen05 operation takes effect when it is issued. That is sound because it holds its cells
// until a wait or a commit ends it, and any use of them before then is reported.
#pragma once

#include "sim/machine/Clock.h"

#include <array>
#include <bitset>
#include <map>
#include <optional>
#include <string>

namespace tkc::sim {

class Warp;
struct Block;

/// What a warp has asked of the tensor core, and what it may rely on there.
struct TensorWork {
  /// Counts operations that end in order.
  struct Stream {
    Epoch next(Warp &warp);

    /// No agent is made until the first operation.
    Epoch issued{0, 0}, awaited{0, 0};
  };
  /// The operand that a `.collector::*::fill` has kept: where it is, and its shape and type.
  using Collected = std::optional<std::pair<uint64_t, uint32_t>>;
  /// One thread's MMAs, copies and commits. A commit covers no other thread's.
  struct Issuer {
    Stream operations, readsOfA;
    Collected a, b;
  };

  /// `tcgen05.fence::before_thread_sync`
  void publish(Clock &clock) const;

  Stream loads, stores;
  std::map<unsigned, Issuer> issuers;
  /// The warp's clock at its last `tcgen05.fence::after_thread_sync`.
  Clock fenced;
};

/// `(lane << 16) | column`
struct TensorAddress {
  explicit TensorAddress(uint32_t bits) : lane(bits >> 16), column(bits & 0xffff) {}

  uint32_t lane, column;
};

class TensorMemory {
public:
  static constexpr uint32_t lanes = 128, ordinaryColumns = 512, mostColumns = 576;
  /// No instruction touches less than a band of lanes.
  static constexpr uint32_t bandLanes = 16, bands = lanes / bandLanes;
  /// Bit `i` stands for band `i`.
  using Bands = uint8_t;
  static constexpr Bands allBands = 0xff;

  struct Use {
    /// `Operand` is an MMA's read of A or of scales. `Result` and `Sum` are its uses of D.
    enum Kind : uint8_t { Load, Operand, Store, Copy, Result, Sum, Free };

    Kind kind = Load;
    /// It is over for whoever knows this.
    Epoch end;
    uint32_t first = 0, count = 0;
    /// MMAs that agree on this, D's address and shape, run in order.
    uint64_t accumulator = 0;
    const Warp *warp = nullptr;
    uint32_t pc = 0;
    /// A copy that an MMA of its warp has read, and so precedes whatever that MMA does.
    bool consumed = false;

    bool writes() const { return kind >= Store; }
  };

  struct Allocation {
    uint32_t first = 0, count = 0;
    bool exclusive = false;
    const Warp *warp = nullptr;
    uint32_t pc = 0;
    Epoch made;
  };

  explicit TensorMemory(Block &block) : block(block) {}
  void reset();

  /// The cells of one lane.
  uint32_t *row(uint32_t lane) { return &cells[size_t{lane} * mostColumns]; }

  /// Where `count` columns could go. `choice` picks among the places.
  std::optional<uint32_t> findRoom(uint32_t count, bool exclusive, uint64_t choice) const;
  /// Fills the columns with NaN.
  void allocate(const Allocation &allocation);
  /// These check and record the current instruction's use. False means that a fault was reported.
  bool free(Warp &warp, uint32_t first, uint32_t count, bool exclusive);
  bool use(Warp &warp, Bands touched, Use use);

  std::vector<Allocation> allocations;
  /// The latest allocation, even if it has been freed.
  Allocation latest;
  bool relinquished = false;
  /// For a pair: the allocations and frees that this block has begun, the columns of the last of
  /// them, and the warp that is waiting there for the peer.
  uint32_t meetings = 0;
  std::array<uint32_t, 2> meetingColumns = {};
  const Warp *waiter = nullptr;

private:
  bool isAllocated(uint32_t first, uint32_t count) const;
  bool follows(Warp &warp, const Use &earlier, const Use &later, unsigned band) const;
  void record(unsigned band, const Use &use);
  std::string describe(const Warp &warp, unsigned band, uint32_t column) const;

  Block &block;
  std::vector<uint32_t> cells;
  /// For each band: the last write of each column, and the reads since.
  std::array<std::vector<Use>, bands> history;
  std::array<std::bitset<mostColumns>, bands> written;
};

} // namespace tkc::sim
