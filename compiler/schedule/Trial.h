// Tries a schedule by lowering a copy of the grid, so that the plan and the passes cannot disagree.
#pragma once

#include "analysis/GridContext.h"

namespace tkc::passes {

struct Trial {
  Schedule schedule;
  /// For one item, with its share of the SM. Spilling and not fitting cost dearly.
  double cycles = 0;
  int64_t tileRegisters = 0; ///< At the peak.
  /// What keeping the last store for the next item would raise the peak to; 0 if it cannot be kept.
  int64_t withLateStore = 0;
  /// The most that one MMA in flight holds. The assembler can spill none of it.
  int64_t mmaRegisters = 0;
  Location mmaLocation;
  int64_t sharedBytes = 0;
  Ints ringDepths; ///< Of the loader's rings in loops.
  bool fitsShared = false;
  bool boundBySpecialFunctions = false; ///< Some outermost loop of MMAs is.
  bool guessed = false;                 ///< Some loop tries its old maximum first.
  bool copiesThroughRegisters = false;  ///< Some ring is filled neither by TMA nor by cp.async.
  bool lacksColumns = false;            ///< Of tensor memory.
};

/// Whether the assembler is left so few registers that it may spill.
bool isTight(const Trial &trial);

Trial tryOut(const GridContext &grid, const Schedule &schedule);

/// Lowers one more copy under the grid's schedule, and completes that with the choices which are
/// made on the way. Only now does the user hear of them.
void rehearse(GridContext &grid);

} // namespace tkc::passes
