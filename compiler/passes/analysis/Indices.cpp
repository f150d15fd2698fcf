#include "passes/analysis/Indices.h"

namespace tkc::passes {
namespace {

using enum OpKind;

bool isConstant(const Value *value, int dim, int depth) {
  constexpr int kDeepest = 8;
  if (!value || !value->type.isTile() || value->type.shape[dim] == 1) return true;
  const Op *op = value->def();
  if (!op || depth > kDeepest) return false;
  if (op->is(Iota)) return op->integer(Attr::Axis) != dim;
  return (op->has(ir::kElementwise) || op->is(Broadcast) || op->is(Splat)) &&
         llvm::all_of(op->operands(),
                      [&](const Value *operand) { return isConstant(operand, dim, depth + 1); });
}

} // namespace

bool addsUnitDims(const Op &op) {
  const auto longDims = [](Shape shape) {
    llvm::erase(shape, 1);
    return shape;
  };
  return op.is(Reshape) && longDims(op.operand(0)->type.shape) == longDims(op.result()->type.shape);
}

bool constantAlong(const Value *value, int dim) { return isConstant(value, dim, 0); }

} // namespace tkc::passes
