// Synchronisation between clusters, through words in global memory.
//
// A release leaves what its warp knows at the word, and an acquire that reads the word learns it,
// if the scope of each includes the other's GPU. A fence may do either part for a relaxed access.
// See "Release and Acquire Patterns" in the PTX manual.
#pragma once

#include "sim/Simulator.h"
#include "sim/machine/Knowledge.h"

#include "llvm/ADT/DenseMap.h"

namespace tkc::sim {

class Warp;

/// The threads with which an access may race or synchronise. An ordinary one has none.
enum class Scope : uint8_t { None, Block, Cluster, Gpu, System };

/// For the warp's own GPU, and for all.
struct ScopedKnowledge {
  Knowledge gpu, system;

  /// The parts that `scope` reaches.
  void join(const ScopedKnowledge &other, Scope scope) {
    if (scope >= Scope::Gpu) gpu.join(other.gpu);
    if (scope == Scope::System) system.join(other.system);
  }
};

/// What a warp's fences have to do with its relaxed accesses.
struct FlagState {
  /// What it knew at its last releasing fence, which its later writes pass on.
  ScopedKnowledge fenced;
  /// What its reads have come across, which an acquiring fence makes its own.
  ScopedKnowledge observed;
  /// The version of each flag that it last acquired, so that a spin learns nothing twice.
  llvm::SmallDenseMap<Address, uint64_t, 2> acquired;
};

class Flags {
public:
  void clear() { flags.clear(); }

  void read(Warp &warp, Address address, Scope scope, bool acquires) {
    if (!flags.empty() && scope >= Scope::Gpu) observe(warp, address, scope, acquires);
  }
  /// An atomic `updates` the word, which keeps what earlier releases left there.
  void write(Warp &warp, Address address, Scope scope, bool releases, bool updates);
  static void fence(Warp &warp, Scope scope, bool acquires, bool releases);

  /// Counts the writes that a warp may be waiting for.
  uint64_t signals = 0;

private:
  struct Flag {
    llvm::SmallDenseMap<uint32_t, Knowledge, 1> byGpu;
    Knowledge system;
    uint64_t version = 0;
  };

  void observe(Warp &warp, Address address, Scope scope, bool acquires);

  llvm::DenseMap<Address, Flag> flags;
};

} // namespace tkc::sim
