// Every scheduling choice for one grid, as a plain value. `plan` fills it and the passes apply it.
#pragma once

#include "support/Shape.h"

#include <vector>

namespace tkc::passes {

struct Schedule {
  struct Product {
    bool swap = false;                     ///< Computed as (b.T @ a.T).T.
    int64_t rowParts = 1, columnParts = 1; ///< Of the result as written.
    bool late = false;                     ///< It, and all that depends on it, runs one trip late.

    /// Its left operand, the same in every trip, is read into registers once.
    bool holdsLeft = false;

    bool operator==(const Product &) const = default;
  };

  int64_t warps = 4; ///< Math warps, of each task.
  int64_t tasks = 1; ///< See Tasks.h.
  int64_t ctas = 1;  ///< Resident on an SM.
  int64_t loaderWarps = 0;
  bool loadsAhead = false; ///< With no loader role, the math warps fill the channels themselves.
  bool oneRing = false;    ///< All the large tiles of a trip share a ring, and so one wait.
  /// For each thread of the math role and of the loader. They differ only if registers move.
  int64_t registers = 0, loaderRegisters = 0;
  /// Work may run out of source order while live tiles stay within this many registers.
  int64_t overlapRegisters = 0;
  std::vector<Product> products; ///< In source order.

  bool persistent = false;
  bool dynamic = false; ///< CTAs claim items from a counter.
  /// This many neighbours along a grid variable share their loads.
  int64_t cluster = 1;
  int clusterVariable = -1;
  /// If there is one, the cluster is two items along that variable, and the rest along this.
  int pairsVariable = -1;
  /// The CTAs of a cluster that hold one item's tiles between them. `warps` counts those of all.
  int64_t spread = 1;

  /// Results lie in tensor memory, and one more role issues the products.
  bool tensorMemory = false;
  bool pair = false;          ///< The two CTAs of a cluster each load half of every right operand.
  bool issuesAhead = false;   ///< Products of loaded operands start a trip before their readers.
  bool sharesColumns = false; ///< Results whose lives do not overlap take the same columns.
  bool operandsInColumns = false; ///< Computed left operands go to tensor memory, not shared.
  bool wideSteps = false, collector = false, earlyRelease = false;
  bool exclusive = false; ///< Allowed; taken only where the room is used.

  bool bulkStores = false; ///< Shared memory has room to stage stores for TMA.
  bool lateStores = false; ///< An item's last store leaves under the next item's first loop.

  bool operator==(const Schedule &) const = default;
  int64_t allMathWarps() const { return warps * tasks; }
  /// A cluster's items along a grid variable, and how far apart their CTAs' ranks are.
  int64_t clusterAlong(int variable) const {
    const int64_t pairs = pairsVariable >= 0 ? cluster / 2 : 1;
    return variable == clusterVariable ? cluster / pairs : variable == pairsVariable ? pairs : 1;
  }
  int64_t clusterBefore(size_t variable) const {
    return variable == 0
               ? 1
               : clusterBefore(variable - 1) * clusterAlong(static_cast<int>(variable - 1));
  }
  int64_t rankStep(int variable) const { return variable == pairsVariable ? 2 : 1; }
  bool hasLoader() const { return loaderWarps > 0; }
  /// The warps that fill channels; 0 if loads go straight to registers.
  int64_t fillingWarps() const { return loadsAhead ? warps : loaderWarps; }
  bool hasRoles() const { return hasLoader() || tensorMemory; }
  bool movesRegisters() const { return hasRoles() && loaderRegisters != registers; }
};

} // namespace tkc::passes
