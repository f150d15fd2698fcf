#include "schedule/PlanItems.h"

#include "analysis/Affine.h"
#include "analysis/AsyncLoads.h"
#include "analysis/Effects.h"
#include "analysis/Origins.h"
#include "analysis/Peers.h"
#include "analysis/Tma.h"
#include "transform/CutSums.h"
#include "transform/Hoist.h"
#include "transform/Induction.h"

#include <fmt/format.h>

namespace tkc::passes {
namespace {

using enum OpKind;

constexpr int64_t kLargestCluster = 8;

/// For each grid variable, the bytes in an iteration that its neighbours could share.
Ints sharedBytes(const GridContext &grid, const Origins &origins, int64_t cluster) {
  Ints bytes(grid.variables().size(), 0);
  for (const Op *load : loadsToRunAhead(grid)) {
    const SharedLayout memory = ringLayout(grid, *load);
    if (!enclosingLoop(*load) || whyNoTma(grid, *load, memory) || boxRows(memory, cluster) == 0)
      continue;
    for (auto [index, sum] : llvm::enumerate(bytes))
      if (!((origins.inputs(*load) | origins.control(*load)) & Origins::variable(index)))
        sum += memory.bytes();
  }
  // Every CTA walks the outer variables of a ragged grid, and the device's counts are often odd.
  for (auto [index, variable] : llvm::enumerate(grid.variables()))
    if (index < raggedVariables(grid) || !grid.onHost(variable->operand(0))) bytes[index] = 0;
  return bytes;
}

int64_t iterationBytes(const GridContext &grid) {
  int64_t bytes = 0;
  for (const Op *load : loadsToRunAhead(grid))
    if (const Op *loop = enclosingLoop(*load); loop && !isRemainder(*loop))
      bytes += tileBytes(load->result()->type);
  return bytes;
}

/// Small tiles serve problems that are over in microseconds, of which a cluster's start and end
/// take 6% (measured at 1024^3).
bool loadsMuch(const GridContext &grid) {
  constexpr int64_t kLeastIterationBytes = 32 << 10;
  return iterationBytes(grid) >= kLeastIterationBytes;
}

/// Whether it walks a piece of fixed length, which only the end of the data can cut short.
bool walksWholePiece(const Op &loop) {
  const Op *range =
      loop.is(For) && !loop.has(Attr::Exits) ? loop.operand(0)->definedBy(TripCount) : nullptr;
  const Op *stop = range ? range->operand(1)->definedBy(Min) : nullptr;
  if (!stop) return false;
  AffineForms forms;
  const Affine start = *forms.of(range->operand(0));
  return llvm::any_of(stop->operands(),
                      [&](Value *end) { return forms.of(end)->distanceFrom(start).has_value(); });
}

/// Whether items run `op` such different numbers of times that they should be claimed, not dealt.
bool variesMuch(const Origins &origins, const Op &op) {
  const Op *loop = enclosingLoop(op);
  if (!loop) return false;
  const bool even = op.parentOp() == loop && walksWholePiece(*loop);
  return origins.control(even ? *loop : op) & Origins::kVariables;
}

/// An item with no neighbour leaves half of its cluster idle. People choose short tiles for an
/// outer variable where its extent is short too.
bool mayLackNeighbours(const GridContext &grid, const Op &variable) {
  constexpr int64_t kShortSpan = 64;
  if (const std::optional<int64_t> count = ir::constantInt(variable.operand(0))) return *count == 1;
  return variable.has(Attr::Span) && variable.integer(Attr::Span) <= kShortSpan &&
         &variable != grid.variables().back();
}

void planCluster(const GridContext &grid, const Origins &origins, Schedule &schedule) {
  const ir::Hint *hint = grid.op->hint(HintKind::Cluster);
  if (!grid.target->hasClusters || (hint && product(hint->values) == 1)) return;
  const char *why = whyNoCluster(grid, schedule);
  if (!hint) {
    std::string &reason = schedule.reasons[{ir::kGridSite, HintKind::Cluster}];
    reason = why                ? why
             : schedule.dynamic ? "items differ in length"
             : !multipliesOnlyLoads(grid)
                 ? "its products of computed operands are not bound by loads"
             : !loadsMuch(grid) ? "its tiles are too small to repay a cluster's start"
                                : "";
    if (!reason.empty()) return;
    reason = "no two neighbours load the same tile";
    Ints bytes = sharedBytes(grid, origins, 2);
    for (auto [sum, variable] : llvm::zip_equal(bytes, grid.variables()))
      if (mayLackNeighbours(grid, *variable)) sum = 0;
    // In a ragged grid, sharing only the smaller operand was measured to lose.
    const int64_t tooFew = countsOnHost(grid) ? 0 : iterationBytes(grid) / 2;
    if (const auto *most = llvm::max_element(bytes); *most > tooFew) {
      reason = fmt::format("two neighbours share {} bytes in each iteration", *most);
      schedule.cluster = 2;
      schedule.clusterVariable = static_cast<int>(most - bytes.begin());
    }
    return;
  }
  const auto *size = llvm::max_element(hint->values);
  const auto variable = static_cast<size_t>(size - hint->values.begin());
  if (*size > kLargestCluster || *size != product(hint->values) ||
      variable >= grid.variables().size())
    why = "a cluster is up to 8 items along one grid variable";
  else if (!why && !grid.onHost(grid.variables()[variable]->operand(0)))
    why = "the number of items is known only on the device";
  else if (!why && sharedBytes(grid, origins, *size)[variable] == 0)
    why = "those items share no load that TMA can cut into that many parts";
  if (why) return grid.refuse(*hint, why);
  schedule.cluster = *size;
  schedule.clusterVariable = static_cast<int>(variable);
}

} // namespace

bool multipliesOnlyLoads(const GridContext &grid) {
  const auto isLoaded = [](const Value *operand) {
    const Op *slice = operand->definedBy(Slice);
    return (slice ? slice->operand(0) : operand)->definedBy(Load) != nullptr;
  };
  return llvm::all_of(ir::collect(grid.body(), Mma), [&](const Op *op) {
    const Op *loop = enclosingLoop(*op);
    return !loop || isRemainder(*loop) || llvm::all_of(op->operands().take_front(2), isLoaded);
  });
}

const char *whyNoCluster(const GridContext &grid, const Schedule &schedule) {
  if (sharesOf(grid) > 1) return "the cluster holds the shares of a sum";
  if (!schedule.hasLoader()) return "no load is shared without a loader";
  if (schedule.tasks > 1) return "the item is cut into tasks";
  const Origins origins(grid);
  // The CTAs of a cluster wait for each other's slots, so none may leave a loop by itself.
  for (const Op *op : ir::collect(grid.body()))
    if (op->has(Attr::Exits) && (origins.of(op->body().argument(1)) & Origins::kData))
      return "a loop's exit depends on a tile";
  return whyNotRepeatable(grid);
}

void planItems(const GridContext &grid, Schedule &schedule) {
  const Origins origins(grid);
  schedule.persistent =
      hinted(*grid.op, HintKind::Persistent).value_or(schedule.persistent || schedule.hasLoader());
  if (!countsOnHost(grid) && !std::exchange(schedule.persistent, true))
    if (const ir::Hint *hint = grid.op->hint(HintKind::Persistent))
      grid.refuse(*hint, "the number of items is known only on the device");
  schedule.persistent |= countsItems(grid);
  if (const int64_t shares = sharesOf(grid); shares > 1) {
    schedule.cluster = shares;
    schedule.persistent = false;
    if (hinted(*grid.op, HintKind::Persistent) == 1)
      grid.refuse(*grid.op->hint(HintKind::Persistent), "a cluster that has shares takes one item");
  }

  const bool uneven = llvm::any_of(ir::collect(grid.item(), Mma),
                                   [&](const Op *op) { return variesMuch(origins, *op); });
  // Beside a grid that copies, some CTAs start late, and all may wait.
  schedule.dynamic = hinted(*grid.op, HintKind::Dynamic).value_or(uneven || awaitsCounts(grid));
  if (!schedule.pair) planCluster(grid, origins, schedule);
  // It takes a CTA for each item, which would leave no room for a grid beside this one.
  const bool canCancel = grid.target->hasLaunchControl && countsOnHost(grid) &&
                         !awaitsCounts(grid) && !countsItems(grid);
  const char *why =
      !schedule.persistent        ? "the grid is not persistent"
      : schedule.loaderWarps != 1 ? "items are claimed by a loader of one warp, and there is none"
      : schedule.cluster > 1 && !canCancel ? "the CTAs of a cluster take their items together"
                                           : nullptr;
  schedule.cancels = schedule.dynamic && canCancel && !why;
  if (!why || !std::exchange(schedule.dynamic, false)) return;
  if (const ir::Hint *hint = grid.op->hint(HintKind::Dynamic)) grid.refuse(*hint, why);
}

} // namespace tkc::passes
