// Every scheduling choice for one grid, as a plain value. `plan` fills it, and the passes that
// follow apply it. It is part of the IR's text, so compiling can resume after any pass.
#pragma once

#include "ir/IR.h"

#include <map>

namespace tkc::ir {

/// The number by which the schedule knows an op. A copy of an op has the same one.
using Site = int64_t;
constexpr Site kGridSite = 0;
inline Site siteOf(const Op &op) { return op.integer(Attr::Site, kGridSite); }

/// How a tile moves between a tensor and the warps that use it.
enum class Transport : uint8_t {
  Registers,    ///< Each thread loads or stores its own elements, where the program says.
  Copy,         ///< Ahead of time, into a ring in shared memory, by cp.async or through registers.
  Tma,          ///< By TMA: a load into a ring, and a store through each warp's own buffers.
  TmaIfAligned, ///< By TMA where a test at run time allows, and else as a copy.
  Staged,       ///< A store through each warp's own buffers, and from there by plain stores.
};

struct Schedule {
  struct MmaChoice {
    bool swap = false;                     ///< Computed as (b.T @ a.T).T.
    int64_t rowParts = 1, columnParts = 1; ///< How groups of warps share the result as written.
    bool late = false;      ///< It, and all that depends on it, runs one iteration late.
    bool holdsLeft = false; ///< Its loop-invariant left operand is read into registers once.
    /// Its left operand is widened from bytes, and is reordered so that threads read whole words.
    bool readsWords = false;
    int64_t task = 0;

    bool operator==(const MmaChoice &) const = default;
  };

  struct AccessChoice {
    Transport transport = Transport::Registers;
    bool prefetch = false; ///< In a grid without MMAs, it is fetched before its iteration or item.
    int64_t task = -1;     ///< With none, a store follows its data and each reader loads its own.
    /// An atomic's updates first meet in a copy within the CTA, which holds up to this many
    /// elements.
    int64_t privateElements = 0;

    bool operator==(const AccessChoice &) const = default;
  };

  struct LoopChoice {
    Ints pinnedStages;        ///< The depths that a hint asks of its rings, in order.
    bool pingPong = false;    ///< Groups of warps take turns to issue MMAs.
    bool issuesAhead = false; ///< Its first MMAs start an iteration before their readers.
    bool loadsEarly = false;  ///< Its prefetched loads fill registers an iteration early.
    int64_t l2Distance = 0;   ///< They ask L2 for the tiles of this many iterations later,
    bool l2IfFew = false;     ///< or of fewer, the more CTAs share an SM.

    bool operator==(const LoopChoice &) const = default;
  };

  struct RingChoice {
    int64_t stages = 1;
    Site loop = kGridSite; ///< The loop whose `stages` hint would set that,
    int64_t position = 0;  ///< and which of the hint's values.

    bool operator==(const RingChoice &) const = default;
  };

  /// How the height of a band of items is found; see lower/async/ItemOrder.h.
  enum class Bands : uint8_t {
    None,
    Fixed,           ///< It is `bandHeight`.
    FitL2,           ///< As many rows as L2 holds the data of.
    FixedUnlessSmall ///< `bandHeight`, but 1 if a whole operand stays in L2.
  };

  // ---- Warps and registers. ----
  int64_t warps = 4; ///< Math warps, of each task.
  int64_t tasks = 1;
  int64_t ctas = 1; ///< Resident on an SM.
  int64_t loaderWarps = 0;
  bool loadsAhead = false; ///< With no loader role, the math warps fill the rings themselves.
  /// For each thread of the math role and of the loader. They differ only if registers move.
  int64_t registers = 0, loaderRegisters = 0;
  /// Work may run out of source order while live tiles stay within this many registers.
  int64_t overlapRegisters = 0;
  bool sharesRows = false; ///< Without MMAs, warps take parts of each row before other rows.
  bool guesses = false;    ///< An online softmax first tries its old maximum.

