#include "schedule/MmaSearch.h"

#include "analysis/AsyncLoads.h"
#include "analysis/Origins.h"
#include "analysis/RegisterPressure.h"
#include "analysis/TensorCores.h"
#include "analysis/Tma.h"
#include "analysis/WidenedBytes.h"
#include "ir/Mma.h"
#include "lower/place/LayoutSolver.h"
#include "schedule/MmaHints.h"
#include "schedule/PlanItems.h"
#include "schedule/PlanPairs.h"
#include "schedule/Reasons.h"
#include "schedule/Resources.h"
#include "schedule/TaskCut.h"
#include "schedule/Trends.h"
#include "transform/CutSums.h"

#include "llvm/ADT/MapVector.h"

#include <bit>
#include <cmath>

namespace tkc::passes {
namespace {

/// The model is too rough to tell near prices apart, so the earlier and simpler schedule stays
/// unless the later one costs at most this share of it: for one changed choice, and for more warps.
constexpr double kChangeMargin = 0.995, kWarpsMargin = 0.98;
/// When items are few, more CTAs gain nothing, so they must win clearly. Without a persistent grid
/// they are all that hides the start and end of an item, which the model does not price.
constexpr double kPersistentCtasMargin = 0.85, kCtasMargin = 1.05;
/// A schedule this many times as dear as the best so far is not refined: at all, and past its
/// splits.
constexpr double kHopeless = 2.5, kFarBehind = 2;
/// What the price of a schedule that cannot run is multiplied by.
constexpr double kCannotRun = 1e12;

class MmaSearch {
public:
  explicit MmaSearch(const GridContext &grid)
      : grid_(grid), mmas_(ir::collect(grid.body(), OpKind::Mma)) {
    const TileClasses tiles(grid.body());
    llvm::MapVector<const Value *, llvm::SmallVector<size_t>> classes;
    for (auto [index, op] : llvm::enumerate(mmas_))
      classes[tiles.leader(op->result())].push_back(index);
    for (auto &[leader, members] : classes) classes_.push_back(members);
    scaled_ = llvm::any_of(mmas_, [](Op *op) { return isScaled(*op); });
    widens_ = llvm::any_of(mmas_, [](const Op *op) {
      return llvm::any_of(op->operands().take_front(2), widenedBytes);
    });
    // A long program gets fewer trials, so that planning it takes no longer.
    constexpr int64_t kOpsToLower = 150'000;
    trialsLeft_ = kOpsToLower / static_cast<int64_t>(ir::collect(grid.body()).size());
  }

