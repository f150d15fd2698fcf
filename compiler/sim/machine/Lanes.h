// Sets of a warp's threads.
#pragma once

#include <bit>
#include <cstdint>

namespace tkc::sim {

constexpr unsigned warpSize = 32;

/// Bit `i` stands for lane `i`.
using Lanes = uint32_t;
constexpr Lanes allLanes = ~Lanes{0};

inline unsigned firstLane(Lanes lanes) { return std::countr_zero(lanes); }
inline bool hasLane(Lanes lanes, unsigned lane) { return lanes >> lane & 1; }

/// `for (unsigned lane : EachLane{lanes})`
struct EachLane {
  Lanes rest;

  EachLane begin() const { return *this; }
  static EachLane end() { return {0}; }
  unsigned operator*() const { return firstLane(rest); }
  void operator++() { rest &= rest - 1; }
  bool operator==(const EachLane &) const = default;
};

} // namespace tkc::sim