  // ---- Items. ----
  bool persistent = false;
  bool dynamic = false; ///< CTAs claim items from a counter,
  bool cancels = false; ///< or by cancelling CTAs that have not started.
  /// This many neighbours along a grid variable share their loads.
  int64_t cluster = 1, clusterVariable = -1;
  /// If there is one, the cluster is two items along that variable, and the rest along this.
  int64_t pairsVariable = -1;
  /// The CTAs of a cluster that hold one item's tiles between them. `warps` counts those of all.
  int64_t spread = 1;
  Ints descending; ///< For each grid variable, whether it counts down.
  Bands bands = Bands::None;
  int64_t bandVariable = 0, bandHeight = 1;
  bool snakes = false; ///< Every other band runs backwards, to start on what is freshest in L2.
  /// The CTAs that an SM is taken to hold, if each asks L2 for the tiles of the SM's next item.
  int64_t prefetchedCtas = 0;

  // ---- Tensor memory. Results lie there, and the issuer starts the MMAs. ----
  bool tensorMemory = false;
  bool pair = false;          ///< The two CTAs of a cluster each load half of every right operand.
  bool issuesAhead = false;   ///< Loops issue ahead if they can, unless a hint says otherwise.
  bool sharesColumns = false; ///< Results whose lives do not overlap take the same columns.
  bool operandsInColumns = false;   ///< Computed left operands go to tensor memory, not shared.
  bool operandsOverResults = false; ///< There they overwrite the results that they are made from.
  bool staggers = false;            ///< Each group's rows have MMAs and barriers of their own.
  bool operandsInParts = false;     ///< A product starts on the first part of such an operand.
  int64_t polynomialEighths = 0;    ///< The share of loops' exponentials that multiply-adds do.
  bool wideSteps = false, collector = false, earlyRelease = false;
  bool mayExclude = false; ///< It may have the columns of a CTA that shuts all others out,
  bool exclusive = false;  ///< and it does.

  // ---- Shared memory. ----
  bool oneRing = false;      ///< All the large tiles of an iteration share a ring, and so one wait.
  bool stagedStores = false; ///< There is room to stage stores for TMA.
  bool lateStores = false;   ///< An item's last store leaves under the next item's first loop.
  bool oversized = false;    ///< The CTA gives up most of L1 for more shared memory.

  std::map<Site, MmaChoice> mmas; ///< One for each MMA.
  std::map<Site, AccessChoice> accesses;
  std::map<Site, LoopChoice> loops;
  std::map<Site, RingChoice> rings;

  /// Why each choice was made, under the hint that would pin it. The text of the IR leaves it out.
  std::map<std::pair<Site, HintKind>, std::string> reasons;

  bool operator==(const Schedule &) const = default;

  // An op that has no entry gets the defaults.
  const MmaChoice &mma(const Op &op) const { return choiceOf(mmas, op); }
  const AccessChoice &access(const Op &op) const { return choiceOf(accesses, op); }
  const LoopChoice &loop(const Op &op) const { return choiceOf(loops, op); }

  bool multiplies() const { return !mmas.empty(); }
  int64_t allMathWarps() const { return warps * tasks; }
  /// A cluster's items along a grid variable.
  int64_t clusterAlong(int64_t variable) const {
    const int64_t pairs = pairsVariable >= 0 ? cluster / 2 : 1;
    return variable == clusterVariable ? cluster / pairs : variable == pairsVariable ? pairs : 1;
  }
  /// The same along all earlier variables together.
  int64_t clusterBefore(int64_t variable) const {
    return variable == 0 ? 1 : clusterBefore(variable - 1) * clusterAlong(variable - 1);
  }
  /// How far apart the ranks of neighbours along a grid variable are.
  int64_t rankStep(int64_t variable) const { return variable == pairsVariable ? 2 : 1; }
  /// Whether a cluster of several pairs may run as separate pairs, on the SMs that are left over.
  /// One that cancels others would have to find one of its own size.
  bool fallsBackToPairs() const { return pairsVariable >= 0 && !cancels; }
  bool hasLoader() const { return loaderWarps > 0; }
  /// The warps that fill rings; 0 if loads go straight to registers.
  int64_t fillingWarps() const { return loadsAhead ? warps : loaderWarps; }
  bool hasRoles() const { return hasLoader() || tensorMemory; }
  bool movesRegisters() const { return hasRoles() && loaderRegisters != registers; }

private:
  template <class Choice>
  static const Choice &choiceOf(const std::map<Site, Choice> &choices, const Op &op) {
    static const Choice defaults;
    const auto found = choices.find(siteOf(op));
    return found == choices.end() ? defaults : found->second;
  }
};

} // namespace tkc::ir
