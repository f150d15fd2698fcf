// How many registers each thread spends on tiles.
#pragma once

#include "analysis/GridContext.h"
#include "ir/Fusion.h"

#include "llvm/ADT/DenseSet.h"

namespace tkc::passes {

/// Scalars, addresses and the assembler's temporaries take about this many more.
constexpr int64_t kRegistersBesideTiles = 22;

/// Without MMAs, tiles of up to so many registers leave room for 20 or for 16 warps on an SM, which
/// can still hide memory.
constexpr int64_t kLightRegisters = 80, kHeavyRegisters = 104;
/// `wanted`, or less if the schedule leaves tiles less.
inline int64_t registersUpTo(const GridContext &grid, int64_t wanted) {
  return std::min(wanted, grid.schedule.registers - kRegistersBesideTiles);
}

/// Whether `tile` is loaded from the same place in every item and iteration.
bool isCommonLoad(const Value *tile);

/// Whether a large tile is only narrowed on its way to shared memory, a few registers at a time.
bool isWrittenAsMade(const Value *tile);

int64_t registersOf(const Value *tile);

class RegisterPressure {
public:
  RegisterPressure(const Block &block, const ir::Fusion &fusion);

  int64_t peak() const { return peak_; }
  /// The most, each time that a block runs.
  int64_t peakIn(const Block &block) const { return peaks_.lookup(&block); }
  int64_t liveAtStart(const Block &block) const { return atStart_.lookup(&block); }

private:
  struct Live {
    llvm::DenseSet<const Value *> tiles;
    int64_t registers = 0;
    bool plain = false; ///< The grid has no products.

    int64_t size(const Value *tile) const;
    void add(const Value *tile) { registers += tiles.insert(tile).second ? size(tile) : 0; }
    void remove(const Value *tile) { registers -= tiles.erase(tile) ? size(tile) : 0; }
  };
  void visit(const Block &block, Live &live);

  const ir::Fusion &fusion_;
  int64_t peak_ = 0;
  llvm::DenseMap<const Block *, int64_t> peaks_, atStart_;
};

} // namespace tkc::passes
