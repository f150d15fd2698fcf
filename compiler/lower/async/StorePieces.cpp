#include "lower/async/StorePieces.h"

#include "analysis/Effects.h"
#include "layout/Algebra.h"
#include "lower/async/TmaAccess.h"

#include "llvm/ADT/Sequence.h"

#include <bit>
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

/// The width of a piece of a block whose rows cannot be swizzled: the most that divides them into
/// runs of 16 bytes, and leaves room for the 8 rows that a warp's lanes hold. 0 if there is none.
int64_t denseWidth(int64_t row, int bits) {
  constexpr int64_t kLeastRows = 8;
  const int64_t unit = 128 / bits;
  int64_t width = Pieces::kBufferBytes * 8 / kLeastRows / bits;
  while (width > 0 && row % width != 0) width -= unit;
  return width;
}

} // namespace

int64_t coalescedBits(const Type &tile, int inner) {
  constexpr int64_t kVectorBits = 128;
  const int64_t bits = bitWidth(tile.element), run = warpRun(*tile.layout, inner) * bits;
  return run == registerRun(*tile.layout, inner) * bits ? std::min(run, kVectorBits) : run;
}

std::optional<Pieces> cutIntoPieces(const GridContext &grid, const Op &store) {
  const Type &tile = store.operands().back()->type;
  const Layout &layout = *tile.layout;
  const int rank = tile.rank(), inner = grid.contiguousDim(store);
  if (rank < 2 || layout != exclusive(layout)) return std::nullopt;
  Shape block; // What a warp holds without a gap.
  for (int dim = 0; dim < rank; ++dim) block.push_back(layout.covered(dim));
  for (const Digit &digit : layout.warp())
    block[digit.dim] = std::min(block[digit.dim], digit.stride);
  Digits reg = layout.reg();
  llvm::erase_if(reg, [&](const Digit &digit) { return digit.stride >= block[digit.dim]; });
  const Layout share(rank, reg, layout.lane(), {});

  const int bits = ir::heldBits(tile.element);
  const bool rowEach = layout.lane().size() == 1 && layout.lane().front().dim != inner;
  const int panelBytes = rowEach ? Pieces::kBufferBytes / kLanes : 128;
  const SharedLayout panels = SharedLayout::forTile(block, bits, inner, panelBytes);
  const int64_t width = panels.swizzled() ? panels.panelWidth() : denseWidth(block[inner], bits);
  if (!share.valid() || width == 0) return std::nullopt;
  Shape shape(rank, width);
  auto rows = static_cast<int64_t>(
      std::bit_floor(static_cast<uint64_t>(Pieces::kBufferBytes * 8 / bits / width)));
  for (int dim = rank - 1; dim >= 0; --dim)
    if (dim != inner) rows /= shape[dim] = std::gcd(block[dim], rows);
  const std::optional<Layout> piece = sliced(share, Ints(rank, 0), Ints(rank, 1), shape);
  // A marked store has passed the test of its edges, while its indices still showed their ranges.
  const bool marked = store.has(Attr::Tma) || store.has(Attr::Staged);
  if (!piece || llvm::any_of(llvm::seq(rank), [&](int dim) {
        return piece->covered(dim) != shape[dim] ||
               (tile.shape[dim] % shape[dim] != 0 && !marked && !endsAtEdge(store, dim));
      }))
    return std::nullopt;

  Pieces pieces{Type::tile(tile.element, shape).withLayout(*piece),
                SharedLayout::forTile(shape, bits, inner)};
  if (pieces.memory.panels() > 1) pieces.memory.panelBytes = 0;
  for (int64_t index = 0; index < layout.registers(); ++index) {
    const Ints at = evaluate(layout.reg(), index, rank);
    if (llvm::all_of(llvm::seq(rank), [&](int dim) { return at[dim] % shape[dim] == 0; }))
      pieces.starts.push_back(at);
  }
  return pieces;
}

void markPiecewiseStores(const GridContext &grid) {
  for (Op *op : ir::collect(grid.body())) {
    if (!op->is(OpKind::Store) && !op->is(OpKind::Atomic)) continue;
    const Transport transport = grid.schedule.access(*op).transport;
    if (transport == Transport::Tma) markTma(*op);
    if (transport == Transport::Staged) op->set(Attr::Staged, 1);
  }
}

} // namespace tkc::passes
