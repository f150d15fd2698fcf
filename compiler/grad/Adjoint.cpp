#include "grad/Adjoint.h"

#include <cmath>

namespace tkc::grad {
namespace {

/// Whether `value` is finite if all that is loaded is. Overflow is ignored. `budget` bounds the
/// work.
bool staysFinite(const Value *value, int &budget) {
  if (const std::optional<double> number = ir::constantNumber(value)) return std::isfinite(*number);
  const Op *op = value->def();
  if (!isFloat(value->type.element) || (op && !op->enclosing(Grid))) return true;
  if (!op || --budget < 0) return false;
  if (op->is(Splat)) return true; // It is no worse in the padding than elsewhere.
  const auto allFinite = [&](llvm::ArrayRef<Value *> values) {
    return llvm::all_of(values, [&](const Value *each) { return staysFinite(each, budget); });
  };
  if (op->is(Load)) return !Access::of(*op).data || allFinite(Access::of(*op).data);
  if (op->is(Div))
    return ir::constantNumber(op->operand(1)).value_or(0) != 0 && allFinite(op->operand(0));
  const bool hasPoles =
      op->has(ir::kElementwise) &&
      llvm::is_contained({Pow, Exp, Exp2, Expm1, Log, Log2, Log1p, Sqrt, Rsqrt, Bitcast, Call},
                         op->kind);
  const bool isPlain = op->blocks().empty() || (op->is(Scan) && op->body().front()->is(Add));
  return !hasPoles && op->has(ir::kPure) && isPlain && allFinite(op->operands());
}

/// Such a slope can only overflow. To cap it before it is stretched costs less than to test each
/// element.
bool isStretchedExponential(const Value *slope) {
  int budget = 64;
  const Op *stretch = slope->definedBy(Broadcast),
           *op = stretch ? stretch->operand(0)->def() : nullptr;
  return op && (op->is(Exp) || op->is(Exp2)) && staysFinite(op->operand(0), budget);
}

/// Whether `slope` might turn a zero of that kind into a NaN.
bool endangers(Value *slope, Zeros zeros) {
  int budget = 64;
  if (zeros == Zeros::None) return false;
  if (zeros == Zeros::Padding) return !staysFinite(slope, budget);
  return !scalarOf(slope) || !staysFinite(scalarOf(slope), budget);
}

} // namespace

Value *Adjoint::whole(Maths &b) const {
  Value *scaled = factor ? b.mul(value, factor) : value;
  return live ? b.where(live, scaled, 0) : scaled;
}

Adjoint Adjoint::selected(Maths &b) const {
  return {live ? b.where(live, value, 0) : value, zeros, factor};
}

Adjoint Adjoint::through(Maths &b, llvm::function_ref<Value *(Value *)> step) const {
  return {step(selected(b).value), zeros, factor};
}

Adjoint Adjoint::guarded(Maths &b) const {
  if (zeros == Zeros::None || live) return *this;
  return {value, zeros, factor, b.apply(Ne, {value, 0})};
}

Adjoint Adjoint::times(Maths &b, Maths::Term term) const {
  Value *slope = term.value ? term.value : b.number(Type::scalar(kGradientType), term.number);
  if (zeros == Zeros::Padding && !live && isStretchedExponential(slope))
    return {b.mul(value, b.min(slope, std::numeric_limits<float>::max())), zeros, factor};
  const bool isSafe = !endangers(slope, zeros);
  Adjoint result = isSafe ? *this : guarded(b);
  if (Value *scalar = scalarOf(slope); scalar && isSafe && value->type.isTile())
    result.factor = factor ? b.mul(factor, scalar) : scalar;
  else
    result.value = b.mul(value, slope);
  return result;
}

Adjoint Adjoint::onlyWhere(Maths &b, Value *condition) const {
  Value *before = guarded(b).live;
  return {value, Zeros::Selected, factor, before ? b.apply(And, {before, condition}) : condition};
}

Adjoint Adjoint::plus(Maths &b, const Adjoint &other) const {
  if (!value || !other) return value ? *this : other;
  Adjoint x = *this, y = other;
  if (x.live != y.live) x = x.selected(b), y = y.selected(b);
  const auto scaled = [&](const Adjoint &each) {
    return each.factor && x.factor != y.factor ? b.mul(each.value, each.factor) : each.value;
  };
  Value *first = scaled(x), *second = scaled(y);
  return {b.add(first, second), std::max(x.zeros, y.zeros),
          x.factor == y.factor ? x.factor : nullptr, x.live};
}

} // namespace tkc::grad
