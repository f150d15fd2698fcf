// Decides how many elements each thread moves at once, in the loads and stores that go straight
// between registers and tensors. Where alignment is not a known fact it is tested at run time, once
// for the whole tile; so vectors, whose lengths are often odd, never call for another variant.
#include "layout/Algebra.h"
#include "passes/Facts.h"
#include "passes/Overlap.h"
#include "passes/Passes.h"

#include <numeric>

namespace tkc::passes {
namespace {

using enum OpKind;

bool constantAlong(const Value *value, int dim, int depth = 0) {
  constexpr int kDeepest = 8;
  if (!value || !value->type.isTile() || value->type.shape[dim] == 1) return true;
  const Op *op = value->def();
  if (!op || depth > kDeepest) return false;
  if (op->is(Iota)) return op->integer(Attr::Axis) != dim;
  return (op->has(ir::kElementwise) || op->is(Broadcast) || op->is(Splat)) &&
         llvm::all_of(op->operands(),
                      [&](const Value *operand) { return constantAlong(operand, dim, depth + 1); });
}

void widen(const GridContext &grid, Facts &facts, Op &op) {
  constexpr int kVectorBits = 128;
  const Access access = Access::of(op);
  const Type &tile = (op.is(Load) ? op.result() : access.data)->type;
  const ir::TensorFacts tensor = grid.facts(access.tensor);
  if (!tile.isTile() || tile.element == ElementType::Bool || tensor.unitAxis < 0) return;
  if (op.is(Atomic) &&
      !(isBlindAddition(op) && tile.element == ElementType::F32 && grid.target->hasVectorAtomics))
    return;
  const ir::AxisIndex &inner = access.axes[tensor.unitAxis];
  if (inner.dim < 0 || !constantAlong(access.mask, inner.dim) ||
      !llvm::all_of(
          access.axes,
          [&](const ir::AxisIndex &axis) { return constantAlong(axis.index, inner.dim); }))
    return;
  const int64_t width =
      std::gcd(std::gcd(registerRun(*tile.layout, inner.dim), tile.shape[inner.dim]),
               kVectorBits / ir::heldBits(tile.element));
  if (width == 1) return;
  op.set(Attr::Vector, width);
  if (!tensor.aligned || tile.elements() == tile.shape[inner.dim] || inner.windowed() ||
      facts.of(inner.index).divisor % width != 0)
    op.set(Attr::Guarded, 1);
}

} // namespace

void vectorize(GridContext &grid) {
  Facts facts;
  for (Op *op : ir::collect(grid.body()))
    if (ir::isAccess(*op) && !op->has(Attr::Bulk)) widen(grid, facts, *op);
}

} // namespace tkc::passes
