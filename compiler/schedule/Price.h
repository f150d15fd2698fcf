// How many cycles an SM takes over one work item, from its ordered IR.
//
// For each block, count the cycles of each unit (tensor cores, issue, special functions, shared
// memory, L2), and the length of one group's chain of dependent work. No two overlap perfectly, so
// they combine as a soft maximum. The model only has to rank.
#pragma once

#include "analysis/GridContext.h"
#include "lower/async/SharedMemory.h"

namespace tkc::passes {

struct Price {
  struct Unit {
    enum Kind : uint8_t { Hardware, Chain, Latency };

    const char *name;
    double cycles;
    Kind kind = Hardware;
  };
  /// One op, on the chain of one group's work.
  struct Step {
    const Op *op;
    double begin, end;
    double tensorCycles, l2Cycles; ///< What it asks of those, for the whole CTA.
  };

  /// For the CTAs that share an SM to run the block once each, without its loops.
  double cycles = 0;
  /// For one iteration of each loop in the block.
  std::vector<Price> loops;
  /// The loop whose body the block is, if any.
  const Op *loop = nullptr;
  /// The part of `cycles` in which every warp waits.
  double stalls = 0;
  /// Whether the special function units are at least as busy as the tensor cores.
  bool boundBySpecialFunctions = false;
  /// What `cycles` was made from, for `tkc explain`.
  std::vector<Unit> units;
  std::vector<Step> steps;

  /// With a guess for each unknown trip count.
  double typical() const;
};

/// The iterations of a loop whose count is not known.
constexpr double kTypicalIterations = 24;

/// The cycles of a block whose units are busy for so long each.
double softMaximum(llvm::ArrayRef<Price::Unit> units, bool inTensorMemory);

Price priceBlock(const GridContext &grid, const SharedMemoryPlan &memory, const Block &block);
Price priceItem(const GridContext &grid);

} // namespace tkc::passes
