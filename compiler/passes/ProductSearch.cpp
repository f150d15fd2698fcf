#include "passes/ProductSearch.h"

#include "passes/Bulk.h"
#include "passes/LayoutSolver.h"
#include "passes/PlanItems.h"
#include "passes/Prefetch.h"
#include "passes/Pressure.h"
#include "passes/Resources.h"

#include "llvm/ADT/MapVector.h"

#include <fmt/format.h>

#include <cmath>

namespace tkc::passes {
namespace {

/// A schedule that cannot run loses to any that can, however slowly.
Trial tryToRun(const GridContext &grid, const Schedule &schedule) {
  Trial trial = tryOut(grid, schedule);
  if (trial.fitsShared && !shortage(grid, trial).empty()) trial.cycles *= 1e12;
  return trial;
}

class ProductSearch {
public:
  explicit ProductSearch(const GridContext &grid)
      : grid_(grid), products_(ir::collect(grid.body(), OpKind::Mma)) {
    const TileClasses tiles(grid.body());
    llvm::MapVector<const Value *, llvm::SmallVector<size_t>> classes;
    for (auto [index, op] : llvm::enumerate(products_))
      classes[tiles.leader(op->result())].push_back(index);
    for (auto &[leader, members] : classes) classes_.push_back(members);
    constexpr int64_t kOpsToLower = 400'000;
    trialsLeft_ = kOpsToLower / static_cast<int64_t>(ir::collect(grid.body()).size());
  }

  Trial run() {
    std::optional<Trial> best;
    const int64_t loaderWarps = neededLoaderWarps();
    search(loaderWarps, best);
    if (loaderWarps > 0 && !shortage(grid_, *best).empty()) search(0, best);
    if (const ir::Hint *hint = grid_.op->hint(HintKind::Loader);
        hint && wantsRole() && !best->schedule.hasLoader())
      grid_.refuse(*hint, loaderWarps ? "its buffers do not fit in shared memory"
                                      : "no load can run ahead");
    checkHints(best->schedule);
    return *best;
  }

private:
  /// A loader would take a full share of registers where they cannot move.
  bool wantsRole() const {
    return grid_.target->movesRegisters && hinted(*grid_.op, HintKind::Loader).value_or(1);
  }

