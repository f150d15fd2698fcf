#include "passes/analysis/Pieces.h"

#include "layout/Algebra.h"
#include "passes/analysis/Bulk.h"
#include "passes/analysis/Overlap.h"
#include "passes/analysis/Prefetch.h"

#include <fmt/format.h>

#include <numeric>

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
  if (grid.schedule.products.empty()) return "only a grid with products stores by TMA";
  if (!grid.schedule.bulkStores)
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
  return whyNotBulk(grid, op, pieces->memory);
}

/// Where TMA may not be usable at run time, the plain store stays beside it.
void markBulk(Op &store) {
  Builder b(&store);
  if (Value *guard = bulkStoreGuard(b, store)) {
    Op *branch = branchOn(b, guard);
    ir::ValueMap map;
    Builder(branch->body(1).back()).clone(store, map);
    store.moveBefore(branch->body(0).back());
  }
  store.set(Attr::Bulk, 1);
}

} // namespace

int64_t coalescedBits(const Type &tile, int inner) {
  constexpr int64_t kVectorBits = 128;
  const int64_t bits = bitWidth(tile.element), run = warpRun(*tile.layout, inner) * bits;
  return run == registerRun(*tile.layout, inner) * bits ? std::min(run, kVectorBits) : run;
}

std::optional<Pieces> cutIntoPieces(const Type &tile, int inner) {
  if (tile.rank() != 2) return std::nullopt;
  const Layout &layout = *tile.layout;
  if (layout != exclusive(layout) || layout.covered(0) != tile.shape[0] ||
      layout.covered(1) != tile.shape[1])
    return std::nullopt;
  Shape block = tile.shape; // What a warp holds without a gap.
  for (const Digit &digit : layout.warp())
    block[digit.dim] = std::min(block[digit.dim], digit.stride);
  Digits reg = layout.reg();
  llvm::erase_if(reg, [&](const Digit &digit) { return digit.stride >= block[digit.dim]; });
  const Layout share(2, reg, layout.lane(), {});

  const int bits = ir::heldBits(tile.element);
  const bool rowEach = layout.lane().size() == 1 && layout.lane().front().dim != inner;
  const int panelBytes = rowEach ? Pieces::kBufferBytes / kLanes : 128;
  const SharedLayout panels = SharedLayout::forTile(block, bits, inner, panelBytes);
  if (!share.valid() || !panels.swizzled()) return std::nullopt;
  Shape shape(2, std::gcd(block[1 - inner], Pieces::kBufferBytes / panels.panelBytes));
  shape[inner] = panels.panelWidth();
  const std::optional<Layout> piece = sliced(share, {0, 0}, {1, 1}, shape);
  if (!piece || piece->covered(0) != shape[0] || piece->covered(1) != shape[1]) return std::nullopt;

  Pieces pieces{Type::tile(tile.element, shape).withLayout(*piece),
                SharedLayout::forTile(shape, bits, inner)};
  for (int64_t index = 0; index < layout.registers(); ++index) {
    const Ints at = evaluate(layout.reg(), index, 2);
    if (at[0] % shape[0] == 0 && at[1] % shape[1] == 0) pieces.starts.push_back(at);
  }
  return pieces;
}

void chooseBulkStores(const GridContext &grid) {
  constexpr int64_t kCoalescedBits = 512;
  if (!grid.target->hasTma) return;
  for (Op *op : ir::collect(grid.body())) {
    if (!op->is(OpKind::Store) && !op->is(OpKind::Atomic)) continue;
    const Type &tile = op->operands().back()->type;
    const bool asked = hinted(*op, HintKind::Bulk) == 1;
    if (!asked && (grid.schedule.products.empty() || tileBytes(tile) <= kSmallTileBytes ||
                   coalescedBits(tile, grid.contiguousDim(*op)) >= kCoalescedBits))
      continue;
    const Obstacle obstacle = whyNotByPieces(grid, *op);
    if (!obstacle)
      markBulk(*op);
    else if (asked)
      grid.refuse(*op->hint(HintKind::Bulk), obstacle.why);
    else
      grid.remark(*op, "not-bulk",
                  fmt::format("`{}` is not stored by TMA: {}", op->operand(0)->name, obstacle.why))
          .help(obstacle.fix);
  }
}

} // namespace tkc::passes
