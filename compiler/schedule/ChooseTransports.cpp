// Whether each tile that runs ahead, and each store, moves by TMA or through shared memory. It
// needs their layouts.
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
  const Access access = Access::of(op);
  if (!grid.schedule.multiplies()) return "only a grid with products stores by TMA";
  if (!grid.schedule.stagedStores)
    return {"shared memory is kept for other uses", "smaller tiles leave room for it"};
  if (!op.results().empty()) return {"its old values are used", "use the atomic as a statement"};
  if (access.mask || access.gathers())
    return {"it is masked or gathered", "index with spans, and cut the tensor with a `view`"};
  // Its writes are then ordered with nothing else that the item does.
  for (const ir::Use use : op.operand(0)->uses())
    if (grid.op->contains(use.op) && mayConflict(op, *use.op) && !updatesInPlace(op, *use.op))
      return {"the item may touch those elements again",
              "keep the tile in a `var`, and store it once"};
  if (bitWidth(access.tensor->type.element) < 8 || !cutIntoPieces(grid, op))
    return {"its warps do not hold whole boxes",
            "store a tile whose extents need no padding, such as multiples of 64"};
  return {};
}

Obstacle whyNotPiecesByTma(const GridContext &grid, const Op &op) {
  if (op.is(OpKind::Atomic) &&
      !(isBlindAddition(op) && bitWidth(op.operand(0)->type.element) <= 32))
    return {"TMA only adds, and at most 32 bits", "use `atomic_add`, on at most 32 bits"};
  return whyNoTma(grid, op, cutIntoPieces(grid, op)->memory);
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

Transport chooseForStore(GridContext &grid, const Op &store) {
  constexpr int64_t kCoalescedBits = 512; // Two whole sectors, which plain stores write as fast.
  const Type &tile = store.operands().back()->type;
  const bool asked = hinted(store, HintKind::Bulk) == 1;
  if (!asked && (!grid.schedule.multiplies() || tileBytes(tile) <= kSmallTileBytes))
    return Transport::Registers;
  if (!asked && coalescedBits(tile, grid.contiguousDim(store)) >= kCoalescedBits) {
    grid.explain(store, HintKind::Bulk, "each warp's plain stores already write whole sectors");
    return Transport::Registers;
  }
  if (const Obstacle obstacle = whyNotByPieces(grid, store)) {
    reportMiss(grid, store, "not stored by TMA", obstacle, asked);
    return Transport::Registers;
  }
  const Obstacle obstacle = whyNotPiecesByTma(grid, store);
  if (!obstacle) return Transport::Tma;
  reportMiss(grid, store, "not stored by TMA", obstacle, asked);
  return hinted(store, HintKind::Bulk) == 0 ? Transport::Registers : Transport::Staged;
}

} // namespace

void chooseTransports(GridContext &grid) {
  std::vector<std::pair<const Op *, Transport>> stores;
  for (const Op *op : ir::collect(grid.body()))
    if (op->is(OpKind::Load) && op->result()->type.isShared())
      chooseForLoad(grid, *op);
    else if ((op->is(OpKind::Store) || op->is(OpKind::Atomic)) && grid.target->hasTma)
      if (const Transport transport = chooseForStore(grid, *op); transport != Transport::Registers)
        stores.emplace_back(op, transport);
  if (stores.empty()) return;
  // There is one pool of buffers for them. It goes to a task that stores in a loop.
  const auto looped =
      llvm::find_if(stores, [](const auto &store) { return enclosingLoop(*store.first); });
  const Role owner = ir::roleOf(*(looped != stores.end() ? *looped : stores.front()).first);
  for (const auto &[store, transport] : stores) {
    const bool hasPool = ir::roleOf(*store) == owner;
    if (hasPool) grid.schedule.accesses[ir::siteOf(*store)].transport = transport;
    if (transport == Transport::Tma)
      grid.explain(*store, HintKind::Bulk,
                   hasPool ? "as its warps hold it, plain stores would write parts of sectors"
                           : "another task has the buffers from which stores leave");
  }
}

} // namespace tkc::passes
