#include "grad/Rules.h"

#include <cmath>
#include <numbers>

namespace tkc::grad {
namespace {

using std::numbers::ln2;

Value *signOf(Maths &b, Value *x) {
  return b.sub(b.f32(b.apply(Gt, {x, 0})), b.f32(b.apply(Lt, {x, 0})));
}

Adjoint throughFunction(Maths &b, const Op &op, const Adjoint &g) {
  Value *x = op.operand(0), *y = op.result();
  // An exponential is 0 where its argument is -inf, and that zero must survive the way back.
  const auto exponential = [&](Value *slope) {
    Adjoint result = g.times(b, slope);
    result.zeros = std::max(result.zeros, Zeros::Padding);
    return result;
  };
  switch (op.kind) {
  case Neg: return g.times(b, -1);
  case Abs: return g.times(b, signOf(b, x));
  case Exp: return exponential(y);
  case Exp2: return exponential(y).times(b, ln2);
  case Expm1: return exponential(b.apply(Exp, {x}));
  case Log: return g.times(b, b.div(1, x));
  case Log2: return g.times(b, b.div(1, x)).times(b, 1 / ln2);
  case Log1p: return g.times(b, b.div(1, b.add(x, 1)));
  case Sqrt: return g.times(b, b.div(0.5, y));
  case Rsqrt: return g.times(b, b.mul(b.mul(y, y), b.mul(y, -0.5)));
  case Tanh:
  case FastTanh: return g.times(b, b.sub(1, b.mul(y, y)));
  case Erf:
    return g.times(b, b.apply(Exp2, {b.mul(b.mul(x, x), -1 / ln2)}))
        .times(b, 2 * std::numbers::inv_sqrtpi);
  case Sin: return g.times(b, b.apply(Cos, {x}));
  case Cos: return g.times(b, b.apply(Sin, {x})).times(b, -1);
  case Cast: return g;
  default: internalError("no derivative of " + std::string(ir::info(op.kind).spelling));
  }
}

Adjoint throughOperator(Maths &b, const Op &op, size_t index, const Adjoint &g) {
  Value *own = op.operand(index), *other = op.operand(index == 0);
  switch (op.kind) {
  case Add: return g;
  case Sub: return index == 0 ? g : g.times(b, -1);
  case Mul: return g.times(b, other);
  case Div: {
    Value *divisor = op.operand(1), *scalar = scalarOf(divisor);
    const Adjoint divided = g.times(b, b.div(1, scalar ? scalar : divisor));
    return index == 0 ? divided : divided.times(b, op.result()).times(b, -1);
  }
  case Pow: {
    const double exponent = *ir::constantNumber(other);
    return g.times(b, b.apply(Pow, {own, exponent - 1})).times(b, exponent);
  }
  case Min:
  case Max: {
    Value *loses = b.apply(op.is(Max) ? Lt : Gt, {own, other});
    Adjoint shared = g;
    shared.value = b.where(b.apply(Eq, {own, other}), b.mul(g.value, 0.5), g.value);
    return shared.onlyWhere(b, b.apply(Not, {loses}));
  }
  default: return g.onlyWhere(b, index == 1 ? op.operand(0) : b.apply(Not, {op.operand(0)}));
  }
}

/// What the tensor cores multiply an operand as.
ElementType productType(const Value *operand) {
  const ElementType type = operand->type.element;
  return isStorage(type) || operand->definedBy(Scaled) ? ElementType::BF16 : type;
}

Adjoint throughMatmul(Maths &b, const Op &op, size_t index, const Adjoint &g) {
  const ElementType type = productType(op.operand(index));
  Value *other = b.cast(op.operand(1 - index), type), *rounded = b.cast(g.selected(b).value, type);
  // The gradient of `x.T` is made as the transpose of that of `x`, so that the two cancel.
  Value *product = nullptr;
  if (op.operand(index)->definedBy(Permute))
    product = b.transpose(index == 0 ? b.matmul(other, b.transpose(rounded))
                                     : b.matmul(b.transpose(rounded), other));
  else
    product =
        index == 0 ? b.matmul(rounded, b.transpose(other)) : b.matmul(b.transpose(other), rounded);
  return {product, Zeros::None, g.factor};
}

Adjoint throughReduction(Maths &b, const Op &op, const Adjoint &g) {
  Value *x = op.operand(0);
  const auto stretch = [&](Value *tile) { return b.broadcast(tile, x->type.shape); };
  if (ir::combineOf(op) == Add) return g.through(b, stretch);
  Value *ties = b.apply(Eq, {x, op.result()});
  Value *count = b.reduce(b.f32(ties), static_cast<int>(op.integer(Attr::Axis)), Add);
  return g.through(b, [&](Value *tile) { return stretch(b.div(tile, count)); }).onlyWhere(b, ties);
}

Value *replaced(Maths &b, Value *whole, Value *part, const Op &slice) {
  Op *insert = b.create(Insert, {whole, part}, whole->type);
  insert->attrs = slice.attrs;
  return insert->result();
}

/// `part` among zeros. A single row or column is selected, since that needs no thread to move it.
Value *unsliced(Maths &b, const Op &slice, Value *part) {
  const Shape &shape = slice.operand(0)->type.shape;
  for (auto [size, extent] : llvm::zip(part->type.shape, shape))
    if (size != extent && size != 1) return replaced(b, b.zerosLike(slice.operand(0)), part, slice);
  for (auto [axis, start] : llvm::enumerate(slice.integers(Attr::Starts))) {
    if (part->type.shape[axis] == shape[axis]) continue;
    Shape line(shape.size(), 1);
    line[axis] = shape[axis];
    part = b.where(b.apply(Eq, {b.iota(line, static_cast<int>(axis)), start}), part, 0);
  }
  return part;
}

/// `shape` as [before, blocks, block, after], where `axis` is cut into `blocks`.
Shape inBlocks(llvm::ArrayRef<int64_t> shape, size_t axis, int64_t blocks) {
  return {product(shape.take_front(axis)), blocks, shape[axis] / blocks,
          product(shape.drop_front(axis + 1))};
}

/// Repeats each element over its block, or adds up each block, to reach `shape`.
Value *reblocked(Maths &b, Value *tile, const Shape &shape) {
  for (auto [axis, extent] : llvm::enumerate(shape)) {
    Shape next = tile->type.shape;
    const int64_t blocks = std::min(std::exchange(next[axis], extent), extent);
    if (next == tile->type.shape) continue;
    const Shape cut = inBlocks(next, axis, blocks);
    tile = b.reshape(tile, inBlocks(tile->type.shape, axis, blocks));
    tile = b.reshape(extent > blocks ? b.broadcast(tile, cut) : b.sumTo(tile, cut), next);
  }
  return tile;
}

Adjoint throughScaled(Maths &b, const Op &op, size_t index, const Adjoint &g) {
  Value *x = op.operand(0), *scales = b.f32(op.operand(1));
  const bool hasNoSign =
      x->type.element == ElementType::E2M1 && op.operand(1)->type.element == ElementType::E4M3;
  if (index == 0)
    return g.times(b, reblocked(b, hasNoSign ? b.apply(Abs, {scales}) : scales, x->type.shape));
  const Adjoint sums = g.times(b, b.f32(x)).through(b, [&](Value *tile) {
    return reblocked(b, tile, scales->type.shape);
  });
  return hasNoSign ? sums.times(b, signOf(b, scales)) : sums;
}

Value *along(Maths &b, OpKind kind, llvm::ArrayRef<Value *> operands, const Type &type,
             int64_t axis) {
  return b.create(kind, operands, type)->set(Attr::Axis, axis).result();
}

/// Puts each element back where `order`, a permutation, took it from.
Value *unsorted(Maths &b, Value *tile, Value *order, int64_t axis) {
  return along(b, Gather, {tile, along(b, Argsort, order, order->type, axis)}, tile->type, axis);
}

/// Adds each element of `tile` to the place that `gather` took it from, one place at a time.
Value *ungathered(Maths &b, const Op &gather, Value *tile) {
  Value *index = gather.operand(1);
  const int64_t axis = gather.integer(Attr::Axis), count = tile->type.shape[axis];
  if (const Op *order = index->definedBy(Argsort);
      order && order->integer(Attr::Axis) == axis &&
      tile->type.shape == gather.operand(0)->type.shape)
    return unsorted(b, tile, index, axis);
  Value *zeros = b.zerosLike(gather.operand(0));
  Value *places = b.iota(zeros->type.shape, static_cast<int>(axis));
  if (count == 1) return b.where(b.apply(Eq, {places, index}), tile, 0);
  Op *loop = b.forLoop(b.i32(count), zeros);
  Maths inner(loop->body(), b.location);
  const auto lineOf = [&](Value *from) {
    Value *position = inner.iota(from->type.shape, static_cast<int>(axis));
    Value *isLine = inner.apply(Eq, {position, loop->body().argument(0)});
    return inner.reduce(inner.where(isLine, from, 0), static_cast<int>(axis), Add);
  };
  Value *isPlace = inner.apply(Eq, {places, lineOf(index)});
  inner.yield(inner.add(loop->body().argument(1), inner.where(isPlace, lineOf(tile), 0)));
  return loop->result();
}

/// For the ops that only move elements.
Value *movedBack(Maths &b, const Op &op, size_t index, Value *tile) {
  const Shape &shape = op.operand(index)->type.shape;
  const int64_t axis = op.integer(Attr::Axis);
  switch (op.kind) {
  case Splat:
  case Broadcast: return b.sumTo(tile, shape);
  case Extract:
  case Reshape: return b.reshape(tile, shape);
  case Permute: {
    Ints inverse(shape.size());
    for (auto [dim, from] : llvm::enumerate(op.integers(Attr::Axes)))
      inverse[from] = static_cast<int64_t>(dim);
    return b.permute(tile, inverse);
  }
  case Slice: return unsliced(b, op, tile);
  case Insert:
    if (index == 0) return replaced(b, tile, b.zerosLike(op.operand(1)), op);
    return b.slice(tile, Ints(op.integers(Attr::Starts)), shape, Ints(op.integers(Attr::Steps)));
  case Concat: {
    int64_t start = 0;
    for (const Value *part : op.operands().take_front(index)) start += part->type.shape[axis];
    return b.slice(tile, {axis, start, shape[axis]});
  }
  case Gather: return ungathered(b, op, tile);
  case Sort: {
    Value *order = along(b, Argsort, op.operand(0), tile->type.withElement(ElementType::I32), axis);
    order->def()->attrs = op.attrs;
    return unsorted(b, tile, order, axis);
  }
  default: internalError("no derivative of " + std::string(ir::info(op.kind).spelling));
  }
}

} // namespace

Adjoint gradientOfOperand(Maths &b, const Op &op, size_t index, const Adjoint &gradient) {
  if (op.has(ir::kElementwise))
    return op.operands().size() == 1 ? throughFunction(b, op, gradient)
                                     : throughOperator(b, op, index, gradient);
  if (op.is(Matmul)) return throughMatmul(b, op, index, gradient);
  if (op.is(Reduce)) return throughReduction(b, op, gradient);
  if (op.is(Scaled)) return throughScaled(b, op, index, gradient);
  return gradient.through(b, [&](Value *tile) { return movedBack(b, op, index, tile); });
}

} // namespace tkc::grad
