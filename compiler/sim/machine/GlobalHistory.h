// Finds races on global memory. Each byte remembers its last write, and the atomics and reads
// since. A new access must be ordered after those that it conflicts with.
//
// While one kernel runs alone, reads are not recorded, so the operands that it only reads cost
// nothing. A read that races with a write is then found only in runs where the write comes first.
#pragma once

#include "sim/machine/Clock.h"
#include "sim/machine/Flags.h"
#include "sim/machine/GlobalMemory.h"

namespace tkc::sim {

struct Operation;

class GlobalHistory {
public:
  /// Forgets everything, since all work has ended.
  void reset(bool withReads);

  enum class Kind : uint8_t { Load, TmaLoad, Store, Atomic, TmaStore, TmaReduction };

  // A false result means that a fault has been reported.
  bool read(Warp &warp, Address address, uint32_t bytes, Kind kind = Kind::Load,
            Scope scope = Scope::None) {
    const uint64_t slot = GlobalMemory::slotOf(address);
    return !(recordsReads || (slot < touched.size() && touched[slot])) ||
           access(warp, address, bytes, kind, scope);
  }
  /// An ordinary store that leaves memory as it is races with nothing.
  bool store(Warp &warp, Address address, uint32_t bytes, Scope scope, bool changes);
  /// For any kind. An asynchronous write is over for whoever knows `end`.
  bool access(Warp &warp, Address address, uint32_t bytes, Kind kind, Scope scope,
              std::optional<Epoch> end = std::nullopt);
  /// A write by an operation that is no kernel, which starts with `known`.
  Status overwrite(const Operation &operation, const Knowledge &known, const GlobalMemory &memory,
                   Address address, uint64_t bytes);

  Flags flags;

private:
  struct Event {
    const Operation *operation = nullptr;
    uint64_t cluster = 0;
    Dim3 block;
    uint32_t warp = 0, pc = 0;
    Epoch end;
    Kind kind = Kind::Store;
    Scope scope = Scope::None;

    ClusterId clusterId() const;
    bool reads() const { return kind <= Kind::TmaLoad; }
    bool byTma() const { return kind == Kind::TmaLoad || kind >= Kind::TmaStore; }
    /// Whether the two may happen in any order.
    bool commutesWith(const Event &other) const;
    std::string noun() const;
    std::string actor() const;
    Place place() const;
    bool operator==(const Event &) const = default;
  };
  /// A byte's history, newest first. Bytes share these lists, which never change.
  struct Node {
    uint32_t event = 0, older = 0;
    /// Past the run of older events that commute with just what this one does.
    uint32_t beyondRun = 0;
    /// The last event that followed this list, and the list that it left.
    uint32_t visitor = 0, successor = 0;
  };
  enum class Verdict : uint8_t { Ordered, Unordered, Unfenced };
  using Judge = llvm::function_ref<Verdict(const Event &earlier)>;
  struct Conflict {
    Verdict verdict;
    uint32_t event;
    Address address;
  };

  static constexpr uint32_t pageBytes = 256;
  /// For each byte, an index in `nodes`, or 0.
  using Page = std::array<uint32_t, pageBytes>;

  /// Null if it has no history, unless `make`.
  uint32_t *cellAt(Address address, bool make);
  std::optional<Conflict> apply(const Event &event, Address address, uint64_t bytes, Judge judge);
  std::optional<Conflict> findConflict(const Event &event, uint32_t list, Judge judge) const;
  uint32_t extend(uint32_t list);
  Fault describe(const Event &event, const Conflict &conflict, const GlobalMemory &memory) const;

  bool recordsReads = false;
  llvm::DenseMap<Address, std::unique_ptr<Page>> pages;
  /// By `GlobalMemory::slotOf`: whether the buffer has a page.
  std::vector<bool> touched;
  std::vector<Event> events;
  std::vector<Node> nodes;
};

} // namespace tkc::sim
