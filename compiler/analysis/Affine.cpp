#include "analysis/Affine.h"

#include "analysis/Slice.h"

namespace tkc::passes {
namespace {

using enum OpKind;

/// Sums and products of two numbers this large still fit 64 bits.
constexpr int64_t kLargestFactor = int64_t{1} << 31;

bool isAffineStep(const Op &op) {
  if (op.is(Mul))
    return llvm::any_of(op.operands(), [](Value *v) { return ir::constantInt(v).has_value(); });
  return llvm::is_contained({Const, Add, Sub, Neg, Splat, Broadcast, Iota}, op.kind) ||
         addsUnitDims(op);
}

/// `sum += factor * form`. Returns whether the numbers stay small enough.
bool accumulate(Affine &sum, const Affine &form, int64_t factor) {
  bool fits = factor >= -kLargestFactor && factor <= kLargestFactor;
  const auto add = [&](int64_t &to, int64_t number) {
    if (fits) to += factor * number;
    fits &= std::abs(to) <= kLargestFactor;
  };
  add(sum.constant, form.constant);
  for (const auto &[scalar, number] : form.terms) add(sum.terms[scalar], number);
  for (auto [to, number] : llvm::zip(sum.coordinates, form.coordinates)) add(to, number);
  sum.terms.remove_if([](const auto &term) { return term.second == 0; });
  return fits;
}

} // namespace

std::optional<int64_t> Affine::distanceFrom(const Affine &other) const {
  Affine difference = *this;
  if (!accumulate(difference, other, -1) || !difference.terms.empty()) return std::nullopt;
  return difference.constant;
}

std::optional<Affine> AffineForms::of(Value *value) {
  // Unsigned arithmetic may wrap, so it has no form.
  const auto isNew = [&](const Value *each) {
    return !known_.contains(each) && each->def() && isInteger(each->type.element) &&
           (isSigned(each->type.element) || each->definedBy(Const)) && isAffineStep(*each->def());
  };
  const BackwardSlice slice = *backwardSlice(value, isNew, [](const Op &) { return true; });
  for (const Op *op : slice.ops) {
    std::optional<Affine> form = compute(*op);
    known_[op->result()] = std::move(form);
  }
  std::optional<Affine> form = known_.lookup(value);
  if (!form && value->type.isScalar()) form.emplace().terms[value] = 1;
  return form;
}

std::optional<Affine> AffineForms::compute(const Op &op) {
  const Shape &shape = op.result()->type.shape;
  Affine sum{.coordinates = Ints(shape.size(), 0)};
  const auto add = [&](size_t index, int64_t factor) {
    std::optional<Affine> form = of(op.operand(index));
    if (form && op.is(Reshape)) {
      const Ints before = std::exchange(form->coordinates, sum.coordinates);
      for (auto [dim, along] : llvm::zip(matchingDims(op.operand(0)->type.shape, shape), before))
        if (dim >= 0) form->coordinates[dim] = along;
    }
    return form && accumulate(sum, *form, factor);
  };
  bool holds = true;
  if (op.is(Const)) {
    const std::optional<int64_t> number = ir::constantInt(op.result());
    holds = number && accumulate(sum, {1}, *number);
  } else if (op.is(Iota)) {
    sum.coordinates[op.integer(Attr::Axis)] = shape[op.integer(Attr::Axis)] > 1;
  } else if (op.is(Mul)) {
    const size_t number = ir::constantInt(op.operand(1)) ? 1 : 0;
    holds = add(1 - number, *ir::constantInt(op.operand(number)));
  } else {
    holds =
        add(0, op.is(Neg) ? -1 : 1) && (op.operands().size() == 1 || add(1, op.is(Sub) ? -1 : 1));
  }
  return holds ? std::optional(sum) : std::nullopt;
}

std::optional<int64_t> AffineForms::strideIn(const Op &loop, Value *value, const Value *counter,
                                             int64_t step) {
  Affine stride;
  const Affine form = *of(value);
  for (const auto &[scalar, factor] : form.terms) {
    std::optional<int64_t> own;
    if (scalar == counter) {
      own = step;
    } else if (invariantSlice(loop, scalar, isScalarWork)) {
      own = 0;
    } else if (const Op *quotient = scalar->definedBy(FloorDiv)) {
      const int64_t divisor = ir::constantInt(quotient->operand(1)).value_or(0);
      own = divisor > 0 ? strideIn(loop, quotient->operand(0), counter, step) : std::nullopt;
      own = own && *own % divisor == 0 ? std::optional(*own / divisor) : std::nullopt;
    }
    if (!own || !accumulate(stride, {factor}, *own)) return std::nullopt;
  }
  return stride.constant;
}

Value *firstElement(Builder &b, Value *tile) {
  const auto isTile = [](const Value *value) { return value->type.isTile(); };
  ir::ValueMap first;
  const BackwardSlice slice = *backwardSlice(tile, isTile, [](const Op &) { return true; });
  for (const Op *op : slice.ops) {
    Values operands;
    for (Value *operand : op->operands()) operands.push_back(ir::lookup(first, operand));
    first[op->result()] = op->is(Iota)                ? b.i32(0)
                          : op->has(ir::kElementwise) ? b.wrapping(op->kind, operands)
                                                      : operands.front();
  }
  return ir::lookup(first, tile);
}

bool addsUnitDims(const Op &op) {
  const auto longDims = [](Shape shape) {
    llvm::erase(shape, 1);
    return shape;
  };
  return op.is(Reshape) && longDims(op.operand(0)->type.shape) == longDims(op.result()->type.shape);
}

Ints matchingDims(const Shape &from, const Shape &to) {
  Ints dims;
  int64_t next = 0;
  for (const int64_t extent : from) {
    while (extent > 1 && to[next] == 1) ++next;
    dims.push_back(extent > 1 ? next++ : -1);
  }
  return dims;
}

bool constantAlong(Value *value, int dim) {
  if (!value) return true;
  const std::optional<BackwardSlice> slice = backwardSlice(
      value, [&](const Value *each) { return each->type.isTile() && each->type.shape[dim] > 1; },
      [&](const Op &op) {
        return op.has(ir::kElementwise) || op.is(Broadcast) || op.is(Splat) ||
               (op.is(Iota) && op.integer(Attr::Axis) != dim);
      });
  return slice && slice->arguments.empty();
}

} // namespace tkc::passes
