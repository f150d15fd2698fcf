// The modifiers that say how an instruction orders memory.
#pragma once

#include "sim/isa/Decoder.h"
#include "sim/machine/Cluster.h"

namespace tkc::sim {

struct Semantics {
  /// It may race with other strong accesses.
  bool strong = false;
  bool acquires = false, releases = false;
  Scope scope = Scope::Block;

  bool beyondBlock() const { return scope > Scope::Block; }
  /// As the history of global memory wants it.
  Scope reach() const { return strong ? scope : Scope::None; }

  /// Takes the modifiers. The receiver gives the defaults.
  Semantics decode(Decoder &d) const {
    Semantics result = *this;
    if (const auto order = d.choose({"relaxed", "acquire", "release", "acq_rel", "sc", "volatile"}))
      result = {true, *order == 1 || *order == 3 || *order == 4, *order >= 2 && *order <= 4,
                *order == 5 ? Scope::System : scope};
    if (const auto named = d.choose({"cta", "cluster", "gpu", "sys", "gl"}))
      result.scope = *named == 4 ? Scope::Gpu : Scope(*named + 1);
    d.ignore({"weak", "mmio"});
    return result;
  }

  /// For a write to a flag.
  void release(Warp &warp) const {
    if (releases && beyondBlock()) warp.fence(Clock::ClusterReleased);
    if (releases || (strong && warp.hasFenced)) warp.release(warp.cluster.flags);
  }
  /// For a read of a flag.
  void acquire(Warp &warp) const {
    if (acquires) warp.acquire(warp.cluster.flags);
    if (strong) warp.notePoll();
  }

  // One lane's access to global memory. A false result means that a fault has been reported.

  bool load(Warp &warp, Address address, uint32_t bytes) const {
    GlobalHistory &history = warp.grid.history;
    if (!history.read(warp, address, bytes, GlobalHistory::Kind::Load, reach())) return false;
    if (strong) history.flags.read(warp, address, scope, acquires);
    return true;
  }
  bool store(Warp &warp, Address address, uint32_t bytes, bool changes) const {
    GlobalHistory &history = warp.grid.history;
    if (!history.store(warp, address, bytes, reach(), changes)) return false;
    if (strong) history.flags.write(warp, address, scope, releases, /*updates=*/false);
    return true;
  }
  bool update(Warp &warp, Address address, uint32_t bytes) const {
    GlobalHistory &history = warp.grid.history;
    if (!history.access(warp, address, bytes, GlobalHistory::Kind::Atomic, scope)) return false;
    history.flags.read(warp, address, scope, acquires);
    history.flags.write(warp, address, scope, releases, /*updates=*/true);
    return true;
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