  Trial run() {
    std::optional<Trial> best;
    const int64_t loaderWarps = neededLoaderWarps();
    if (grid_.target->tensorMemory.columns > 0) best = searchInTensorMemory(loaderWarps);
    std::optional<Trial> cut;
    if (const int64_t tasks = tasksToTry(loaderWarps); tasks > 1 && best)
      cut = searchInTensorMemory(loaderWarps, tasks);
    else if (tasks > 1)
      search(loaderWarps, false, cut, tasks);
    if (cut && cut_.hint && shortage(grid_, *cut).empty())
      best = cut;
    else if (!best || mayLoseToRegisters(*best))
      search(loaderWarps, false, best);
    if (cut && cut->cycles < best->cycles) best = cut;
    if (loaderWarps > 0 && !scaled_ && !shortage(grid_, *best).empty()) search(0, false, best);
    if (grid_.target->tensorMemory.columns > 0 && !best->schedule.tensorMemory)
      explainRegisters(grid_);
    if (const ir::Hint *hint = grid_.op->hint(HintKind::Loader);
        hint && wantsRole() && !best->schedule.hasLoader())
      grid_.refuse(*hint, loaderWarps ? "its buffers do not fit in shared memory"
                                      : "no load can run ahead");
    refuseMmaHints(grid_, best->schedule);
    if (cut_.hint && cut_.tasks > best->schedule.tasks)
      grid_.refuse(*cut_.hint, cut_.obstacle ? cut_.obstacle : "the tasks do not fit on an SM");

    Trial chosen = withOneRing(withGuesses(*best));
    giveReasons(grid_, chosen, finalists_);
    return chosen;
  }

private:
  /// The model overrates the work that a guess keeps from running under the warp's own MMA. On an
  /// H200, guessing gains 4 to 14% in attention.
  Trial withGuesses(const Trial &exact) const {
    constexpr double kGuessMargin = 1.1;
    const std::optional<int64_t> asked = hinted(*grid_.op, HintKind::Guess);
    Schedule schedule = exact.schedule;
    std::vector<Op *> updates = ir::collect(grid_.body());
    llvm::erase_if(updates, [](const Op *op) { return !op->has(Attr::Headroom); });
    const char *why = updates.empty()         ? "no loop has a running maximum that may lag"
                      : schedule.tensorMemory ? "the products are in tensor memory"
                      : schedule.tasks > 1    ? "the item is cut into tasks"
                                              : nullptr;
    // Scores that climb along the keys make guesses miss, which cost ALiBi 11% on an H200.
    if (!why && !asked && llvm::any_of(updates, [](const Op *op) { return scoresMayClimb(*op); }))
      return exact;
    schedule.guesses = !why && asked != 0;
    Trial trial = schedule.guesses ? tryOut(grid_, schedule) : exact;
    // The scores live on beside the weights, which leaves less room for an operand than it seems.
    if (trial.guessed && trial.tileRegisters > schedule.registers * 4 / 5) {
      for (auto &[site, choice] : schedule.mmas) choice.holdsLeft = false;
      trial = tryOut(grid_, schedule);
    }
    if (!why && !trial.guessed) why = "the weights are not summed along rows that lie in one warp";
    if (!why && !shortage(grid_, trial).empty()) why = "the scores take too many registers";
    if (why && asked == 1) grid_.refuse(*grid_.op->hint(HintKind::Guess), why);
    return !why && (asked || trial.cycles < exact.cycles * kGuessMargin) ? trial : exact;
  }

  /// Nothing hides the waits of a lone group, so it gains by having one for all of an iteration's
  /// tiles. So do groups that must wait for each MMA of loaded tiles (5% for FP8 on an H200).
  /// But a slot is then held for the whole iteration, which a late MMA or a single slot makes
  /// dear.
  Trial withOneRing(const Trial &apart) const {
    Schedule schedule = apart.schedule;
    const std::optional<int64_t> asked = hinted(*grid_.op, HintKind::OneRing);
    const bool waitsForEach = multipliesOnlyLoads(grid_) && llvm::none_of(mmas_, [](Op *op) {
                                return ir::MmaOp{*op}.accumulator();
                              });
    const bool suits =
        (groupsOf(grid_, schedule) == 1 || waitsForEach) &&
        llvm::none_of(schedule.mmas, [](const auto &mma) { return mma.second.late; });
    if (!schedule.hasLoader() || schedule.tensorMemory || !asked.value_or(suits)) return apart;
    schedule.oneRing = true;
    const Trial joined = tryOut(grid_, schedule);
    const std::string why = joined.ringDepths.size() < apart.ringDepths.size()
                                ? shortage(grid_, joined)
                                : "no loop has rings that can be joined";
    if (asked && !why.empty()) grid_.refuse(*grid_.op->hint(HintKind::OneRing), why);
    return why.empty() && (asked || !llvm::is_contained(joined.ringDepths, 1)) ? joined : apart;
  }

  std::optional<Trial> searchInTensorMemory(int64_t loaderWarps, int64_t tasks = 1) {
    std::optional<Trial> best;
    // The issuer is the last warp of the loader's group.
    if (!whyNoTensorMemory(grid_)) search(std::min(loaderWarps, kWarpgroup - 1), true, best, tasks);
    return best;
  }

