// For a matrix instruction that reads only registers and is done when issued: cuts each product
// into steps along K, each reading its own fragments, so that no operand is ever held whole.
//
//   %c = mma %a, %b, %acc   =>   %c0 = mma (read %a [:, :16]), (read %b [:16]), %acc
//                                %c  = mma (read %a [:, 16:]), (read %b [16:]), %c0
#include "ir/Product.h"
#include "layout/Algebra.h"
#include "passes/Passes.h"
#include "passes/layouts/Staging.h"
#include "targets/Fragments.h"

namespace tkc::passes {
namespace {

using ir::Product;

Value *fragment(Builder &b, const Target &target, const Product &product, size_t side,
                int64_t step) {
  Value *operand = product.operand(side);
  const ElementType element = operand->type.element;
  const bool left = side == Product::kLeft;
  const int depthDim = product.depthDim(side);
  Layout layout = (left ? leftOperandLayout : rightOperandLayout)(target.mma, product.tiling(),
                                                                  element, product.stepDepth());
  if (depthDim != (left ? 1 : 0)) layout = permuted(layout, {1, 0});

  Type type = Type::tile(element, operand->type.shape).withLayout(layout);
  type.shape[depthDim] = product.stepDepth();
  Ints starts(2, 0);
  starts[depthDim] = step * product.stepDepth();
  Value *part = operand->type.isShared() ? readShared(b, operand, type, starts)
                                         : b.create(OpKind::Slice, operand, type)
                                               ->set(Attr::Starts, starts)
                                               .set(Attr::Steps, Ints{1, 1})
                                               .result();
  part->name = left ? "left" : "right";
  return part;
}

} // namespace

void sliceProducts(GridContext &grid) {
  if (grid.mma().async) return;

  for (Op *op : ir::collect(grid.body(), OpKind::Mma)) {
    const Product product{*op};
    Builder b(op);
    const Type &type = op->result()->type;
    Value *sum = product.accumulator() ? product.accumulator() : b.number(type, 0);
    for (int64_t step = 0; step < product.steps(); ++step) {
      Op *part = b.create(OpKind::Mma,
                          {fragment(b, *grid.target, product, Product::kLeft, step),
                           fragment(b, *grid.target, product, Product::kRight, step), sum},
                          type);
      part->attrs = op->attrs;
      sum = part->result();
      sum->name = op->result()->name;
    }
    op->replaceWith(sum);
  }
}

} // namespace tkc::passes
