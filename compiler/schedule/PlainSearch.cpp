// Such a grid waits for memory, and other CTAs on the SM fill that time. So it takes the fewest
// warps that leave each thread little to hold. Tiles too large for that are spread over the CTAs of
// a cluster, which stay small enough for several to share an SM.
#include "schedule/PlainSearch.h"

#include "analysis/Peers.h"
#include "analysis/RegisterPressure.h"
#include "layout/Algebra.h"
#include "schedule/Resources.h"
#include "transform/Hoist.h"

#include <fmt/format.h>

namespace tkc::passes {
namespace {

constexpr int64_t kSmallCtaWarps = 8, kLargestSpread = 8;

struct Candidate {
  int64_t warps, spread; ///< The warps are those of all the CTAs.
  bool light;            ///< Taken only if the tiles are within kLightRegisters, not if they fit.
  bool sharesRows = false;

  bool operator==(const Candidate &) const = default;
};

const char *whyNoSpread(const GridContext &grid) {
  if (!countsOnHost(grid) || hinted(*grid.op, HintKind::Persistent) == 1 || countsItems(grid))
    return "the grid is persistent";
  if (containsOp(grid.body(), OpKind::Print) || containsOp(grid.body(), OpKind::Assert))
    return "the grid prints or asserts";
  return nullptr;
}

class PlainSearch {
public:
  explicit PlainSearch(const GridContext &grid)
      : grid_(grid), mostWarps_(grid.target->maxWarpsPerCta),
        spreads_(grid.target->hasClusters && !whyNoSpread(grid)) {
    readHints();
    ir::walk(grid.body(), [&](const Op &op) {
      for (const Value *result : op.results())
        if (result->type.isTile() && result->type.elements() > product(largest_))
          largest_ = result->type.shape;
    });
  }

  Trial run() const {
    std::optional<Trial> best;
    std::vector<Candidate> all = candidates();
    all.erase(llvm::unique(all), all.end());
    for (const Candidate &candidate : all) {
      const Trial trial = tryShape(candidate);
      // Only partial results cross CTAs cheaply.
      constexpr int64_t kMostSharedBytes = 8192;
      if (candidate.spread > 1 && !spread_ && trial.sharedBytes > kMostSharedBytes) continue;
      if (candidate.light && best && trial.tileRegisters <= kLightRegisters &&
          exchangesFarMore(trial, *best))
        return explained(withHintedCtas(*best), "more would pass far more through shared memory");
      if ((!candidate.light || candidate.spread > 1) && best && leaveLittleWork(trial, *best))
        return explained(withHintedCtas(*best), "more would leave each thread too little work");
      if (candidate.light ? trial.tileRegisters <= kLightRegisters : spilled(trial) <= 0)
        return explained(withHintedCtas(trial),
                         candidate.light
                             ? "they are the fewest that leave each thread little to hold"
                             : "they are the fewest that hold the tiles");
      if (!best || spilled(trial) < spilled(*best)) best = trial;
    }
    return explained(withHintedCtas(*best), "with these, the fewest registers spill");
  }

private:
  static Trial explained(Trial trial, const char *whyTheseWarps) {
    auto &reasons = trial.schedule.reasons;
    reasons[{ir::kGridSite, HintKind::Warps}] = whyTheseWarps;
    reasons[{ir::kGridSite, HintKind::Ctas}] =
        "no registers are set aside for more, and the SM takes as many as fit";
    if (trial.schedule.spread > 1)
      reasons[{ir::kGridSite, HintKind::Spread}] = "the tiles are too large for one small CTA";
    return trial;
  }

  /// Whether `more` warps would lose more by meeting than `fewer` do by their registers.
  static bool exchangesFarMore(const Trial &more, const Trial &fewer) {
    constexpr int64_t kLeastBytes = 4096;
    return fewer.tileRegisters <= kHeavyRegisters && more.schedule.spread == 1 &&
           more.sharedBytes >= std::max(kLeastBytes, 2 * fewer.sharedBytes);
  }

  /// Addresses, work on a row that all share, or a reduction across 16 warps, cost a thread as much
  /// as the work on about ten elements.
  bool leaveLittleWork(const Trial &more, const Trial &fewer) const {
    constexpr int64_t kFewElements = 8;
    return fewer.tileRegisters <= kHeavyRegisters &&
           product(largest_) <= kFewElements * kLanes * more.schedule.warps;
  }

  static int64_t spilled(const Trial &trial) {
    return trial.tileRegisters + kRegistersBesideTiles - trial.schedule.registers;
  }

  void readHints() {
    const auto refuse = [&](HintKind kind, std::optional<int64_t> &value, const std::string &why) {
      grid_.refuse(*grid_.op->hint(kind), why);
      value.reset();
    };
    warps_ = hinted(*grid_.op, HintKind::Warps);
    if (grid_.target->hasClusters) spread_ = hinted(*grid_.op, HintKind::Spread);
    if (spread_ > kLargestSpread)
      refuse(HintKind::Spread, spread_, fmt::format("a cluster has up to {} CTAs", kLargestSpread));
    if (spread_ > 1 && !spreads_) refuse(HintKind::Spread, spread_, whyNoSpread(grid_));
    if (spread_ && warps_ && *warps_ % *spread_ != 0)
      refuse(HintKind::Spread, spread_, fmt::format("it must divide the {} warps", *warps_));
    if (warps_ > mostWarps_ * spread_.value_or(1))
      refuse(HintKind::Warps, warps_, fmt::format("a CTA has at most {} warps", mostWarps_));
  }