  /// The general instruction is also tried if tensor memory does not fit, or is mostly padding.
  bool mayLoseToRegisters(const Trial &trial) const {
    if (scaled_) return false;
    if (!shortage(grid_, trial).empty()) return true;
    return !grid_.op->hint(HintKind::TensorMemory) &&
           (trial.tileRegisters > trial.schedule.registers ||
            llvm::all_of(mmas_, [&](const Op *op) {
              return *llvm::max_element(op->result()->type.shape) <
                     grid_.target->tensorMemory.mma.rows / 2;
            }));
  }

  /// A loader would take a full share of registers where they cannot move.
  bool wantsRole() const {
    return grid_.target->movesRegisters && hinted(*grid_.op, HintKind::Loader).value_or(1);
  }

  /// Only the math role can tell the issuer of such a condition.
  bool isSteeredByTiles() const {
    const Origins origins(grid_);
    return llvm::any_of(mmas_, [&](const Op *op) {
      return origins.control(*op) & (Origins::kData | Origins::kDataExit);
    });
  }

  int64_t tasksToTry(int64_t loaderWarps) {
    const bool inTensorMemory = !whyNoTensorMemory(grid_);
    if (!grid_.target->mma.async && !inTensorMemory) return 1;
    cut_ = proposeTasks(grid_);
    if (cut_.tasks == 1 || cut_.obstacle) return 1;
    if (inTensorMemory && isSteeredByTiles())
      cut_.obstacle = "whether a product runs depends on a tile";
    if (loaderWarps == 0 || !wantsRole()) cut_.obstacle = "tasks need a loader role";
    if (const std::optional<int64_t> warps = hinted(*grid_.op, HintKind::Warps);
        warps && (warps != kWarpgroup || !cut_.hint))
      cut_.obstacle = "each task is one group, but `warps` asks for more";
    if (const ir::Hint *cluster = grid_.op->hint(HintKind::Cluster);
        (cluster && product(cluster->values) > 1) ||
        (inTensorMemory && hinted(*grid_.op, HintKind::Pair) == 1))
      cut_.obstacle = "tasks do not share loads in a cluster";
    if (sharesOf(grid_) > 1) cut_.obstacle = "the item's sum is cut into shares";
    return cut_.obstacle ? 1 : cut_.tasks;
  }

  int64_t neededLoaderWarps() const {
    Diagnostics discarded;
    int64_t warps = 0;
    for (const Op *load : loadsToRunAhead(grid_.reportingTo(discarded))) {
      const SharedLayout memory = ringLayout(grid_, *load);
      // One warp would be too slow to copy a large tile, or to issue a box for each of its runs.
      // It would wait for memory several times for an operand of half that size, too.
      const bool isOperand =
          llvm::any_of(load->result()->uses(), [](ir::Use use) { return use.op->is(OpKind::Mma); });
      const bool takesGroup = memory.bytes() > kSmallTileBytes / (isOperand ? 2 : 1) &&
                              (gathersBeyondBox(*load) || whyNoTma(grid_, *load, memory));
      warps = std::max<int64_t>(warps, takesGroup ? kWarpgroup : 1);
    }
    return warps;
  }

  /// The hint's value if it can be followed, else the usual candidates.
  Ints candidates(HintKind kind, const Ints &usual, llvm::function_ref<bool(int64_t)> possible,
                  const char *rule) const {
    const std::optional<int64_t> value = hinted(*grid_.op, kind);
    if (value && possible(*value)) return {*value};
    if (value) grid_.refuse(*grid_.op->hint(kind), rule);
    return usual;
  }

