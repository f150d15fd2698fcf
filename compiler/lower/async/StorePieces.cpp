#include "lower/async/StorePieces.h"

#include "layout/Algebra.h"
#include "lower/async/TmaAccess.h"

#include <numeric>

namespace tkc::passes {
namespace {

/// Where TMA may not be usable at run time, the plain store stays beside it.
void markTma(Op &store) {
  Builder b(&store);
  if (Value *guard = tmaStoreGuard(b, store)) {
    Op *branch = branchOn(b, guard);
    ir::ValueMap map;
    Builder(branch->body(1).back()).clone(store, map);
    store.moveBefore(branch->body(0).back());
  }
  store.set(Attr::Tma, 1);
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

void markTmaStores(const GridContext &grid) {
  for (Op *op : ir::collect(grid.body()))
    if ((op->is(OpKind::Store) || op->is(OpKind::Atomic)) &&
        grid.schedule.access(*op).transport == Transport::Tma)
      markTma(*op);
}

} // namespace tkc::passes
