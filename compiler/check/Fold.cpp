#include "check/Fold.h"

#include <cmath>

namespace tkc::check {
namespace {

using enum ir::OpKind;

constexpr int kConstantBits = 64;
/// Beyond every constant, and far from overflowing an `Integer`.
constexpr Integer kTooLarge = Integer(1) << 100;

bool isRepresentable(Integer integer) {
  return fits(integer, ElementType::I64) || fits(integer, ElementType::U64);
}

Object checked(Emitter &emitter, const Operation &operation, Integer result) {
  if (isRepresentable(result)) return result;
  return emitter
      .error(operation.location, "constant-overflow",
             "the result of this `{}` does not fit in {} bits", operation.spelling, kConstantBits)
      .helpText(operation.needsIntegers()
                    ? ""
                    : "for a float, write an operand with a point, as in `2.0`");
}

Integer saturatingProduct(Integer a, Integer b) {
  return std::abs(static_cast<double>(a) * static_cast<double>(b)) >= static_cast<double>(kTooLarge)
             ? kTooLarge
             : a * b;
}

Integer power(Integer base, Integer exponent) {
  Integer result = 1;
  for (; exponent > 0; exponent >>= 1, base = saturatingProduct(base, base))
    if ((exponent & 1) != 0) result = saturatingProduct(result, base);
  return result;
}

template <class Number> bool compare(ir::OpKind kind, Number a, Number b) {
  switch (kind) {
  case Lt: return a < b;
  case Le: return a <= b;
  case Gt: return a > b;
  case Ge: return a >= b;
  case Eq: return a == b;
  default: return a != b;
  }
}

double foldFloats(ir::OpKind kind, double a, double b) {
  switch (kind) {
  case Add: return a + b;
  case Sub: return a - b;
  case Mul: return a * b;
  case Div: return a / b;
  case Pow: return std::pow(a, b);
  case Min: return std::isnan(a) || a < b ? a : b;
  default: return std::isnan(a) || a > b ? a : b;
  }
}

Integer foldIntegers(ir::OpKind kind, Integer a, Integer b) {
  const auto count = static_cast<int>(std::clamp<Integer>(b, 0, kConstantBits + 1));
  switch (kind) {
  case Add: return a + b;
  case Sub: return a - b;
  case Mul: return saturatingProduct(a, b);
  case Pow: return power(a, b);
  case Min: return std::min(a, b);
  case Max: return std::max(a, b);
  case FloorDiv: return floorDivide(a, b);
  case CeilDiv: return -floorDivide(-a, b);
  case Mod: return a - (floorDivide(a, b) * b);
  case Shl: return saturatingProduct(a, Integer(1) << count);
  case Shr: return a >> count;
  case And: return a & b;
  case Or: return a | b;
  default: return a ^ b;
  }
}

double foldFloat(ir::OpKind kind, double x) {
  switch (kind) {
  case Neg: return -x;
  case Abs: return std::abs(x);
  case Exp: return std::exp(x);
  case Exp2: return std::exp2(x);
  case Expm1: return std::expm1(x);
  case Log: return std::log(x);
  case Log2: return std::log2(x);
  case Log1p: return std::log1p(x);
  case Sqrt: return std::sqrt(x);
  case Rsqrt: return 1 / std::sqrt(x);
  case Erf: return std::erf(x);
  case Sin: return std::sin(x);
  case Cos: return std::cos(x);
  case Floor: return std::floor(x);
  case Ceil: return std::ceil(x);
  case Round: return std::nearbyint(x);
  default: return std::tanh(x);
  }
}

} // namespace

Integer floorDivide(Integer dividend, Integer divisor) {
  const bool roundedUp = dividend % divisor != 0 && (dividend < 0) != (divisor < 0);
  return (dividend / divisor) - (roundedUp ? 1 : 0);
}

Object fold(Emitter &emitter, const Operation &operation, const Object &a) {
  if (!a.is<double>()) {
    const Integer x = a.integer();
    if (operation.kind == Not)
      return a.is<bool>() ? Object(x == 0) : checked(emitter, operation, ~x);
    if (operation.kind == Neg) return checked(emitter, operation, -x);
    if (operation.kind == Abs) return x < 0 ? -x : x;
    if (operation.roundsToInteger()) return x;
  }
  return foldFloat(operation.kind, a.real());
}

Object fold(Emitter &emitter, const Operation &operation, const Object &a, const Object &b) {
  const ir::OpKind kind = operation.kind;
  if (a.is<double>() || b.is<double>() || kind == Div || (kind == Pow && b.integer() < 0)) {
    if (operation.compares()) return compare(kind, a.real(), b.real());
    return foldFloats(kind, a.real(), b.real());
  }
  const Integer x = a.integer(), y = b.integer();
  if (operation.compares()) return compare(kind, x, y);
  if ((kind == FloorDiv || kind == CeilDiv || kind == Mod) && y == 0)
    return emitter.error(operation.location, "division-by-zero",
                         "this divides the constant {} by zero", spell(a));
  if ((kind == Shl || kind == Shr) && y < 0)
    return emitter.error(operation.location, "negative-shift",
                         "this shifts by {}, and a count cannot be negative", spell(b));
  const Integer result = foldIntegers(kind, x, y);
  if (operation.isBitwise() && a.is<bool>() && b.is<bool>()) return result != 0;
  return checked(emitter, operation, result);
}

} // namespace tkc::check
