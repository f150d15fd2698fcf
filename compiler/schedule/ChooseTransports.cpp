// Whether each tile that runs ahead, and each store, moves by TMA. It needs their layouts.
#include "analysis/Effects.h"
#include "analysis/Tma.h"
#include "lower/async/StorePieces.h"
#include "schedule/Choices.h"

#include <fmt/format.h>

namespace tkc::passes {
namespace {

bool isMadeFrom(const Value *tile, const Value *source, int &budget) {
  const Op *op = tile->def();
  if (tile == source) return true;
  if (!op || !op->has(ir::kElementwise) || op->is(OpKind::Select) || budget == 0) return false;
  --budget;
  return llvm::any_of(op->operands(),
                      [&](const Value *operand) { return isMadeFrom(operand, source, budget); });
}

/// As in `c[m, n] += acc`. Each element has then arrived before its thread can send it back.
bool updatesInPlace(const Op &store, const Op &load) {
  int budget = 64;
  return load.is(OpKind::Load) && load.parent() == store.parent() &&
         isMadeFrom(store.operands().back(), load.result(), budget) &&
         sameThreadsTouch(store, load) && neverReturns(store);
}

Obstacle whyNotByPieces(const GridContext &grid, const Op &op) {
  const Type &tile = op.operands().back()->type;
  const int inner = grid.contiguousDim(op);
  if (!grid.schedule.multiplies()) return "only a grid with products stores by TMA";
  if (!grid.schedule.stagedStores)
    return {"shared memory is kept for other uses", "smaller tiles leave room for it"};
  if (op.is(OpKind::Atomic) && !(isBlindAddition(op) && bitWidth(tile.element) <= 32))
    return {"TMA only adds, and gives no old values",
            "use `atomic_add` as a statement, on at most 32 bits"};
  // TMA's writes are ordered with nothing else that the item does.
  for (const ir::Use use : op.operand(0)->uses())
    if (grid.op->contains(use.op) && mayConflict(op, *use.op) && !updatesInPlace(op, *use.op))
      return {"the item may touch those elements again",
              "keep the tile in a `var`, and store it once"};
  const std::optional<Pieces> pieces = cutIntoPieces(tile, inner);
  if (tile.rank() != 2)
    return {"the tile is not a matrix",
            "store it as matrices, in a `const for` over its first axis"};
  if (!pieces)
    return {"its warps do not hold whole boxes",
            "store a matrix whose extents need no padding, such as multiples of 64"};
  return whyNoTma(grid, op, pieces->memory);
}

/// Says why an access does not move by TMA: as a warning if a hint asked for that.
void reportMiss(GridContext &grid, const Op &access, const char *outcome, const Obstacle &obstacle,
                bool refused) {
  grid.explain(access, HintKind::Bulk, obstacle.why);
  if (refused) return grid.refuse(*access.hint(HintKind::Bulk), obstacle.why);
  grid.remark(access, "not-bulk",
              fmt::format("`{}` is {}: {}", access.operand(0)->name, outcome, obstacle.why))
      .help(obstacle.fix);
}

void chooseForLoad(GridContext &grid, const Op &load) {
  const Type &tile = load.result()->type;
  const SharedLayout &memory = *tile.sharedLayout;
  Transport &transport = grid.schedule.accesses[ir::siteOf(load)].transport;
  const Obstacle obstacle = whyNoTma(grid, load, memory);
  if (!obstacle) {
    transport = Transport::Tma;
    return grid.explain(load, HintKind::Bulk, "TMA can move it, which takes no registers");
  }
  const bool tested = mayStartUnaligned(grid, load, memory);
  if (tested && !whyNoTma(grid, load, memory, true)) transport = Transport::TmaIfAligned;
  const bool refused = hinted(load, HintKind::Bulk) == 1 && !tested;
  if (grid.target->hasTma && (refused || tileBytes(tile) > kSmallTileBytes))
    reportMiss(grid, load,
               tested ? "loaded fast only if a test at run time allows" : "not loaded by TMA",
               obstacle, refused);
}

bool storesByTma(GridContext &grid, const Op &store) {
  constexpr int64_t kCoalescedBits = 512; // Two whole sectors, which plain stores write as fast.
  const Type &tile = store.operands().back()->type;
  const bool asked = hinted(store, HintKind::Bulk) == 1;
  if (!asked && (!grid.schedule.multiplies() || tileBytes(tile) <= kSmallTileBytes)) return false;
  if (!asked && coalescedBits(tile, grid.contiguousDim(store)) >= kCoalescedBits) {
    grid.explain(store, HintKind::Bulk, "each warp's plain stores already write whole sectors");
    return false;
  }
  const Obstacle obstacle = whyNotByPieces(grid, store);
  if (obstacle) reportMiss(grid, store, "not stored by TMA", obstacle, asked);
  return !obstacle;
}

} // namespace

void chooseTransports(GridContext &grid) {
  std::vector<const Op *> stores;
  for (const Op *op : ir::collect(grid.body()))
    if (op->is(OpKind::Load) && op->result()->type.isShared())
      chooseForLoad(grid, *op);
    else if ((op->is(OpKind::Store) || op->is(OpKind::Atomic)) && grid.target->hasTma &&
             storesByTma(grid, *op))
      stores.push_back(op);
  if (stores.empty()) return;
  // There is one pool of buffers for them. It goes to a task that stores in a loop.
  const auto looped = llvm::find_if(stores, [](const Op *op) { return enclosingLoop(*op); });
  const Role owner = ir::roleOf(looped != stores.end() ? **looped : *stores.front());
  for (const Op *store : stores) {
    const bool hasPool = ir::roleOf(*store) == owner;
    if (hasPool) grid.schedule.accesses[ir::siteOf(*store)].transport = Transport::Tma;
    grid.explain(*store, HintKind::Bulk,
                 hasPool ? "as its warps hold it, plain stores would write parts of sectors"
                         : "another task has the buffers from which stores leave");
  }
}

} // namespace tkc::passes