  /// What the largest tile would take with its padding, over its own size.
  double padding(int64_t warps) const {
    constexpr int64_t kRun = 8;
    const Layout layout = coalesced(largest_, static_cast<int>(largest_.size()) - 1, kRun, warps);
    return static_cast<double>(layout.registers() * kLanes * warps) /
           static_cast<double>(product(largest_));
  }

  /// `warps`, which is a power of two, unless a few less suit the largest tile far better.
  int64_t fitted(int64_t warps) const {
    constexpr double kFarBetter = 1.15;
    for (int64_t fewer = warps - 1; fewer > warps / 2 && spread_.value_or(1) == 1; --fewer)
      if (kFarBetter * padding(fewer) < padding(warps)) return fewer;
    return warps;
  }

  Ints smallCtas() const {
    constexpr int64_t kElementsPerWarp = 256;
    const int64_t filled = product(largest_) / kElementsPerWarp, most = fitted(kSmallCtaWarps);
    if (filled < 4) return filled < 2 ? Ints{1, 2, 4, 8} : Ints{2, 4, 8};
    // Larger CTAs have fewer copies of what they scatter into.
    const bool scatters = llvm::any_of(ir::collect(grid_.body(), OpKind::Atomic), [](const Op *op) {
      return Access::of(*op).gathers() &&
             product(ir::accessShape(*op)) >= 2 * kSmallCtaWarps * kElementsPerWarp;
    });
    return scatters || padding(most) < padding(4) ? Ints{most, kSmallCtaWarps}
                                                  : Ints{4, most, kSmallCtaWarps};
  }

  /// An item that loops hides its own waits, by loading ahead, and may count on having an SM. And
  /// each start of a cluster empties L1, of what all items load alike.
  bool prefersOneCta() const {
    return llvm::any_of(ir::collect(grid_.body(), OpKind::Load), [&](const Op *load) {
      const Type &tile = load->result()->type;
      return tile.isTile() && (enclosingLoop(*load) || (isCommonLoad(load->result()) &&
                                                        tile.elements() == product(largest_)));
    });
  }

  bool stretchesRow() const {
    return llvm::any_of(ir::collect(grid_.body(), OpKind::Broadcast), [&](const Op *op) {
      const Type &row = op->operand(0)->type, &tile = op->result()->type;
      return tile.elements() == product(largest_) && row.shape.back() == tile.shape.back();
    });
  }

  /// In order of preference.
  std::vector<Candidate> candidates() const {
    if (warps_) return {{*warps_, spread_.value_or(1), false}};
    const int64_t spread = spread_.value_or(1), large = mostWarps_ / 2;
    const int64_t mostCtas = spreads_ && !spread_ ? kLargestSpread : 1;
    std::vector<Candidate> all;
    for (const int64_t warps : smallCtas()) all.push_back({warps * spread, spread, true});
    // A row that is stretched over a tile is otherwise held whole by each warp.
    if (stretchesRow())
      for (const int64_t warps : smallCtas()) all.push_back({warps * spread, spread, true, true});
    if (!prefersOneCta())
      for (int64_t ctas = 2; ctas <= mostCtas; ctas *= 2)
        all.push_back({kSmallCtaWarps * ctas, ctas, true});
    for (const int64_t warps : {fitted(large), large})
      all.push_back({warps * spread, spread, false});
    for (int64_t ctas = 2; ctas <= mostCtas; ctas *= 2) all.push_back({large * ctas, ctas, false});
    all.push_back({mostWarps_ * spread, spread, false});
    return all;
  }

  Trial tryShape(const Candidate &candidate) const {
    Schedule schedule;
    schedule.warps = candidate.warps;
    schedule.spread = candidate.spread;
    schedule.sharesRows = candidate.sharesRows;
    budgetRegisters(*grid_.target, schedule, 0);
    return tryOut(grid_, schedule);
  }

  Trial withHintedCtas(const Trial &trial) const {
    Schedule schedule = trial.schedule;
    schedule.ctas =
        std::min(hinted(*grid_.op, HintKind::Ctas).value_or(1),
                 std::max<int64_t>(1, kResidentWarps * schedule.spread / schedule.warps));
    return schedule.ctas > 1 ? tryOut(grid_, schedule) : trial;
  }

  const GridContext &grid_;
  int64_t mostWarps_;
  bool spreads_;
  Shape largest_ = {1};                   ///< Of the tiles.
  std::optional<int64_t> warps_, spread_; ///< As hinted.
};

} // namespace

Trial searchPlain(const GridContext &grid) { return PlainSearch(grid).run(); }

int64_t residentCtas(const GridContext &grid, int64_t tileRegisters) {
  const int64_t registers = roundUp(tileRegisters + kRegistersBesideTiles, kRegisterUnit);
  const int64_t warps = std::min<int64_t>(grid.target->registersPerSm / (registers * kLanes),
                                          grid.target->maxWarpsPerSm);
  return std::max(warps * grid.schedule.spread / grid.schedule.warps, grid.schedule.ctas);
}

} // namespace tkc::passes
