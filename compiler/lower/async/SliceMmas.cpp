// For a matrix instruction that reads only registers and is done when issued: cuts each MMA
// into steps along K, each reading its own fragments, so that no operand is ever held whole.
//
//   %c = mma %a, %b, %acc   =>   %c0 = mma (read %a [:, :16]), (read %b [:16]), %acc
//                                %c  = mma (read %a [:, 16:]), (read %b [16:]), %c0
//
// Needs: placed operands. Ensures: an MMA that reads only registers is one instruction deep.
#include "ir/Mma.h"
#include "layout/Algebra.h"
#include "lower/Lowerings.h"
#include "targets/Fragments.h"
#include "transform/Staging.h"

namespace tkc::passes {
namespace {

using ir::MmaOp;

Value *fragment(Builder &b, const Target &target, const MmaOp &mma, size_t side, int64_t step) {
  Value *operand = mma.operand(side);
  const ElementType element = operand->type.element;
  const bool left = side == MmaOp::kLeft;
  const int depthDim = mma.depthDim(side);
  Layout layout = (left ? leftOperandLayout : rightOperandLayout)(target.mma, mma.tiling(), element,
                                                                  mma.stepDepth());
  if (depthDim != (left ? 1 : 0)) layout = permuted(layout, {1, 0});

  Type type = Type::tile(element, operand->type.shape).withLayout(layout);
  type.shape[depthDim] = mma.stepDepth();
  Ints starts(2, 0);
  starts[depthDim] = step * mma.stepDepth();
  Value *part = operand->type.isShared() ? readShared(b, operand, type, starts)
                                         : b.create(OpKind::Slice, operand, type)
                                               ->set(Attr::Starts, starts)
                                               .set(Attr::Steps, Ints{1, 1})
                                               .result();
  part->name = left ? "left" : "right";
  return part;
}

} // namespace

void sliceMmas(GridContext &grid) {
  if (grid.mma().async) return;

  for (Op *op : ir::collect(grid.body(), OpKind::Mma)) {
    const MmaOp mma{*op};
    Builder b(op);
    const Type &type = op->result()->type;
    Value *sum = mma.accumulator() ? mma.accumulator() : b.number(type, 0);
    for (int64_t step = 0; step < mma.steps(); ++step) {
      Op *part = b.create(OpKind::Mma,
                          {fragment(b, *grid.target, mma, MmaOp::kLeft, step),
                           fragment(b, *grid.target, mma, MmaOp::kRight, step), sum},
                          type);
      part->attrs = op->attrs;
      sum = part->result();
      sum->name = op->result()->name;
    }
    op->replaceWith(sum);
  }
}

} // namespace tkc::passes