  void search(int64_t loaderWarps, bool tensorMemory, std::optional<Trial> &best,
              int64_t tasks = 1) {
    const Target &target = *grid_.target;
    Schedule base;
    base.tensorMemory = base.operandsInColumns = tensorMemory;
    base.loaderWarps = tensorMemory || wantsRole() ? loaderWarps : 0;
    base.loadsAhead = loaderWarps > base.loaderWarps;
    const int64_t group = base.hasRoles() ? kWarpgroup : target.mma.groupWarps;
    base.stagedStores = true;
    for (const Op *mma : mmas_) base.mmas[ir::siteOf(*mma)] = {};
    if (tasks > 1) cut_.applyTo(base);
    Diagnostics discarded;
    const GridContext quiet = grid_.reportingTo(discarded);
    if (base.fillingWarps() > 0)
      for (const Op *load : loadsToRunAhead(quiet))
        base.accesses[ir::siteOf(*load)].transport = Transport::Copy;
    for (const Op *loop : ir::collect(grid_.body()))
      if (const ir::Hint *hint = loop->hint(HintKind::Stages))
        base.loops[ir::siteOf(*loop)].pinnedStages.assign(hint->values.begin(), hint->values.end());
    planItems(quiet, base);
    if (tensorMemory) planTensorFeatures(quiet, base);

    const auto sized = [&](int64_t warps, int64_t ctas) {
      Schedule schedule = base;
      schedule.warps = warps;
      schedule.ctas = ctas;
      budgetRegisters(target, schedule,
                      loaderWarps > 1 || tensorMemory ? kRoomyLoaderRegisters
                                                      : kLeastLoaderRegisters);
      schedule.overlapRegisters = schedule.registers - kRegistersBesideTiles;
      return schedule;
    };
    const Ints warpCounts = candidates(
        HintKind::Warps, rotates(grid_, base) ? Ints{4, 8, 12, 16} : Ints{4, 8, 16},
        [&](int64_t warps) {
          return warps % group == 0 &&
                 (!scaled_ || std::has_single_bit(static_cast<uint64_t>(warps))) &&
                 warps <= target.maxWarpsPerCta && launches(target, sized(warps, 1));
        },
        "products run on whole groups of 4 warps, and a CTA has 32 warps, the loader's included");
    const Ints ctaCounts = candidates(
        HintKind::Ctas, {1, 2},
        [&](int64_t ctas) {
          return ctas <= target.maxWarpsPerCta && launches(target, sized(warpCounts.front(), ctas));
        },
        "that many CTAs would leave each thread too few registers");
    for (const int64_t ctas : ctaCounts)
      for (const int64_t warps : warpCounts) {
        const Schedule schedule = sized(warps, ctas);
        if (best && (!launches(target, schedule) ||
                     ((tasks > 1 || (ctaCounts.size() > 1 && ctas > 1)) && warps > kWarpgroup)))
          continue;
        const Trial trial = refine(schedule, best ? best->cycles : INFINITY);
        const double moreCtas = schedule.persistent ? kPersistentCtasMargin : kCtasMargin;
        const double margin = best && ctas > best->schedule.ctas ? moreCtas : kWarpsMargin;
        finalists_.push_back(trial);
        if (!best || trial.cycles < best->cycles * margin) best = trial;
      }
  }

  llvm::SmallVector<Schedule::MmaChoice> orientations(int64_t groups) const {
    llvm::SmallVector<Schedule::MmaChoice> all;
    for (const bool swap : {false, true})
      for (int64_t rows = groups; rows > 0; --rows)
        if (groups % rows == 0)
          all.push_back({swap, swap ? groups / rows : rows, swap ? rows : groups / rows});
    // `chooseFor` drops this from the MMAs that widen no bytes, and no schedule is tried twice.
    for (size_t index = 0, count = all.size(); index < count && widens_; ++index)
      all.emplace_back(Schedule::MmaChoice(all[index])).readsWords = true;
    return all;
  }

  /// A schedule that cannot run loses to any that can, however slowly.
  Trial tryToRun(const Schedule &schedule) {
    if (const auto known = std::ranges::find(tried_, schedule, &Trial::schedule);
        known != tried_.end())
      return *known;
    Trial trial = tryOut(grid_, schedule);
    if (trial.fitsShared && !shortage(grid_, trial).empty()) trial.cycles *= kCannotRun;
    return tried_.emplace_back(trial);
  }

