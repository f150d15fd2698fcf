// The modifiers that say how an instruction orders memory.
#pragma once

#include "sim/isa/Decoder.h"
#include "sim/machine/Cluster.h"

namespace tkc::sim {

struct Semantics {
  /// It may race with other strong accesses.
  bool strong = false;
  bool acquires = false, releases = false;
  /// Its scope reaches other blocks.
  bool beyondBlock = false;

  /// Takes the modifiers. The receiver gives the defaults.
  Semantics decode(Decoder &d) const {
    Semantics result = *this;
    if (const auto order = d.choose({"relaxed", "acquire", "release", "acq_rel", "sc", "volatile"}))
      result = {true, *order == 1 || *order == 3 || *order == 4, *order >= 2 && *order <= 4,
                beyondBlock};
    if (const auto scope = d.choose({"cta", "cluster", "gpu", "sys", "gl"}))
      result.beyondBlock = *scope > 0;
    d.ignore({"weak", "mmio"});
    return result;
  }

  /// For a write to a flag.
  void release(Warp &warp) const {
    if (releases && beyondBlock) warp.fence(Clock::ClusterReleased);
    if (releases || (strong && warp.hasFenced)) warp.release(warp.cluster.flags);
  }
  /// For a read of a flag.
  void acquire(Warp &warp) const {
    if (acquires) warp.acquire(warp.cluster.flags);
    if (strong) warp.notePoll();
  }
};

/// Takes the modifiers that steer caches, and returns whether a policy operand follows.
inline bool takeCacheHints(Decoder &d) {
  const bool hasPolicy = d.take("L2::cache_hint");
  d.ignore({"ca", "cg", "cs", "lu", "cv", "wb", "wt", "nc"});
  while (d.takePrefixed("L1::") || d.takePrefixed("L2::")) {
  }
  return hasPolicy;
}

} // namespace tkc::sim
