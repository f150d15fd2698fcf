// Spares the issue slots and the special functions that the math role is short of while products
// run in tensor memory. In loops, sums and products of f32 take two elements at a time, and a
// polynomial made of those does some of the exponentials.
//
//   %x = mul %s, %g          %x = mul %s, %g {packed}
//   %p = exp2 %x        =>   %p = exp2 %x {polynomial = 2}
//
// Needs: placed tiles. Ensures: nothing more.
#include "lower/Lowerings.h"

namespace tkc::passes {
namespace {

using enum OpKind;

/// In a smaller tile, the moves that put elements side by side could cost more than is saved.
bool isWorthPacking(const Value *value) {
  constexpr int64_t kLeastRegisters = 16;
  const Type &type = value->type;
  return type.isTile() && type.element == ElementType::F32 &&
         type.layout->registers() >= kLeastRegisters && type.layout->registers() % 2 == 0;
}

bool sumsWholePairs(const Op &reduce) {
  const Value *tile = reduce.operand(0);
  return ir::combineOf(reduce) == Add && isWorthPacking(tile) &&
         tile->type.layout->registers() / reduce.result()->type.layout->registers() % 4 == 0;
}

} // namespace

void packArithmetic(GridContext &grid) {
  if (!grid.target->hasPackedF32 || !grid.schedule.tensorMemory) return;
  ir::walk(grid.body(), [&](Op &op) {
    if (op.results().size() != 1 || op.has(Attr::Vote) || !enclosingLoop(op)) return;
    if (op.is(Reduce) ? sumsWholePairs(op)
                      : llvm::is_contained({Add, Sub, Mul}, op.kind) && isWorthPacking(op.result()))
      op.set(Attr::Packed, 1);
    if (grid.schedule.polynomialEighths > 0 && (op.is(Exp) || op.is(Exp2)) &&
        isWorthPacking(op.result()))
      op.set(Attr::Polynomial, grid.schedule.polynomialEighths);
  });
}

} // namespace tkc::passes
