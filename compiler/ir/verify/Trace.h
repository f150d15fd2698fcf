// Runs one role's control flow on made-up inputs, and lists what it does to channels and memory.
//
// Scalars are computed as the GPU would, so every path that is taken is one that some input takes.
// Tiles are not computed: a scalar that comes from one, or from a tensor, is made up too, and is
// the same in every role.
#pragma once

#include "ir/verify/Actors.h"
#include "ir/verify/Inputs.h"

namespace tkc::ir {

/// Bytes of shared memory, or columns of tensor memory, that an op touches.
struct Footprint {
  const Value *address;
  int64_t begin, end;
  int64_t slot; ///< How many slots its role had taken from the channel before this one; or kNoSlot.
};
constexpr int64_t kNoSlot = -1;

struct Event {
  const Op *op;
  /// Of a channel's step or a TMA load: as for a footprint. Of a use of an MMA's result: how many
  /// MMAs the role had started with that one.
  int64_t number = kNoSlot;
  llvm::SmallVector<Footprint, 2> footprints;
  /// Of an access to a tensor: the first and the end of its elements along each axis.
  llvm::SmallVector<std::pair<int64_t, int64_t>, 0> box;

  enum class Kind : uint8_t { Run, UseResult, NextItem } kind = Kind::Run;
  /// Whose barriers a step uses, if its channel has some for each group of math warps.
  int64_t group = 0;
};

struct Trace {
  std::vector<Event> events;
  bool complete = true; ///< A long run is cut short.
};

/// A trace for each actor.
std::vector<Trace> trace(const Op &grid, llvm::ArrayRef<Actor> actors, const Inputs &inputs);

} // namespace tkc::ir
