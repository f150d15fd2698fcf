// Finds races on global memory within a cluster. Each byte that the cluster has written remembers
// that write, and a later access must be ordered after it.
//
// Reads are not recorded, so the operands that a kernel only reads cost nothing. A read that races
// with a write is therefore found only in runs where the write comes first.
#pragma once

#include "sim/Simulator.h"
#include "sim/machine/Clock.h"

#include "llvm/ADT/DenseMap.h"

namespace tkc::sim {

class Warp;

class GlobalWrites {
public:
  void reset();

  // A false result means that a fault has been reported.
  bool read(Warp &warp, Address address, uint32_t bytes, bool byTma = false) {
    return pages.empty() || check(warp, address, bytes, byTma ? Kind::TmaLoad : Kind::Load);
  }
  /// A store that leaves memory as it is races with no other store.
  bool store(Warp &warp, Address address, uint32_t bytes, bool changes);
  /// It is over for whoever knows `end`.
  bool storeByTma(Warp &warp, Address address, uint32_t bytes, Epoch end);

private:
  enum class Kind : uint8_t { Load, TmaLoad, Store, TmaStore };
  struct Write {
    const Warp *warp = nullptr;
    uint32_t pc = 0;
    Epoch end;
    bool byTma = false;

    bool operator==(const Write &) const = default;
  };
  static constexpr uint32_t pageBytes = 256;
  /// For each byte, an index in `writes`, or 0.
  using Page = std::array<uint32_t, pageBytes>;

  bool check(Warp &warp, Address address, uint32_t bytes, Kind kind);
  bool follows(Warp &warp, const Write &earlier, Kind kind, Address address) const;
  void record(Address address, uint32_t bytes, const Write &write);

  llvm::DenseMap<Address, std::unique_ptr<Page>> pages;
  std::vector<Write> writes;
};

} // namespace tkc::sim