  /// Keeps the changed schedule if it costs less than `margin` of the best.
  void attempt(Trial &best, llvm::function_ref<void(Schedule &)> change,
               double margin = kChangeMargin) {
    Schedule schedule = best.schedule;
    change(schedule);
    if (schedule == best.schedule || --trialsLeft_ < 0) return;
    const Trial trial = tryToRun(schedule);
    if (trial.cycles < best.cycles * margin) best = trial;
  }

  /// It starts afresh, so that the result follows from the other choices, which hints can pin.
  void relieveRegisters(Trial &best) {
    if (best.schedule.tensorMemory) return;
    Schedule fresh = best.schedule;
    const int64_t most = fresh.overlapRegisters = fresh.registers - kRegistersBesideTiles;
    best = tryToRun(fresh);
    for (const int64_t less : {16, 32, 56, 256}) // The last leaves nothing to overlap.
      if (isTight(best))
        attempt(best, [&](Schedule &schedule) { schedule.overlapRegisters = most - less; });
  }

  void relieveColumns(Trial &best) {
    for (const auto &[shares, holdsOperands] :
         {std::pair(false, false), {true, true}, {true, false}})
      if (best.schedule.tensorMemory && (best.lacksColumns || !best.fitsShared))
        attempt(best, [&](Schedule &schedule) {
          schedule.sharesColumns = shares;
          schedule.operandsInColumns = holdsOperands;
        });
  }

  /// These pay only together. An operand over a result saves columns, but the next result must then
  /// wait for the operand's product, and the tensor cores need another group's work meanwhile.
  void overlayOperands(Trial &best) {
    if (!best.schedule.tensorMemory || mmas_.size() == 1) return;
    for (const bool shares : {false, true})
      if (!shares || (mmas_.size() > 2 && (best.schedule.sharesColumns || best.lacksColumns)))
        attempt(best, [&](Schedule &schedule) {
          schedule.operandsInColumns = schedule.operandsOverResults = true;
          schedule.issuesAhead = schedule.staggers = true;
          schedule.sharesColumns = shares;
        });
  }

  /// Descends from the MMAs as they are written, and from the best way to treat them all alike.
  Trial refine(Schedule start, double toBeat) {
    const auto options = orientations(groupsOf(grid_, start));
    const auto chooseAll = [&](Schedule &schedule, const Schedule::MmaChoice &option) {
      for (Op *mma : mmas_) chooseFor(grid_, *mma, schedule, option);
    };
    chooseAll(start, options.front());
    Trial written = tryToRun(start);
    relieveRegisters(written);
    relieveColumns(written);
    if (written.lacksColumns || !written.fitsShared || !written.schedule.operandsInColumns)
      overlayOperands(written);
    if (!written.fitsShared)
      attempt(written, [](Schedule &schedule) { schedule.stagedStores = false; });
    Trial alike = written;
    for (const Schedule::MmaChoice &option : options)
      attempt(alike, [&](Schedule &schedule) { chooseAll(schedule, option); });

    const bool differ = alike.schedule != written.schedule;
    Trial rotated = written;
    descend(alike, options, toBeat);
    if (classes_.size() == 1) return alike;
    if (differ) descend(written, options, std::min(toBeat, alike.cycles));
    const Trial &best = differ && written.cycles < alike.cycles ? written : alike;
    // A descent may swap MMAs to shorten a wait that a late MMA would hide altogether.
    if (best.cycles > toBeat || llvm::none_of(mmas_, [&](const Op *op) {
          return best.schedule.mma(*op).swap != rotated.schedule.mma(*op).swap;
        }))
      return best;
    runSomeLate(rotated);
    if (rotated.cycles >= best.cycles * kChangeMargin) return best;
    descend(rotated, options, toBeat);
    return rotated;
  }