  int64_t neededLoaderWarps() const {
    Diagnostics discarded;
    const GridContext quiet(*grid_.op, *grid_.kernel, *grid_.target, discarded);
    int64_t warps = 0;
    for (const Op *load : loadsToPrefetch(quiet)) {
      const SharedLayout memory = prefetchLayout(grid_, *load);
      const bool copied = memory.bytes() > kSmallTileBytes && whyNotBulk(grid_, *load, memory);
      warps = std::max<int64_t>(warps, copied ? kWarpgroup : 1);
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

  void search(int64_t loaderWarps, std::optional<Trial> &best) {
    const Target &target = *grid_.target;
    const int64_t group = target.mma.groupWarps;
    Schedule base;
    base.loaderWarps = wantsRole() ? loaderWarps : 0;
    base.loadsAhead = loaderWarps > 0 && !wantsRole();
    base.bulkStores = target.hasTma;
    base.products.resize(products_.size());
    Diagnostics discarded;
    planItems(GridContext(*grid_.op, *grid_.kernel, target, discarded), base);

    const auto sized = [&](int64_t warps, int64_t ctas) {
      Schedule schedule = base;
      schedule.warps = warps;
      schedule.ctas = ctas;
      budgetRegisters(target, schedule,
                      loaderWarps > 1 ? kRoomyLoaderRegisters : kLeastLoaderRegisters);
      schedule.overlapRegisters = schedule.registers - kRegistersBesideTiles;
      return schedule;
    };
    const Ints warpCounts = candidates(
        HintKind::Warps, target.mma.async ? Ints{4, 8, 12, 16} : Ints{4, 8, 16},
        [&](int64_t warps) {
          return warps % group == 0 && warps <= target.maxWarpsPerCta &&
                 launches(target, sized(warps, 1));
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
                     (ctaCounts.size() > 1 && ctas > 1 && warps > kWarpgroup)))
          continue;
        const Trial trial = refine(schedule, best ? best->cycles : INFINITY);
        // When items are few, more CTAs gain nothing, so they must win clearly; unless they are all
        // that hides the start and end of an item.
        const double moreCtas = schedule.persistent ? 0.85 : 1.05;
        const double margin = best && ctas > best->schedule.ctas ? moreCtas : 0.98;
        if (!best || trial.cycles < best->cycles * margin) best = trial;
      }
  }

  llvm::SmallVector<Schedule::Product> orientations(int64_t groups) const {
    llvm::SmallVector<Schedule::Product> all;
    for (const bool swap : {false, true})
      for (int64_t rows = groups; rows > 0; --rows)
        if (groups % rows == 0)
          all.push_back({swap, swap ? groups / rows : rows, swap ? rows : groups / rows});
    return all;
  }

  static bool splitFits(const ir::Hint &hint, int64_t groups) {
    return hint.values.size() == 2 &&
           llvm::all_of(hint.values, [&](int64_t parts) { return parts <= groups; }) &&
           groups % product(hint.values) == 0;
  }

  void choose(Schedule &schedule, size_t index, Schedule::Product choice) const {
    const Op &op = *products_[index];
    choice.swap = hinted(op, HintKind::Swap).value_or(choice.swap);
    choice.late = hinted(op, HintKind::Late).value_or(schedule.products[index].late) &&
                  op.parentOp()->is(OpKind::For) && grid_.target->mma.async;
    if (const ir::Hint *split = op.hint(HintKind::Split);
        split && splitFits(*split, schedule.warps / grid_.target->mma.groupWarps))
      std::tie(choice.rowParts, choice.columnParts) = std::pair(split->values[0], split->values[1]);
    schedule.products[index] = choice;
  }

  /// Keeps the changed schedule if it is cheaper.
  void attempt(Trial &best, llvm::function_ref<void(Schedule &)> change) {
    Schedule schedule = best.schedule;
    change(schedule);
    if (schedule == best.schedule || --trialsLeft_ < 0) return;
    const Trial trial = tryToRun(grid_, schedule);
    if (trial.cycles < best.cycles * 0.995) best = trial;
  }

  void relieveRegisters(Trial &best) {
    for (const int64_t less : {0, 16, 32, 256})
      if (less == 0 || isTight(best))
        attempt(best, [&](Schedule &schedule) {
          schedule.overlapRegisters = schedule.registers - kRegistersBesideTiles - less;
        });
  }

  /// Descends from the products as they are written, and from the best way to treat them all alike.
  Trial refine(Schedule start, double toBeat) {
    const auto options = orientations(start.warps / grid_.target->mma.groupWarps);
    const auto chooseAll = [&](Schedule &schedule, const Schedule::Product &option) {
      for (size_t index = 0; index < products_.size(); ++index) choose(schedule, index, option);
    };
    chooseAll(start, options.front());
    Trial written = tryToRun(grid_, start);
    relieveRegisters(written);
    if (!written.fitsShared)
      attempt(written, [](Schedule &schedule) { schedule.bulkStores = false; });
    Trial alike = written;
    for (const Schedule::Product &option : options)
      attempt(alike, [&](Schedule &schedule) { chooseAll(schedule, option); });

    const bool differ = alike.schedule != written.schedule;
    descend(alike, options, toBeat);
    if (!differ || classes_.size() == 1) return alike;
    descend(written, options, std::min(toBeat, alike.cycles));
    return written.cycles < alike.cycles ? written : alike;
  }

  /// Changes one choice at a time. Gives up once it is far behind `toBeat`.
  void descend(Trial &best, llvm::ArrayRef<Schedule::Product> options, double toBeat) {
    if (best.cycles > 2.5 * toBeat && best.fitsShared) return;
    if (classes_.size() > 1)
      for (const auto &members : llvm::reverse(classes_))
        for (const Schedule::Product &option : options)
          attempt(best, [&](Schedule &schedule) {
            for (const size_t index : members) choose(schedule, index, option);
          });
    if (best.cycles > 2 * toBeat) return;
    // One late product in a loop overlaps all that can be; more only lengthen lives.
    for (size_t index = products_.size(); index-- > 1;) {
      const Op &op = *products_[index];
      const bool taken =
          llvm::any_of(llvm::zip(products_, best.schedule.products), [&](auto other) {
            return std::get<0>(other)->parent() == op.parent() && std::get<1>(other).late;
          });
      if (op.parentOp()->is(OpKind::For) && !op.hint(HintKind::Late) && !taken &&
          grid_.target->mma.async)
        attempt(best, [&](Schedule &schedule) { schedule.products[index].late = true; });
    }
    for (auto [index, op] : llvm::enumerate(products_)) {
      const Op *loop = enclosingLoop(*op);
      const Value *left = op->operand(best.schedule.products[index].swap);
      // It must not take the registers that let products overlap.
      Trial holding = best;
      const Schedule::Product &choice = best.schedule.products[index];
      holding.tileRegisters += tileBytes(left->type) /
                               (choice.swap ? choice.columnParts : choice.rowParts) /
                               (int64_t{4} * kLanes * grid_.target->mma.groupWarps);
      if (loop && !loop->defines(left) && !left->definedBy(OpKind::Place) && !isTight(holding))
        attempt(best, [&, index = index](Schedule &schedule) {
          schedule.products[index].holdsLeft = true;
        });
    }
    relieveRegisters(best);
    attempt(best, [](Schedule &schedule) { schedule.bulkStores = false; });
  }

  void checkHints(const Schedule &schedule) const {
    const int64_t groups = schedule.warps / grid_.target->mma.groupWarps;
    for (const Op *op : products_) {
      if (const ir::Hint *split = op->hint(HintKind::Split); split && !splitFits(*split, groups))
        grid_.refuse(
            *split,
            fmt::format("it must be a pair whose product divides the {} groups of warps", groups));
      if (hinted(*op, HintKind::Late) == 1 && !op->parentOp()->is(OpKind::For))
        grid_.refuse(*op->hint(HintKind::Late), "the product is not directly in a `for` loop");
      if (hinted(*op, HintKind::Task).value_or(0) != 0)
        grid_.refuse(*op->hint(HintKind::Task), "all products run in one math role");
    }
  }

  const GridContext &grid_;
  std::vector<Op *> products_;
  std::vector<llvm::SmallVector<size_t>> classes_;
  int64_t trialsLeft_ = 0;
};

} // namespace

Trial searchProducts(const GridContext &grid) { return ProductSearch(grid).run(); }

} // namespace tkc::passes
