// Copies that have been issued, and have not landed or have not been waited for.
#pragma once

#include "sim/machine/Reduction.h"
#include "sim/machine/Shadow.h"

#include <array>
#include <deque>

namespace tkc::sim {

/// The source is read at issue, and the destination written when the copy lands.
class Transfer {
public:
  /// Returns the zeroed bytes that will land at `to`. They move when more are staged.
  uint8_t *stage(uint8_t *to, uint32_t bytes);
  /// Does nothing the second time.
  void land();

  std::optional<Reduction> reduction;

private:
  std::vector<std::pair<uint8_t *, uint32_t>> pieces;
  std::vector<uint8_t> data;
};

/// A warp's `cp.async`s, or its bulk stores. Each lane counts its own groups.
class CopyQueue {
public:
  void push(Transfer transfer, AccessId access, Lanes lanes, Warp &warp);
  void commit(Lanes lanes);
  /// Retires all but the `newest` groups of each lane. With `readOnly`, the data need not land.
  void wait(Warp &warp, Lanes lanes, uint32_t newest, bool readOnly);
  /// Lands the first `count` copies that were ever pushed.
  void landFirst(int32_t count);
  void reset();

  int32_t pushed() const { return total; }
  /// Whoever knows this moment has seen the next copy land, through a wait without `readOnly`.
  Epoch nextLanding(Warp &warp);
  /// The instruction of a copy that some lane has not waited for.
  std::optional<uint32_t> unretired() const;

private:
  struct Entry {
    Transfer transfer;
    AccessId access;
    Lanes issuers, pending;
    uint32_t pc;
    int32_t number;
    std::array<uint32_t, warpSize> group;
  };

  std::deque<Entry> entries;
  std::array<uint32_t, warpSize> committed = {};
  int32_t total = 0, landed = 0;
  Agent landings = 0;
};

} // namespace tkc::sim
