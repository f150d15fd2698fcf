#include "schedule/Reasons.h"
#include "analysis/Peers.h"

#include "schedule/Resources.h"
#include "transform/CutSums.h"
#include "transform/Hoist.h"

#include <fmt/format.h>

namespace tkc::passes {

void giveReasons(const GridContext &grid, Trial &chosen, llvm::ArrayRef<Trial> finalists) {
  Schedule &schedule = chosen.schedule;
  const auto compare = [&](const Op &about, HintKind kind, const auto &valueIn) {
    const Trial *rival = nullptr;
    for (const Trial &other : finalists)
      if (valueIn(other.schedule) != valueIn(schedule) && (!rival || other.cycles < rival->cycles))
        rival = &other;
    if (!rival) return;
    const std::string lack = shortage(grid, *rival);
    schedule.reasons[{ir::siteOf(about), kind}] =
        lack.empty()
            ? fmt::format("it is priced at {:.0f} cycles an item, and the best with {} at {:.0f}{}",
                          chosen.cycles, valueIn(rival->schedule), rival->cycles,
                          rival->cycles < chosen.cycles ? ", which is no clear gain" : "")
            : fmt::format("with {}, {}", valueIn(rival->schedule), lack);
  };
  const Op &op = *grid.op;
  compare(op, HintKind::Warps,
          [](const Schedule &each) { return fmt::format("{} warps", each.warps); });
  compare(op, HintKind::Ctas,
          [](const Schedule &each) { return fmt::format("{} on an SM", each.ctas); });
  compare(op, HintKind::TensorMemory, [](const Schedule &each) {
    return std::string(each.tensorMemory ? "tensor memory" : "results in registers");
  });
  for (const Op *mma : ir::collect(grid.body(), OpKind::Mma)) {
    compare(*mma, HintKind::Task,
            [](const Schedule &each) { return fmt::format("{} task(s)", each.tasks); });
    for (const HintKind kind : {HintKind::Swap, HintKind::Split, HintKind::Late})
      schedule.reasons[{ir::siteOf(*mma), kind}] = "no other way that was tried is priced lower";
  }
}

void explainRules(GridContext &grid) {
  const Schedule &schedule = grid.schedule;
  const Op &op = *grid.op;
  if (schedule.multiplies() && grid.target->hasTma)
    grid.explain(op, HintKind::Loader,
                 schedule.hasLoader() ? "some loads can run ahead of the products"
                                      : "no load can run ahead, or its ring would not fit");
  grid.explain(
      op, HintKind::Persistent,
      sharesOf(grid) > 1     ? "a cluster that has shares takes one item"
      : !schedule.persistent ? "with no loader, other CTAs on the SM hide an item's start and end"
      : schedule.hasLoader() ? "the loader can start the next item under this one's end"
      : countsItems(grid)    ? "it keeps to a few SMs, since the next grid runs beside it"
      : countsOnHost(grid)   ? "a CTA adds up its items' atomics, which all have the same place"
                             : "the number of items is known only on the device");
  if (schedule.hasLoader())
    grid.explain(
        op, HintKind::Dynamic,
        schedule.dynamic
            ? (awaitsCounts(grid) ? "items wait for the earlier grid" : "items differ in length")
            : "items are of one length, or no lone loader warp can claim them");
  if (schedule.guesses)
    grid.explain(op, HintKind::Guess, "a running maximum seldom has to rise after the first tile");
  if (schedule.oneRing)
    grid.explain(op, HintKind::OneRing, "nothing hides the waits of a lone group of warps");
  if (schedule.tensorMemory)
    grid.explain(
        op, HintKind::Pair,
        schedule.pair
            ? "two neighbours have the same right operands"
            : "an operand is not loaded for its product, or no neighbours share the right ones");
}

} // namespace tkc::passes
