#include "transform/Fold.h"

#include "analysis/GridContext.h"
#include "analysis/Ranges.h"
#include "ir/Evaluate.h"

#include <cmath>
#include <numbers>

namespace tkc::passes {
namespace {

bool equals(const Value *value, double number) {
  const std::optional<Bits> bits = ir::constantBits(value);
  return bits && *bits == fromDouble(number, value->type.element);
}

Value *foldConstants(Op &op) {
  if (op.is(OpKind::Call)) return nullptr;
  llvm::SmallVector<Bits, 3> operands;
  for (const Value *operand : op.operands()) {
    const std::optional<Bits> bits = ir::constantBits(operand);
    if (!bits) return nullptr;
    operands.push_back(*bits);
  }
  Builder builder(&op);
  const Type &type = op.result()->type;
  return builder.broadcast(builder.constant(type.element, ir::evaluate(op, operands).bits),
                           type.shape);
}

/// `a * c - b * c` as `(a - b) * c`, which is exactly 0 when `a` equals `b`, as a fused
/// multiply-add would not be.
Value *factorDifference(Op &op) {
  const Op *left = op.operand(0)->definedBy(OpKind::Mul),
           *right = op.operand(1)->definedBy(OpKind::Mul);
  if (!left || !right || left->operand(1) != right->operand(1) ||
      !left->operand(1)->definedBy(OpKind::Splat) || left->result()->uses().size() != 1)
    return nullptr;
  Builder builder(&op);
  Value *difference = builder.elementwise(OpKind::Sub, {left->operand(0), right->operand(0)});
  return builder.elementwise(OpKind::Mul, {difference, left->operand(1)});
}

/// `exp(x * c)` as `exp2(x * (c log2 e))`, which saves the multiplication that `exp` starts with.
Value *foldExponent(Op &op) {
  const Op *scale = op.operand(0)->definedBy(OpKind::Mul);
  const std::optional<Bits> bits = scale ? ir::constantBits(scale->operand(1)) : std::nullopt;
  if (!bits || scale->result()->uses().size() != 1) return nullptr;
  const double factor = toDouble(*bits, ElementType::F32) * std::numbers::log2e;
  if (!std::isnormal(static_cast<float>(factor))) return nullptr;
  Builder builder(&op);
  return builder.elementwise(
      OpKind::Exp2, builder.elementwise(OpKind::Mul, {scale->operand(0),
                                                      builder.number(op.result()->type, factor)}));
}

/// Whether `value` is an integer tile whose magnitudes are at most 2 to that power.
bool isIntegerWithin(const Value *value, int bits) {
  if (!value->type.isTile() || !isInteger(value->type.element)) return false;
  const Range range = Ranges().of(value);
  return std::max(-range.least, range.most) <= Wide{1} << bits;
}

/// An integer that f32 holds goes to a narrower float by way of it, since such casts are made in
/// pairs. If the narrower one holds it too, the way back is skipped.
Value *foldCast(Op &op) {
  using enum ElementType;
  Value *from = op.operand(0);
  const ElementType to = op.result()->type.element;
  if (op.has(Attr::Bits)) return nullptr;
  Builder builder(&op);
  if (isFloat(to) && to != F32 && isIntegerWithin(from, 24))
    return builder.cast(builder.cast(from, F32), to);
  const Op *narrow = from->definedBy(OpKind::Cast);
  const Op *wide = narrow ? narrow->operand(0)->definedBy(OpKind::Cast) : nullptr;
  const bool exact = wide && to == F32 && wide->result()->type.element == F32 &&
                     llvm::is_contained({BF16, F16}, from->type.element) &&
                     isIntegerWithin(wide->operand(0), from->type.element == BF16 ? 8 : 11);
  return exact ? wide->result() : nullptr;
}

Value *foldIdentity(Op &op) {
  const Type &type = op.result()->type;
  const bool integer = isInteger(type.element);
  Value *a = op.operand(0), *b = op.operands().size() > 1 ? op.operand(1) : nullptr;
  switch (op.kind) {
  case OpKind::Add:
    if (integer && equals(a, 0)) return b;
    return integer && equals(b, 0) ? a : nullptr;
  case OpKind::Sub:
    if (equals(b, 0)) return a;
    return integer ? nullptr : factorDifference(op);
  case OpKind::Mul:
    if (equals(a, 1) || (integer && equals(b, 0))) return b;
    return equals(b, 1) || (integer && equals(a, 0)) ? a : nullptr;
  case OpKind::Div: {
    const std::optional<Bits> bits = ir::constantBits(b);
    const double reciprocal = bits ? 1 / toDouble(*bits, type.element) : 0;
    if (!std::isnormal(static_cast<float>(reciprocal))) return nullptr;
    int exponent = 0;
    if (std::abs(std::frexp(reciprocal, &exponent)) != 0.5) return nullptr;
    Builder builder(&op);
    return builder.elementwise(OpKind::Mul, {a, builder.number(type, reciprocal)});
  }
  case OpKind::Cast: return foldCast(op);
  case OpKind::Exp: return foldExponent(op);
  case OpKind::FloorDiv:
  case OpKind::CeilDiv: return equals(b, 1) ? a : nullptr;
  case OpKind::Mod: return equals(b, 1) ? Builder(&op).number(type, 0) : nullptr;
  case OpKind::Select:
    if (const std::optional<int64_t> condition = ir::constantInt(a))
      return op.operand(*condition ? 1 : 2);
    return b == op.operand(2) ? b : nullptr;
  case OpKind::And:
  case OpKind::Or:
    if (type.element != ElementType::Bool) return nullptr;
    if (ir::constantBits(a)) std::swap(a, b);
    if (!ir::constantBits(b)) return nullptr;
    return equals(b, 1) == op.is(OpKind::And) ? a : b;
  default: return nullptr;
  }
}

/// Work on splats and broadcasts is done before they stretch.
Value *sinkBroadcast(Op &op) {
  const Type &type = op.result()->type;
  if (!type.isTile()) return nullptr;
  Shape small;
  for (const Value *operand : op.operands()) {
    const Op *def = operand->def();
    if (!def || !(def->is(OpKind::Splat) || def->is(OpKind::Broadcast))) return nullptr;
    const Shape &shape = def->operand(0)->type.shape;
    small.resize(std::max(small.size(), shape.size()), 1);
    for (auto [extent, other] : llvm::zip(small, shape)) extent = std::max(extent, other);
  }
  if (small == type.shape) return nullptr;
  Builder builder(&op);
  Values operands;
  for (const Value *operand : op.operands())
    operands.push_back(builder.broadcast(operand->def()->operand(0), small));
  Op *narrow = builder.create(op.kind, operands, Type::tile(type.element, small));
  narrow->attrs = op.attrs;
  return builder.broadcast(narrow->result(), type.shape);
}

/// A slice of a loaded tile is read as such, so it goes before any transpose.
Value *sliceFirst(Op &slice, const Op &permute) {
  if (!permute.operand(0)->definedBy(OpKind::Load)) return nullptr;
  const Ints axes(permute.integers(Attr::Axes));
  Ints starts(axes.size()), steps(axes.size());
  Shape shape(axes.size());
  for (auto [dim, axis] : llvm::enumerate(axes)) {
    starts[axis] = slice.integers(Attr::Starts)[dim];
    steps[axis] = slice.integers(Attr::Steps)[dim];
    shape[axis] = slice.result()->type.shape[dim];
  }
  Builder builder(&slice);
  return builder.permute(builder.slice(permute.operand(0), starts, shape, steps), axes);
}

/// `(a + b) >> 2` as `(a >> 2) + (b >> 2)`, and `(a + b) & 3` as `b & 3`, where 4 divides `a`. That
/// shows which of a thread's elements have the same quotient, as four draws of `rand` do.
Value *splitAtLowBits(Op &op) {
  constexpr int64_t kMostBits = 8;
  const bool shifts = op.is(OpKind::Shr);
  if ((!shifts && !op.is(OpKind::And)) || !op.result()->type.isTile()) return nullptr;
  const Op *sum = op.operand(0)->definedBy(OpKind::Add);
  const int64_t low = ir::constantInt(op.operand(1)).value_or(0);
  if (!sum || low <= 0 || (shifts && low > kMostBits)) return nullptr;
  Ranges ranges;
  for (const size_t side : {0, 1}) {
    Value *multiple = sum->operand(side), *rest = sum->operand(1 - side);
    if (ranges.of(multiple).divisor <= (shifts ? (int64_t{1} << low) - 1 : low)) continue;
    if (shifts && !ranges.of(sum->result()).exact) continue;
    Builder b(&op);
    const auto apply = [&](Value *term) { return b.elementwise(op.kind, {term, op.operand(1)}); };
    if (!shifts) return apply(rest);
    return b.elementwise(OpKind::Add, {apply(multiple), apply(rest)});
  }
  return nullptr;
}

/// `i64(x) >> 2` as `i64(x >> 2)`, and the same for `&`, which leaves a coordinate in plain sight.
Value *widenAfterwards(Op &op) {
  const Op *cast =
      op.is(OpKind::Shr) || op.is(OpKind::And) ? op.operand(0)->definedBy(OpKind::Cast) : nullptr;
  const int64_t constant = cast ? ir::constantInt(op.operand(1)).value_or(0) : 0;
  if (constant <= 0 || constant >= 32 || op.result()->type.element != ElementType::I64 ||
      cast->operand(0)->type.element != ElementType::I32)
    return nullptr;
  Builder b(&op);
  Value *narrow = b.number(cast->operand(0)->type, static_cast<double>(constant));
  return b.cast(b.elementwise(op.kind, {cast->operand(0), narrow}), ElementType::I64);
}

/// Moves `not` into a scalar condition, which shows a loop's exit as the comparisons that it needs.
Value *foldNegation(Op &op) {
  using enum OpKind;
  const Op *inner = op.operand(0)->def();
  if (!op.is(Not) || !inner || op.result()->type != Type::scalar(ElementType::Bool)) return nullptr;
  Builder b(&op);
  if (inner->is(Not)) return inner->operand(0);
  if (inner->is(Or) && inner->result()->uses().size() == 1)
    return b.elementwise(
        And, {b.elementwise(Not, inner->operand(0)), b.elementwise(Not, inner->operand(1))});
  for (const auto &[compare, opposite] : {std::pair(Lt, Ge), {Ge, Lt}, {Le, Gt}, {Gt, Le}})
    if (inner->is(compare) && isInteger(inner->operand(0)->type.element))
      return b.elementwise(opposite, inner->operands());
  return nullptr;
}

Value *foldShape(Op &op) {
  const Shape &shape = op.result()->type.shape;
  Op *source = op.operand(0)->def();
  Builder builder(&op);
  if (op.operand(0)->type.shape == shape && !op.is(OpKind::Permute)) return op.operand(0);
  if (!source) return nullptr;
  if (source->is(OpKind::Splat)) return builder.broadcast(source->operand(0), shape);
  if (source->is(OpKind::Reshape) && (op.is(OpKind::Reshape) || op.is(OpKind::Extract)))
    return builder.reshape(source->operand(0), shape);
  if (op.is(OpKind::Slice) && source->is(OpKind::Permute)) return sliceFirst(op, *source);
  if (source->kind != op.kind) return nullptr;
  if (op.is(OpKind::Broadcast)) return builder.broadcast(source->operand(0), shape);
  if (op.is(OpKind::Permute)) {
    Ints axes;
    for (const int64_t axis : op.integers(Attr::Axes))
      axes.push_back(source->integers(Attr::Axes)[axis]);
    return builder.permute(source->operand(0), axes);
  }
  Ints starts(source->integers(Attr::Starts)), steps(source->integers(Attr::Steps));
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    starts[dim] += op.integers(Attr::Starts)[dim] * steps[dim];
    steps[dim] = shape[dim] == 1 ? 1 : steps[dim] * op.integers(Attr::Steps)[dim];
  }
  return builder.slice(source->operand(0), starts, shape, steps);
}

} // namespace

Value *fold(Op &op) {
  using enum OpKind;
  if (op.results().size() != 1 || op.result()->type.layout) return nullptr;
  if (llvm::any_of(op.operands(), [](const Value *operand) { return bool(operand->type.layout); }))
    return nullptr;
  if (llvm::is_contained({Broadcast, Reshape, Permute, Slice, Extract}, op.kind))
    return foldShape(op);
  if (op.is(Reduce) && op.operand(0)->type == op.result()->type) return op.operand(0);
  if (const Op *splat = op.is(Reduce) ? op.operand(0)->definedBy(Splat) : nullptr;
      splat && llvm::is_contained({Min, Max, And, Or}, ir::combineOf(op)))
    return Builder(&op).value(Splat, splat->operand(0), op.result()->type);
  if (!op.has(ir::kElementwise)) return nullptr;
  if (Value *split = splitAtLowBits(op)) return split;
  if (Value *narrow = widenAfterwards(op)) return narrow;
  if (Value *constant = foldConstants(op)) return constant;
  if (Value *simpler = foldIdentity(op)) return simpler;
  if (Value *opposite = foldNegation(op)) return opposite;
  return sinkBroadcast(op);
}

} // namespace tkc::passes
