#include "passes/Pipeline.h"

#include "ir/Text.h"
#include "ir/Verifier.h"
#include "lower/Lowerings.h"
#include "schedule/Choices.h"
#include "transform/BlockScales.h"
#include "transform/Transforms.h"

#include <fmt/format.h>

namespace tkc::passes {
namespace {

using enum ir::Level;

constexpr bool kPriced = true;

constexpr Pass kPasses[] = {
    {"simplify", simplify, Canonical},
    {"count-loops", countLoops, Canonical},
    {"simplify-accesses", simplifyAccesses, Canonical},
    {"widen-strides", widenStrides, Canonical},
    {"reuse-loads", reuseLoads, Canonical},
    {"round-loads", roundLoads, Canonical},
    {"select-masks", selectMasks, Canonical},
    {"lag-maxima", lagMaxima, Canonical},
    {"factor-scales", factorScales, Canonical},
    {"promote-sums", promoteSums, Canonical},
    {"legalize", legalize, Canonical},
    {"slice", sliceOperands, Canonical},
    {"filter-loops", filterLoops, Canonical},
    {"guard-masks", guardMasks, Canonical},
    {"narrow-arithmetic", narrowArithmetic, Canonical}, // The passes above look for f32.
    {"merge-axes", mergeAxes, Canonical},
    {"hoist", hoist, Canonical},
    {"repack-operands", repackOperands,
     Canonical}, // While the counters of loops show their ranges.
    {"cut-sums", cutSums, Canonical},
    {"collapse-loops", collapseLoops, Canonical},
    {"pad-operands", padOperands, Canonical},
    {"place-meetings", placeMeetings, Canonical},
    {"overlap-grids", overlapGrids, Canonical},
    {"rotate-ranks", rotateRanks, Canonical},
    {"plan", plan, Canonical}, // Decides; the passes below apply.
    {"drop-hints", dropHints, Canonical},

    {"assign-tasks", assignTasks, Canonical, nullptr, kPriced},
    {"orient", orient, Canonical, nullptr, kPriced},
    {"infer-layouts", inferLayouts, Placed, nullptr, kPriced},
    {"defer-sums", deferSums, Placed, nullptr, kPriced}, // Precedes the exchanges that it saves.
    {"skip-rescales", skipRescales, Placed, nullptr, kPriced},
    {"guess-maxima", guessMaxima, Placed, nullptr, kPriced},
    {"exchange", exchange, Placed, nullptr, kPriced},
    {"share-vectors", shareVectors, Placed, nullptr, kPriced},
    // Before rotation, so that no buffer need be carried.
    {"form-channels", formChannels, Async, chooseTransports, kPriced},
    {"join-shares", joinShares, Async, nullptr, kPriced},
    {"place-mmas", placeMmas, Async, locateRings, kPriced},
    {"hand-over", handOver, Async, nullptr, kPriced},
    {"issue-ahead", issueAhead, Async, chooseLookahead, kPriced},
    {"send-parts", sendParts, Async, chooseParts, kPriced},
    {"stagger-groups", staggerGroups, Async, chooseStagger, kPriced},
    {"pack-arithmetic", packArithmetic, Async, nullptr, kPriced},
    {"split-tasks", splitTasks, Async, nullptr, kPriced},
    {"rotate", rotate, Async, checkRotations, kPriced},
    {"order", order, Async, nullptr, kPriced},
    {"ping-pong", pingPong, Async, choosePingPong, kPriced},
    {"share-rings", shareRings, Async, nullptr, kPriced}, // Once no step of a ring moves any more.

    {"estimate", estimate, Async},
    {"mask-pairs", maskPairs, Async}, // With the registers that the plan has left.
    {"vectorize", vectorize, Async},  // While the grid's variables still show their divisors.
    {"group-loads", groupLoads, Async},
    {"relay-conditions", relayConditions, Async},
    {"deal-items", dealItems, Async, chooseItemOrder},
    {"privatize-atomics", privatizeAtomics, Async}, // Once items are a loop like any other.
    {"batch-iterations", batchIterations, Async},
    {"prefetch-tiles", prefetchTiles, Async, choosePrefetches},
    {"stage-stores", stageStores, Async},
    {"allocate", allocate, Async, chooseRingDepths},
    {"slice-mmas", sliceMmas, Async},
    {"load-ahead", loadAhead, Async},
    {"read-ahead", readAhead, Async},
    {"round-copies", roundCopies, Async}, // Once every read of a slot is there.
    {"narrow-tasks", narrowTasks, Async},
    {"spread-items", spreadItems, Async},
    {"synchronize", synchronize, Async}, // The last that sees one sequential program.

    {"split-roles", splitRoles, Roles},
    {"join-group", joinGroup, Roles},
    {"split-loops", splitLoops, Roles}, // After roles, since only the math role gains.
    {"await-previous", awaitPrevious, Roles},
    {"finish", finish, Roles},
    {"work-around-ptxas", workAroundPtxas, Roles},
};

/// The passes after the one of that name; all of them if there is none.
llvm::ArrayRef<Pass> passesAfter(std::string_view name) {
  const Pass *last = llvm::find_if(kPasses, [&](const Pass &pass) { return pass.name == name; });
  return {last == std::end(kPasses) ? std::begin(kPasses) : last + 1, std::end(kPasses)};
}

/// The launcher need test only the alignment that some access relies on.
void dropUnusedFacts(ir::Kernel &kernel) {
  std::vector<bool> relied(kernel.parameters.size());
  for (const Op *op : ir::collect(kernel.body, OpKind::Parameter)) {
    const int64_t index = op->integer(Attr::Parameter);
    for (const ir::Use use : op->result()->uses()) {
      const Op &user = *use.op;
      // TMA loads need only what a repack gives.
      if (user.is(OpKind::TensorMap)
              ? !kernel.parameters[index].repacked
              : user.integer(Attr::Vector) > 1 && !user.has(Attr::Guarded) &&
                    (!user.is(OpKind::Copy) || user.has(Attr::Async) || user.has(Attr::Shifted)))
        relied[index] = true;
    }
  }
  for (auto [index, parameter] : llvm::enumerate(kernel.parameters)) {
    parameter.facts.aligned &= relied[index];
    parameter.facts.pitched = parameter.repacked && !parameter.facts.aligned;
  }
}

bool hasRun(const ir::Kernel &kernel, std::string_view pass) {
  return passesAfter(kernel.lowering.lastPass).size() <= passesAfter(pass).size();
}

/// Within a level, some passes change the form that the later ones rely on. This gives one that has
/// run by the header but not by the grid, or the other way round.
const char *contradictedPass(const ir::Kernel &kernel, const Op &grid, const Schedule &schedule) {
  const auto has = [&](OpKind kind) { return containsOp(grid.body(), kind); };
  const auto isTiled = [](const Op *mma) { return mma->has(Attr::Tiling); };
  if (hasRun(kernel, "orient") && !llvm::all_of(ir::collect(grid.body(), OpKind::Mma), isTiled))
    return "orient";
  if (!hasRun(kernel, "split-roles") &&
      has(OpKind::Task) != (schedule.tasks > 1 && hasRun(kernel, "split-tasks")))
    return "split-tasks";
  if (hasRun(kernel, "deal-items") == has(OpKind::Parallel) ||
      hasRun(kernel, "deal-items") == grid.operands().empty())
    return "deal-items";
  if (hasRun(kernel, "allocate") != grid.has(Attr::SharedBytes)) return "allocate";
  return hasRun(kernel, "synchronize") != has(OpKind::Start) ? "synchronize" : nullptr;
}

/// IR that was dumped after a pass goes on from there, if its header is one that a pass leaves.
bool canResume(const ir::Kernel &kernel, const Target &target, Diagnostics &diagnostics) {
  const ir::Kernel::Lowering &from = kernel.lowering;
  const auto refuse = [&](const std::string &why) {
    diagnostics.error(kernel.location, "invalid-ir", why);
    return false;
  };
  if (from.lastPass.empty() && from.level == Tile && from.schedules.empty()) return true;
  if (!llvm::is_contained(passNames(), from.lastPass))
    return refuse(fmt::format("there is no pass `{}`", from.lastPass));
  if (from.target != target.name)
    return refuse(fmt::format("this IR was lowered for {}, and cannot go on for {}", from.target,
                              target.name));
  const llvm::ArrayRef<Pass> left = passesAfter(from.lastPass);
  const std::vector<Op *> grids = ir::collect(kernel.body, OpKind::Grid);
  if ((left.data() - 1)->level != from.level ||
      from.schedules.size() != (hasRun(kernel, "plan") ? grids.size() : 0))
    return refuse(fmt::format("`{}` does not leave this level, or these schedules", from.lastPass));
  for (auto [grid, schedule] : llvm::zip(grids, from.schedules))
    if (const char *pass = contradictedPass(kernel, *grid, schedule))
      return refuse(fmt::format("a grid disagrees with the header on whether `{}` has run", pass));
  return true;
}

/// A broken rule is a bug of the compiler's, unless the IR came half lowered from a file.
bool check(const ir::Kernel &kernel, bool resumed, Diagnostics &diagnostics) {
  const std::optional<ir::Violation> violation =
      isFinished(kernel) ? ir::verifyAll(kernel) : ir::verify(kernel);
  if (!violation) return true;
  const std::string text = fmt::format("after `{}`: {}", kernel.lowering.lastPass, violation->text);
  if (!resumed) internalError(text + "\n" + ir::print(kernel));
  diagnostics.error(violation->op && violation->op->location.known() ? violation->op->location
                                                                     : kernel.location,
                    "invalid-ir", text);
  return false;
}

} // namespace

llvm::ArrayRef<std::string_view> passNames() {
  static const auto names =
      llvm::to_vector(llvm::map_range(kPasses, [](const Pass &pass) { return pass.name; }));
  return names;
}

bool isFinished(const ir::Kernel &kernel) { return kernel.lowering.lastPass == passNames().back(); }

bool lowerKernel(ir::Kernel &kernel, const Target &target, const LowerOptions &options,
                 Diagnostics &diagnostics) {
  if (!canResume(kernel, target, diagnostics)) return false;
  ir::Kernel::Lowering &state = kernel.lowering;
  const bool resumed = !state.lastPass.empty();
  Diagnostics own;                    // The caller's may already hold errors.
  if (!resumed) simplifyHost(kernel); // A grid that can never run must not get a schedule.
  std::vector<GridContext> grids;
  for (Op *op : ir::collect(kernel.body, OpKind::Grid)) {
    const size_t index = grids.size();
    grids.push_back({op, &kernel, &target, &own, passesAfter("drop-hints"),
                     index < state.schedules.size() ? state.schedules[index] : Schedule()});
    grids.back().mayGrow = options.grew != nullptr;
    if (resumed) continue;
    op->set(Attr::Symbol, fmt::format("{}_grid{}", options.symbol, index));
    if (!options.debug) dropDebugging(grids.back());
    if (options.appliesScalesFirst) applyScalesFirst(grids.back());
  }
  state.target = target.name;
  for (const Pass &pass : passesAfter(state.lastPass)) {
    for (GridContext &grid : grids) pass.run(grid);
    if (own.hasErrors()) break;
    state.level = pass.level;
    state.lastPass = pass.name;
    if (pass.run == plan)
      for (const GridContext &grid : grids) state.schedules.push_back(grid.schedule);
    if (isFinished(kernel)) {
      simplifyHost(kernel);
      dropUnusedFacts(kernel);
    }
    // Checking after every pass would take a fifth of the time, so it is for those who look.
    const bool endsLevel = isFinished(kernel) || (&pass)[1].level != pass.level;
    if ((endsLevel || resumed || options.afterPass) && !check(kernel, resumed, own)) break;
    if (options.observer)
      for (const GridContext &grid : grids) options.observer(pass.name, grid);
    if (options.afterPass && !options.afterPass(pass.name, kernel)) break;
  }
  if (options.grew) *options.grew = llvm::any_of(grids, std::mem_fn(&GridContext::grew));
  for (const Diagnostic &diagnostic : own.all()) diagnostics.add(diagnostic);
  return !own.hasErrors();
}

} // namespace tkc::passes
