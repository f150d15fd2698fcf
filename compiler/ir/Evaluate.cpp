#include "ir/Evaluate.h"

#include "support/Tf32.h"

#include "support/Diagnostics.h"

#include <algorithm>

namespace tkc::ir {
namespace {

/// Holds every value of every integer type, and their sums.
__extension__ using Wide = __int128;

[[noreturn]] void unsupported(OpKind kind, ElementType type) {
  internalError("cannot evaluate " + std::string(info(kind).spelling) + " on " +
                std::string(name(type)));
}

Wide widen(Bits bits, ElementType type) {
  return isSigned(type) ? Wide{static_cast<int64_t>(bits)} : Wide{bits};
}

Evaluated narrow(Wide exact, ElementType type) {
  const Bits bits = wrapTo(static_cast<uint64_t>(exact), type);
  return {bits, isSigned(type) && widen(bits, type) != exact ? Fault::Overflow : Fault::None};
}

Wide floorDivide(Wide a, Wide b) { return a / b - (a % b != 0 && (a < 0) != (b < 0)); }

template <class T> std::optional<bool> compare(OpKind kind, T a, T b) {
  switch (kind) {
  case OpKind::Lt: return a < b;
  case OpKind::Le: return a <= b;
  case OpKind::Gt: return a > b;
  case OpKind::Ge: return a >= b;
  case OpKind::Eq: return a == b;
  case OpKind::Ne: return a != b;
  default: return std::nullopt;
  }
}

Evaluated divide(OpKind kind, Wide a, Wide b, ElementType type) {
  if (b == 0) return {0, Fault::DivisionByZero};
  if (kind == OpKind::CeilDiv) return narrow(-floorDivide(-a, b), type);
  return narrow(kind == OpKind::Mod ? a - floorDivide(a, b) * b : floorDivide(a, b), type);
}

/// A count out of range shifts every bit out, as on the GPU.
Evaluated shift(OpKind kind, Wide a, Wide count, ElementType type) {
  if (count < 0 || count >= bitWidth(type))
    return {kind == OpKind::Shr && a < 0 ? ~Bits{0} : 0, Fault::ShiftCount};
  const auto places = static_cast<int>(count);
  return {wrapTo(kind == OpKind::Shl ? static_cast<uint64_t>(a) << places
                                     : static_cast<uint64_t>(a >> places),
                 type)};
}

Evaluated countIterations(Wide start, Wide stop, Wide step, ElementType type) {
  if (step < 1) return {0, Fault::Step};
  const Wide largest = (Wide{1} << (bitWidth(type) - isSigned(type))) - 1;
  return narrow(stop <= start ? 0 : std::min((stop - start + step - 1) / step, largest), type);
}

Evaluated evaluateInteger(const Op &op, llvm::ArrayRef<Bits> operands, ElementType type) {
  const Wide a = widen(operands[0], type);
  const Wide b = operands.size() > 1 ? widen(operands[1], op.operand(1)->type.element) : 0;
  switch (op.kind) {
  case OpKind::Add: return narrow(a + b, type);
  case OpKind::Sub: return narrow(a - b, type);
  case OpKind::Mul: return narrow(isSigned(type) ? a * b : Wide{operands[0] * operands[1]}, type);
  case OpKind::Neg: return narrow(-a, type);
  case OpKind::Abs: return narrow(a < 0 ? -a : a, type);
  case OpKind::Min: return narrow(std::min(a, b), type);
  case OpKind::Max: return narrow(std::max(a, b), type);
  case OpKind::FloorDiv:
  case OpKind::CeilDiv:
  case OpKind::Mod: return divide(op.kind, a, b, type);
  case OpKind::Shl:
  case OpKind::Shr: return shift(op.kind, a, b, type);
  case OpKind::TripCount: return countIterations(a, b, widen(operands[2], type), type);
  case OpKind::And: return {operands[0] & operands[1]};
  case OpKind::Or: return {operands[0] | operands[1]};
  case OpKind::Xor: return {operands[0] ^ operands[1]};
  case OpKind::Not: return {wrapTo(~operands[0], type)};
  default:
    if (const std::optional<bool> holds = compare(op.kind, a, b)) return {*holds};
    unsupported(op.kind, type);
  }
}

/// A double has room enough that rounding again to f32 gives what f32 arithmetic does.
double evaluateFloat(OpKind kind, double a, double b) {
  switch (kind) {
  case OpKind::Add: return a + b;
  case OpKind::Sub: return a - b;
  case OpKind::Mul: return a * b;
  case OpKind::Div: return a / b;
  case OpKind::Neg: return -a;
  case OpKind::Abs: return std::fabs(a);
  case OpKind::Min: return minimum(a, b);
  case OpKind::Max: return maximum(a, b);
  case OpKind::Pow: return std::pow(a, b);
  default:
    if (const MathsFunction function = mathsFunction(kind)) return function(a);
    unsupported(kind, ElementType::F32);
  }
}

} // namespace

MathsFunction mathsFunction(OpKind kind) {
  switch (kind) {
  case OpKind::Exp: return [](double x) { return std::exp(x); };
  case OpKind::Exp2: return [](double x) { return std::exp2(x); };
  case OpKind::Expm1: return [](double x) { return std::expm1(x); };
  case OpKind::Log: return [](double x) { return std::log(x); };
  case OpKind::Log2: return [](double x) { return std::log2(x); };
  case OpKind::Log1p: return [](double x) { return std::log1p(x); };
  case OpKind::Sqrt: return [](double x) { return std::sqrt(x); };
  case OpKind::Rsqrt: return [](double x) { return 1 / std::sqrt(x); };
  case OpKind::Tanh:
  case OpKind::FastTanh: return [](double x) { return std::tanh(x); };
  case OpKind::Erf: return [](double x) { return std::erf(x); };
  case OpKind::Sin: return [](double x) { return std::sin(x); };
  case OpKind::Cos: return [](double x) { return std::cos(x); };
  case OpKind::Floor: return [](double x) { return std::floor(x); };
  case OpKind::Ceil: return [](double x) { return std::ceil(x); };
  case OpKind::Round: return [](double x) { return std::nearbyint(x); };
  default: return nullptr;
  }
}

Evaluated evaluate(const Op &op, llvm::ArrayRef<Bits> operands) {
  const ElementType type = op.operand(0)->type.element, result = op.result()->type.element;
  if (op.is(OpKind::Select)) return {operands[operands[0] ? 1 : 2]};
  if (op.is(OpKind::Cast) && op.has(Attr::Offset))
    return {convert(operands[0] + op.integer(Attr::Offset), ElementType::I64, result)};
  if (op.is(OpKind::Cast)) return {convert(operands[0], type, result)};
  if (op.is(OpKind::Bitcast))
    return {result == ElementType::TF32 ? readTf32(static_cast<uint32_t>(operands[0]))
                                        : wrapTo(operands[0], result)};

  if (isFloat(type)) {
    const double a = toDouble(operands[0], type);
    const double b = operands.size() > 1 ? toDouble(operands[1], type) : 0;
    if (op.is(OpKind::Fma)) return {fromDouble(a * b + toDouble(operands[2], type), result)};
    if (const std::optional<bool> holds = compare(op.kind, a, b)) return {*holds};
    return {fromDouble(evaluateFloat(op.kind, a, b), result)};
  }
  Evaluated evaluated = evaluateInteger(op, operands, type);
  if (evaluated.fault != Fault::None && op.has(Attr::Wrap)) evaluated.fault = Fault::None;
  return evaluated;
}

} // namespace tkc::ir
