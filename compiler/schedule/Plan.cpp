// Fills the schedule. A grid with MMAs is searched, by lowering and pricing each candidate. A grid
// without them takes the fewest warps that hold its tiles.
//
// Needs: a canonical grid. Ensures: each op that a choice is about has a {site}; nothing else
// changes.
#include "analysis/AsyncLoads.h"
#include "analysis/RegisterPressure.h"
#include "schedule/Choices.h"
#include "schedule/MmaHints.h"
#include "schedule/MmaSearch.h"
#include "schedule/PlainSearch.h"
#include "schedule/PlanAtomics.h"
#include "schedule/PlanItems.h"
#include "schedule/Reasons.h"
#include "schedule/Resources.h"
#include "transform/Hoist.h"

#include <fmt/format.h>

namespace tkc::passes {
namespace {

void finishRegisters(const GridContext &grid, const Trial &trial, Schedule &schedule) {
  const bool canBeLate =
      trial.withLateStore > 0 && schedule.persistent && raggedVariables(grid) == 0;
  schedule.lateStores =
      canBeLate && trial.withLateStore + kRegistersBesideTiles <= schedule.registers;
  for (const Op *store : ir::collect(grid.body(), OpKind::Store)) {
    if (hinted(*store, HintKind::Late) == 0) schedule.lateStores = false;
    if (hinted(*store, HintKind::Late) == 1 && !schedule.lateStores && grid.target->hasTma &&
        grid.target->tensorMemory.columns == 0)
      grid.refuse(
          *store->hint(HintKind::Late),
          canBeLate
              ? fmt::format("keeping the tile takes {} registers of {}",
                            trial.withLateStore + kRegistersBesideTiles, schedule.registers)
              : "only the one TMA store of a persistent grid, after a loop of products, can wait");
  }

  const bool gathers = llvm::any_of(ir::collect(grid.body(), OpKind::Load),
                                    [](const Op *load) { return Access::of(*load).gathers(); });

  const int64_t peak = std::max(trial.tileRegisters, schedule.lateStores ? trial.withLateStore : 0);
  const auto offerLoader = [&](int64_t registers) {
    Schedule roomy = schedule;
    budgetRegisters(*grid.target, roomy, registers);
    if (peak + kRegistersBesideTiles + 2 * kRegisterUnit <= roomy.registers) schedule = roomy;
  };
  // A loader that gathers also holds an address for each of its rows.
  offerLoader(kRoomyLoaderRegisters + (gathers ? 2 * kRegisterUnit : 0));
  // One that copies is as fast as it has elements on their way.
  if (trial.copiesThroughRegisters && schedule.loaderWarps > 1 && schedule.tasks == 1)
    for (const int64_t elements : {32, 48, 64}) offerLoader(kRoomyLoaderRegisters + elements);
}

/// The hints that ask for something which this grid has none of.
void checkIdleHints(const GridContext &grid) {
  const Schedule &schedule = grid.schedule;
  const auto refuseIf = [&](bool idle, const Op &op, HintKind kind, const char *why) {
    if (idle && hinted(op, kind).value_or(0) != 0) grid.refuse(*op.hint(kind), why);
  };
  const bool hasTma = grid.target->hasTma, fillsChannels = schedule.fillingWarps() > 0;
  refuseIf(!schedule.multiplies() && hasTma, *grid.op, HintKind::Loader,
           "only a grid with products has a loader");
  refuseIf(!schedule.hasLoader() && hasTma, *grid.op, HintKind::OneRing,
           "only a loader's rings can be joined, and this grid has no loader");
  refuseIf(schedule.hasLoader() && schedule.tensorMemory, *grid.op, HintKind::OneRing,
           "products in tensor memory keep their rings apart");
  refuseIf(schedule.multiplies() && hinted(*grid.op, HintKind::Spread) > 1, *grid.op,
           HintKind::Spread, "only an item without products can be spread");
  refuseIf(!schedule.multiplies(), *grid.op, HintKind::Guess,
           "only a grid with products guesses a maximum");
  refuseIf(grid.variables().size() < 2, *grid.op, HintKind::Group, "bands need two grid variables");
  ir::walk(grid.body(), [&](const Op &op) {
    refuseIf(!fillsChannels && hinted(op, HintKind::Stages) > 1, op, HintKind::Stages,
             "no load of this grid runs ahead");
    refuseIf(op.is(OpKind::Load) && !fillsChannels && hasTma, op, HintKind::Bulk,
             "no load of this grid runs ahead");
  });
}

std::string summary(const Trial &trial, const Schedule &schedule) {
  std::string text =
      fmt::format("warps = {}, ctas = {}, loader = {}, persistent = {}, dynamic = {}, cluster of "
                  "{}; {} of {} registers "
                  "hold tiles, {} bytes of shared memory, about {:.0f} cycles an item",
                  schedule.warps, schedule.ctas, schedule.hasLoader(), schedule.persistent,
                  schedule.dynamic, schedule.cluster, trial.tileRegisters, schedule.registers,
                  trial.sharedBytes, trial.fitsShared ? trial.cycles : 0);
  for (const auto &[taken, feature] : {std::pair(schedule.tensorMemory, "in tensor memory"),
                                       {schedule.pair, "in pairs"},
                                       {schedule.guesses, "guessing maxima"},
                                       {schedule.sharesRows, "warps share rows"},
                                       {schedule.issuesAhead, "issued ahead"},
                                       {schedule.staggers, "staggered"},
                                       {schedule.operandsInParts, "operands in parts"},
                                       {schedule.polynomialEighths > 0, "with polynomials"}})
    if (taken) text += fmt::format(", {}", feature);
  if (schedule.spread > 1) text += fmt::format("; spread = {}", schedule.spread);
  for (const auto &[site, choice] : schedule.mmas)
    text += fmt::format("; swap = {}, split = ({}, {}){}{}{}", choice.swap, choice.rowParts,
                        choice.columnParts, choice.late ? ", late" : "",
                        choice.holdsLeft ? ", left operand held" : "",
                        choice.readsWords ? ", bytes read as words" : "");
  return text;
}

void numberSites(const GridContext &grid) {
  Site last = ir::kGridSite;
  ir::walk(grid.body(), [&](Op &op) {
    if (op.is(OpKind::Mma) || ir::isLoop(op) ||
        (ir::isAccess(op) && (!op.is(OpKind::Load) || op.result()->type.isTile())))
      op.set(Attr::Site, ++last);
  });
}

Trial search(const GridContext &grid) {
  return containsOp(grid.body(), OpKind::Mma) ? searchMmas(grid) : searchPlain(grid);
}

/// A hint must not make a program fail, so those that cost resources yield if the grid cannot run.
Trial searchWithinLimits(const GridContext &grid) {
  using enum HintKind;
  Trial trial = search(grid);
  const std::string why = shortage(grid, trial);
  if (why.empty()) return trial;
  std::vector<Op *> ops = ir::collect(grid.body(), OpKind::Mma);
  ops.push_back(grid.op);
  std::vector<ir::Hint> dropped;
  for (Op *op : ops)
    llvm::erase_if(op->hints, [&](const ir::Hint &hint) {
      if (!llvm::is_contained({Warps, Ctas, Swap, Split, Late}, hint.kind)) return false;
      dropped.push_back(hint);
      return true;
    });
  if (dropped.empty()) return trial;
  Trial unhinted = search(grid);
  if (shortage(grid, unhinted).empty())
    for (const ir::Hint &hint : dropped) grid.refuse(hint, "under this grid's hints, " + why);
  return unhinted;
}

} // namespace

void plan(GridContext &grid) {
  numberSites(grid);
  const Trial trial = searchWithinLimits(grid);
  grid.schedule = trial.schedule;
  grid.schedule.persistent = planAtomics(grid, trial);
  planItems(grid, grid.schedule);
  finishRegisters(grid, trial, grid.schedule);
  checkRegisters(grid, trial);
  checkIdleHints(grid);
  if (grid.schedule.multiplies()) loadsToRunAhead(grid); // For its remarks on those that do not.
  explainBranches(grid);
  explainRules(grid);
  if (!grid.diagnostics->hasErrors()) rehearse(grid);
  grid.remark(*grid.op, "schedule", summary(trial, grid.schedule));
}

void dropHints(GridContext &grid) {
  grid.op->hints.clear();
  ir::walk(grid.body(), [](Op &op) { op.hints.clear(); });
}

} // namespace tkc::passes
