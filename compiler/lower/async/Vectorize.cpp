// Decides how many elements each thread moves at once, in the loads and stores that go straight
// between registers and tensors. Where alignment is not a known fact it is tested at run time, once
// for the whole tile; so vectors, whose lengths are often odd, never call for another variant.
// A load that starts anywhere in aligned rows takes aligned vectors, and is {shifted} into place.
//
// Needs: layouts, and the grid's variables, whose ranges show divisors. Ensures: nothing more.
#include "analysis/Affine.h"
#include "analysis/Effects.h"
#include "analysis/Origins.h"
#include "analysis/Ranges.h"
#include "analysis/Runs.h"
#include "layout/Algebra.h"
#include "lower/Lowerings.h"
#include "lower/async/StorePieces.h"

#include <numeric>

namespace tkc::passes {
namespace {

using enum OpKind;

/// Whether the launcher should fall back to another variant if the tensor is not aligned. For one
/// row of a tensor that is worth it only where that row is the grid's main work.
bool reliesOnAlignment(const GridContext &grid, const Type &tensor, const Type &tile, int inner) {
  constexpr int64_t kLeastRow = 128, kLongRow = 1024;
  if (tile.elements() > tile.shape[inner]) return true;
  if (grid.schedule.multiplies()) return false;
  if (tensor.shape.back() != Type::kDynamic) return true;
  const auto isLarger = [&](const Op *load) {
    return load->result()->type.elements() > tile.elements();
  };
  return tensor.rank() > 1 &&
         (tile.elements() >= kLongRow || (tile.elements() >= kLeastRow &&
                                          llvm::none_of(ir::collect(grid.body(), Load), isLarger)));
}

void widen(const GridContext &grid, Ranges &ranges, Op &op) {
  const Access access = Access::of(op);
  const Type &tile = (op.is(Load) ? op.result() : access.data)->type;
  const ir::TensorFacts tensor = grid.facts(access.tensor);
  if (!tile.isTile() || tensor.unitAxis < 0) return;
  const ir::AxisIndex &inner = access.axes[tensor.unitAxis];
  if (inner.dim < 0 || !constantAlong(access.mask, inner.dim) ||
      !llvm::all_of(
          access.axes,
          [&](const ir::AxisIndex &axis) { return constantAlong(axis.index, inner.dim); }))
    return;
  const int64_t width = std::gcd(
      std::gcd(registerRun(*tile.layout, inner.dim), tile.shape[inner.dim]), widestMove(grid, op));
  if (width == 1) return;
  op.set(Attr::Vector, width);
  const bool rowsAligned = tensor.aligned && !inner.windowed() &&
                           reliesOnAlignment(grid, access.tensor->type, tile, inner.dim);
  if (rowsAligned && ranges.of(inner.index).divisor % width == 0) return;
  // It reads neighbours too, which no other thread may be writing.
  const bool shifts = rowsAligned && op.is(Load) && writesTo(grid, access.tensor).empty() &&
                      isPlainIndex(inner) && bitWidth(tile.element) >= 8 &&
                      width == vectorOf(tile.element);
  op.set(shifts ? Attr::Shifted : Attr::Guarded, 1);
}

/// Marks the loads that need not stay in a cache, since no other item, iteration or load wants the
/// same. On an H100 that saves a grid which only reads about 4 us of writing back what they would
/// evict, but costs one that also writes 2% of its speed. In loops, `prefetch-tiles` has the last
/// word.
void markReadOnce(const GridContext &grid) {
  const Origins origins(grid);
  const Origins::Set all = Origins::variable(grid.variables().size()) - 1;
  llvm::SmallVector<Op *> loads;
  int64_t mostStored = 0;
  for (Op *op : ir::collect(grid.body())) {
    if (op->is(Load) && op->has(Attr::Vector)) loads.push_back(op);
    if (op->is(Store)) mostStored = std::max(mostStored, tileBytes(op->operands().back()->type));
  }
  for (Op *load : loads) {
    const Type &tile = load->result()->type;
    const auto sameTensor = [&](const Op *other) { return other->operand(0) == load->operand(0); };
    const bool gains = enclosingLoop(*load) || 8 * mostStored <= tileBytes(tile);
    // Two loads that share a sector would each fetch it.
    if (gains && (origins.inputs(*load) & all) == all && neverReturns(*load) &&
        !Access::of(*load).gathers() && !load->has(Attr::Shifted) &&
        llvm::count_if(loads, sameTensor) == 1 && isReadOnly(*load) &&
        load->integer(Attr::Vector) == registerRun(*tile.layout, grid.contiguousDim(*load)))
      load->set(Attr::Once, 1);
  }
}

} // namespace

void vectorize(GridContext &grid) {
  Ranges ranges;
  for (Op *op : ir::collect(grid.body()))
    if (ir::isAccess(*op) && !leavesInPieces(*op)) widen(grid, ranges, *op);
  if (!grid.schedule.multiplies()) markReadOnce(grid);
}

} // namespace tkc::passes
