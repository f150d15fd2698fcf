#include "interp/Elementwise.h"

#include "interp/Messages.h"
#include "support/Elements.h"

#include <cmath>
#include <functional>

namespace tkc::interp {
namespace {

using ir::OpKind;

/// The arrays of one op, and loops over them that the C++ compiler can vectorise. Each returns
/// true, for "done".
template <class T> struct Arrays {
  llvm::ArrayRef<const void *> operands;
  void *result;
  int64_t count;

  template <class Compute> bool unary(Compute compute) const {
    const T *__restrict a = static_cast<const T *>(operands[0]);
    T *__restrict out = static_cast<T *>(result);
    for (int64_t i = 0, end = count; i < end; ++i) out[i] = static_cast<T>(compute(a[i]));
    return true;
  }

  template <class Result = T, class Compute> bool binary(Compute compute) const {
    const T *__restrict a = static_cast<const T *>(operands[0]);
    const T *__restrict b = static_cast<const T *>(operands[1]);
    Result *__restrict out = static_cast<Result *>(result);
    for (int64_t i = 0, end = count; i < end; ++i)
      out[i] = static_cast<Result>(compute(a[i], b[i]));
    return true;
  }

  /// Whether `holds` is true of every pair.
  template <class Holds> bool all(Holds holds) const {
    const T *a = static_cast<const T *>(operands[0]), *b = static_cast<const T *>(operands[1]);
    unsigned failed = 0;
    for (int64_t i = 0; i < count; ++i) failed |= !holds(a[i], b[i]);
    return !failed;
  }

  bool compare(OpKind kind) const {
    switch (kind) {
    case OpKind::Lt: return binary<uint8_t>(std::less());
    case OpKind::Le: return binary<uint8_t>(std::less_equal());
    case OpKind::Gt: return binary<uint8_t>(std::greater());
    case OpKind::Ge: return binary<uint8_t>(std::greater_equal());
    case OpKind::Eq: return binary<uint8_t>(std::equal_to());
    case OpKind::Ne: return binary<uint8_t>(std::not_equal_to());
    default: return false;
    }
  }

  bool combineBits(OpKind kind) const {
    switch (kind) {
    case OpKind::And: return binary(std::bit_and());
    case OpKind::Or: return binary(std::bit_or());
    case OpKind::Xor: return binary(std::bit_xor());
    default: return false;
    }
  }
};

bool tryFloats(OpKind kind, const Arrays<float> &arrays) {
  switch (kind) {
  case OpKind::Add: return arrays.binary(std::plus());
  case OpKind::Sub: return arrays.binary(std::minus());
  case OpKind::Mul: return arrays.binary(std::multiplies());
  case OpKind::Div: return arrays.binary(std::divides());
  case OpKind::Neg: return arrays.unary(std::negate());
  case OpKind::Abs: return arrays.unary([](float x) { return std::fabs(x); });
  case OpKind::Min: return arrays.binary([](float a, float b) { return ir::minimum(a, b); });
  case OpKind::Max: return arrays.binary([](float a, float b) { return ir::maximum(a, b); });
  case OpKind::Pow: return arrays.binary([](double a, double b) { return std::pow(a, b); });
  default:
    if (const ir::MathsFunction function = ir::mathsFunction(kind)) return arrays.unary(function);
    return arrays.compare(kind);
  }
}

/// Declines wherever an element might fault.
template <class T> bool tryIntegers(const ir::Op &op, const Arrays<T> &arrays) {
  constexpr bool kWraps = std::is_unsigned_v<T>;
  const auto divides = [](T, T b) { return b > 0; };
  const auto shifts = [](T, T b) { return static_cast<uint64_t>(b) < 8 * sizeof(T); };
  const auto countsAlike = [&] { return bitWidth(op.operand(1)->type.element) == 8 * sizeof(T); };
  switch (op.kind) {
  case OpKind::Add:
    return (kWraps || arrays.all([](T a, T b) { return !__builtin_add_overflow(a, b, &a); })) &&
           arrays.binary(std::plus());
  case OpKind::Sub:
    return (kWraps || arrays.all([](T a, T b) { return !__builtin_sub_overflow(a, b, &a); })) &&
           arrays.binary(std::minus());
  case OpKind::Mul:
    return (kWraps || arrays.all([](T a, T b) { return !__builtin_mul_overflow(a, b, &a); })) &&
           arrays.binary(std::multiplies());
  case OpKind::Min: return arrays.binary([](T a, T b) { return std::min(a, b); });
  case OpKind::Max: return arrays.binary([](T a, T b) { return std::max(a, b); });
  case OpKind::FloorDiv:
    return arrays.all(divides) && arrays.binary([](T a, T b) { return a / b - (a % b < 0); });
  case OpKind::Mod:
    return arrays.all(divides) &&
           arrays.binary([](T a, T b) { return a % b + (a % b < 0 ? b : 0); });
  case OpKind::Shl:
    return countsAlike() && arrays.all(shifts) && arrays.binary([](T a, T b) { return a << b; });
  case OpKind::Shr:
    return countsAlike() && arrays.all(shifts) && arrays.binary([](T a, T b) { return a >> b; });
  default: return arrays.combineBits(op.kind) || arrays.compare(op.kind);
  }
}

bool tryBools(OpKind kind, const Arrays<uint8_t> &arrays) {
  return kind == OpKind::Not ? arrays.unary(std::logical_not()) : arrays.combineBits(kind);
}

void select(llvm::ArrayRef<const void *> operands, void *result, ElementType element,
            int64_t count) {
  withStorageOf(element, [operands, result, count]<class T>(T) {
    const auto *condition = static_cast<const uint8_t *>(operands[0]);
    const T *ifTrue = static_cast<const T *>(operands[1]);
    const T *ifFalse = static_cast<const T *>(operands[2]);
    T *__restrict out = static_cast<T *>(result);
    for (int64_t i = 0, end = count; i < end; ++i) {
      const T a = ifTrue[i], b = ifFalse[i];
      out[i] = condition[i] ? a : b;
    }
  });
}

bool tryFast(const ir::Op &op, llvm::ArrayRef<const void *> operands, void *result, int64_t count) {
  const ElementType from = op.operand(0)->type.element, to = op.result()->type.element;
  if (op.is(OpKind::Select)) {
    select(operands, result, to, count);
    return true;
  }
  if (op.is(OpKind::Bitcast) &&
      (to == ElementType::Bool || to == ElementType::TF32 || isHalfByte(to)))
    return false;
  if (op.is(OpKind::Cast) || op.is(OpKind::Bitcast)) {
    convertElements(operands[0], op.is(OpKind::Cast) ? from : to, result, to, count);
    return true;
  }
  switch (from) {
  case ElementType::F32: return tryFloats(op.kind, {operands, result, count});
  case ElementType::I32: return tryIntegers<int32_t>(op, {operands, result, count});
  case ElementType::U32: return tryIntegers<uint32_t>(op, {operands, result, count});
  case ElementType::I64: return tryIntegers<int64_t>(op, {operands, result, count});
  case ElementType::U64: return tryIntegers<uint64_t>(op, {operands, result, count});
  case ElementType::Bool: return tryBools(op.kind, {operands, result, count});
  default: return false;
  }
}

} // namespace

MaybeFault applyElementwise(const ir::Op &op, llvm::ArrayRef<const void *> operands, void *result,
                            int64_t count, const DeviceCall &call) {
  if (op.is(OpKind::Call)) {
    llvm::Error error = call ? call(op, operands, result, count)
                             : llvm::createStringError("there is no device to run it on");
    if (!error) return std::nullopt;
    return ElementFault{errorAt(op.location, "call-failed",
                                "this imported function fails: " + toString(std::move(error))),
                        -1};
  }
  if (tryFast(op, operands, result, count)) return std::nullopt;
  llvm::SmallVector<Bits, 3> bits(operands.size());
  for (int64_t position = 0; position < count; ++position) {
    for (size_t i = 0; i < operands.size(); ++i)
      bits[i] = readElement(operands[i], position, op.operand(i)->type.element);
    const ir::Evaluated evaluated = ir::evaluate(op, bits);
    if (evaluated.fault != ir::Fault::None)
      return ElementFault{describeFault(op, evaluated.fault, bits), position};
    writeElement(result, position, op.result()->type.element, evaluated.bits);
  }
  return std::nullopt;
}

} // namespace tkc::interp
