// The values of a grid's integers in one work item and iteration, as far as the extents give them.
#pragma once

#include "interp/Binding.h"
#include "targets/Target.h"

#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/DenseSet.h"

namespace tkc::explain {

/// What is known of the call that is explained.
struct Call {
  interp::Binding binding;
  llvm::DenseSet<int64_t> unknownScalars; ///< Parameters whose entries in `binding` are made up.
};

/// Each grid variable and loop is at its middle, unless it is placed.
class Sample {
public:
  /// `call` is null without the extents.
  Sample(const Call *call, const Target &target) : call_(call), target_(target) {}

  /// Sets the index of a `for` or `parallel`, before anything is asked.
  void place(const ir::Op &loop, int64_t index) { known_[loop.body().argument(0)] = index; }

  std::optional<int64_t> integer(const ir::Value *scalar);
  /// The value that every element of a tile of bools has, if index arithmetic shows one.
  std::optional<bool> uniform(const ir::Value *mask, int depth = 0);

private:
  struct Interval {
    int64_t least, most;
  };

  std::optional<Bits> bits(const ir::Value *scalar, int depth);
  std::optional<Bits> compute(const ir::Value *scalar, int depth);
  /// Holds every element of an i32 tile.
  std::optional<Interval> interval(const ir::Value *tile, int depth);

  const Call *call_;
  const Target &target_;
  llvm::DenseMap<const ir::Value *, std::optional<Bits>> known_;
};

} // namespace tkc::explain