  /// One late MMA in a loop overlaps all that can be; more only lengthen lives.
  void runSomeLate(Trial &best) {
    // It also lets two MMAs share a turn. The model assumes that groups keep apart, but without
    // turns they may fall into step, which made sigmoid attention 20% slower on an H200.
    constexpr double kTurnsMargin = 1.02;
    const bool needsTurns =
        mmas_.size() == 2 && best.boundBySpecialFunctions && groupsOf(grid_, best.schedule) > 1;
    for (size_t index = mmas_.size(); index-- > 1;) {
      const Op &op = *mmas_[index];
      const bool taken = llvm::any_of(mmas_, [&](const Op *other) {
        return other->parent() == op.parent() && best.schedule.mma(*other).late;
      });
      const bool followsAnother =
          llvm::any_of(llvm::ArrayRef(mmas_).take_front(index),
                       [&](const Op *other) { return op.parentOp()->contains(other); });
      if (op.parentOp()->is(OpKind::For) && !op.hint(HintKind::Late) && !taken && followsAnother &&
          rotates(grid_, best.schedule))
        attempt(
            best, [&](Schedule &schedule) { schedule.mmas[ir::siteOf(op)].late = true; },
            needsTurns ? kTurnsMargin : kChangeMargin);
    }
  }

  /// Changes one choice at a time. Gives up once it is far behind `toBeat`.
  void descend(Trial &best, llvm::ArrayRef<Schedule::MmaChoice> options, double toBeat) {
    if (best.cycles > kHopeless * toBeat && best.fitsShared) return;
    if (classes_.size() > 1)
      for (const auto &members : llvm::reverse(classes_))
        for (const Schedule::MmaChoice &option : options)
          attempt(best, [&](Schedule &schedule) {
            for (const size_t index : members) chooseFor(grid_, *mmas_[index], schedule, option);
          });
    if (best.cycles > kFarBehind * toBeat) return;
    runSomeLate(best);
    if (best.schedule.tensorMemory && mmas_.size() > 1) {
      relieveColumns(best);
      attempt(best, [](Schedule &schedule) { schedule.issuesAhead = true; });
      if (groupsOf(grid_, best.schedule) > 1)
        attempt(best, [](Schedule &schedule) { schedule.staggers = true; });
      overlayOperands(best);
      attempt(best, [](Schedule &schedule) { schedule.operandsInParts = true; });
    }
    if (best.schedule.tensorMemory &&
        (containsOp(grid_.body(), OpKind::Exp) || containsOp(grid_.body(), OpKind::Exp2)))
      for (const int64_t eighths : {1, 2, 3})
        if (best.schedule.polynomialEighths == eighths - 1)
          attempt(best, [&](Schedule &schedule) { schedule.polynomialEighths = eighths; });
    for (const Op *op : mmas_) {
      const Op *loop = best.schedule.tensorMemory ? nullptr : enclosingLoop(*op);
      const Value *left = op->operand(best.schedule.mma(*op).swap);
      // It must not take the registers that let MMAs overlap.
      Trial holding = best;
      const Schedule::MmaChoice &choice = best.schedule.mma(*op);
      holding.tileRegisters += tileBytes(left->type) /
                               (choice.swap ? choice.columnParts : choice.rowParts) /
                               (int64_t{4} * kLanes * grid_.target->mma.groupWarps);
      if (loop && !loop->defines(left) && !left->definedBy(OpKind::Place) && !isTight(holding))
        attempt(best, [&](Schedule &schedule) { schedule.mmas[ir::siteOf(*op)].holdsLeft = true; });
    }
    relieveRegisters(best);
    attempt(best, [](Schedule &schedule) { schedule.stagedStores = false; });
  }

  const GridContext &grid_;
  std::vector<Op *> mmas_;
  std::vector<llvm::SmallVector<size_t>> classes_;
  int64_t trialsLeft_ = 0;
  bool scaled_ = false; ///< Some MMA is block-scaled, and so has no general form.
  bool widens_ = false; ///< Some operand is made from bytes.
  TaskCut cut_;
  std::vector<Trial> tried_;     ///< Descents from different starts meet the same schedules.
  std::vector<Trial> finalists_; ///< The best for each number of warps and CTAs.
};

} // namespace

Trial searchMmas(const GridContext &grid) { return MmaSearch(grid).run(); }

} // namespace tkc::passes
