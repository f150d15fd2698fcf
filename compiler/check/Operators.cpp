#include "check/Operators.h"

#include "check/Conversions.h"
#include "check/CrossedAxes.h"
#include "check/Spans.h"

#include "llvm/ADT/STLExtras.h"

#include <cmath>

namespace tkc::check {
namespace {

using enum ir::OpKind;
using enum ElementType;

/// Past this, rounding errors in repeated products outgrow those of `pow`.
constexpr double kLargestMultipliedExponent = 8;

bool checkOperand(Emitter &emitter, const Operation &operation, const Operand &operand) {
  const bool plain = operand.isNumber() || (operand.value() && !isStorage(operand.element()));
  if (!plain)
    return checkComputable(emitter, operand, fmt::format("an operand of `{}`", operation.spelling));
  if (!operation.needsIntegers() || !isFloat(operand.element())) return true;
  const Failure failure =
      emitter.error(operand.location, "needs-integers", "`{}` takes {}, but {}", operation.spelling,
                    operation.isBitwise() ? "integers or bools" : "integers", whatIs(operand));
  switch (operation.kind) {
  case FloorDiv: return failure.help("for floats, write `floor(a / b)`");
  case CeilDiv: return failure.help("for floats, write `ceil(a / b)`");
  case Mod: return failure.help("for floats, write `a - floor(a / b) * b`");
  case Xor: return failure.help("`^` is exclusive or; a power is `**`");
  case And:
  case Or:
    return failure.help("`{0}` binds tighter than a comparison: write `(a < b) {0} (c < d)`",
                        operation.spelling);
  default: return failure.help("to work on its bits, `bitcast` it to an integer type");
  }
}

ir::Value *integerPower(ir::Builder &builder, ir::Value *base, Integer exponent) {
  if (exponent == 0) return builder.number(base->type, 1);
  ir::Value *result = nullptr;
  while (true) {
    if ((exponent & 1) != 0) result = result ? builder.elementwise(Mul, {result, base}) : base;
    exponent >>= 1;
    if (exponent == 0) return result;
    base = builder.elementwise(Mul, {base, base});
  }
}

ir::Value *floatPower(ir::Builder &builder, ir::Value *base, double exponent) {
  if (exponent == 0.5) return builder.elementwise(Sqrt, base);
  if (exponent == -0.5) return builder.elementwise(Rsqrt, base);
  if (exponent != std::trunc(exponent) || std::abs(exponent) > kLargestMultipliedExponent)
    return builder.elementwise(Pow, {base, builder.number(base->type, exponent)});
  ir::Value *power = integerPower(builder, base, static_cast<Integer>(std::abs(exponent)));
  return exponent < 0 ? builder.elementwise(Div, {builder.number(base->type, 1), power}) : power;
}

std::string adviceForPower(const Operand &base, const Operand &exponent) {
  if (!base.isNumber() || base.real() != 2)
    return fmt::format("for a positive base, write `exp2({} * log2({}))`",
                       asBase(exponent.location), brief(base));
  return isInteger(exponent.element()) ? fmt::format("write `1 << {0}`, or `exp2({0})` for a float",
                                                     asBase(exponent.location))
                                       : fmt::format("write `exp2({})`", brief(exponent));
}

Object power(Emitter &emitter, const Operation &operation, const Operand &base,
             const Operand &exponent) {
  if (!exponent.isNumber())
    return emitter
        .error(exponent.location, "not-constant", "the exponent of `**` must be a constant, but {}",
               whatIs(exponent))
        .helpText(adviceForPower(base, exponent));
  const ElementType type = base.element();
  ir::Builder &builder = emitter.at(operation.location);
  if (!isFloat(type) && !exponent.is<double>() && exponent.integer() >= 0)
    return integerPower(builder, builder.cast(base.value(), workingType(type)), exponent.integer());
  if (!encode(emitter, exponent, F32)) return {};
  ir::Value *result = floatPower(builder, builder.cast(base.value(), F32), exponent.real());
  return builder.cast(result, isFloat(type) ? type : F32);
}

Object arithmetic(Emitter &emitter, const Operation &operation, const Operand &a,
                  const Operand &b) {
  const std::optional<ElementType> common = commonType(emitter, a, b, operation.location);
  const std::optional<Shape> shape = commonShape(emitter, {a, b}, operation.location);
  if (!common || !shape) return {};
  ElementType type = *common;
  if (type == Bool && !operation.isBitwise()) type = I32;
  if (operation.needsFloats() && !isFloat(type)) type = F32;
  const ElementType working = isFloat(type) ? F32 : type;
  // Choosing between values must see the constant as the other operand's type holds it.
  const bool roundsConstants =
      operation.compares() || operation.kind == Min || operation.kind == Max;

  ir::Values operands;
  for (const Operand *operand : {&a, &b}) {
    ir::Value *value = nullptr;
    if (operand->isNumber() && roundsConstants) {
      if (const std::optional<Bits> bits = encode(emitter, *operand, type))
        value = emitter.at(operand->location).constant(working, convert(*bits, type, working));
    } else {
      value = cast(emitter, *operand, working);
    }
    if (!value) return {};
    operands.push_back(emitter.at(operation.location).broadcast(value, *shape));
  }
  ir::Builder &builder = emitter.at(operation.location);
  ir::Value *result = builder.elementwise(operation.kind, operands);
  return operation.compares() ? result : builder.cast(result, type);
}

bool isFp8(ElementType type) { return type == E4M3 || type == E5M2; }

bool checkProductTypes(Emitter &emitter, Location where, const Operand &a, const Operand &b) {
  const ElementType x = a.element(), y = b.element();
  for (const Operand *operand : {&a, &b}) {
    const ElementType type = operand->element();
    if (isFloat(type) || (isInteger(type) && bitWidth(type) <= 8)) continue;
    return emitter
        .error(operand->location, "matmul-type",
               "`@` multiplies floats, or integers of up to 8 bits, but {}", whatIs(*operand))
        .help("convert it, as in `f32({})`", brief(*operand));
  }
  if (x == y || (isFp8(x) && isFp8(y))) return true;
  const bool convertsLeft = isFloat(x) != isFloat(y)       ? isFloat(y)
                            : isStorage(x) != isStorage(y) ? isStorage(x)
                                                           : bitWidth(x) > bitWidth(y) || x == F32;
  return emitter
      .error(where, "matmul-type",
             "both sides of `@` must have one type: `{}` is {} and `{}` is {}", brief(a), name(x),
             brief(b), name(y))
      .help("convert one, as in `{}({})`", name(convertsLeft ? y : x), brief(convertsLeft ? a : b));
}

bool checkProductShapes(Emitter &emitter, Location where, const Operand &a, const Operand &b) {
  const llvm::ArrayRef<int64_t> x = a.shape(), y = b.shape();
  const auto both = [&] {
    return fmt::format("`{}` is {} and `{}` is {}", brief(a), spellShape(x), brief(b),
                       spellShape(y));
  };
  if (x.size() != y.size() || x.size() < 2 || x.size() > 3) {
    const Failure failure = emitter.error(
        where, "matmul-shape", "`@` takes two tiles of rank 2, or two of rank 3: {}", both());
    return x.size() == 1 || y.size() == 1
               ? failure.help(
                     "make a vector `v` a row with `v[None, :]`, or a column with `v[:, None]`")
               : failure;
  }
  if (x.size() == 3 && x[0] != y[0])
    return emitter.error(where, "matmul-shape",
                         "`@` needs as many batches on each side, not {} and {}: {}", x[0], y[0],
                         both());
  const size_t rows = x.size() - 2, columns = x.size() - 1;
  if (x[columns] == y[rows]) return true;
  const Failure failure =
      emitter.error(where, "matmul-shape", "the inner extents of `@` differ, {} against {}: {}",
                    x[columns], y[rows], both());
  const auto transpose = [&](const Operand &operand) {
    const std::string text = brief(operand);
    return asBase(operand.location).ends_with(".T")
               ? failure.help("remove the `.T` from `{}`", text)
               : failure.help("transpose one side: `{}.T`", asBase(operand.location));
  };
  if (x[columns] == y[columns]) return transpose(b);
  return x[rows] == y[rows] ? transpose(a) : failure;
}

Object matmul(Emitter &emitter, Location where, const Operand &a, const Operand &b) {
  const bool left = checkTile(emitter, a, "an operand of `@`");
  if (!checkTile(emitter, b, "an operand of `@`") || !left) return {};
  const bool typed = checkProductTypes(emitter, where, a, b);
  if (!checkProductShapes(emitter, where, a, b) || !typed) return {};
  Shape shape(a.shape());
  shape.back() = b.shape().back();
  if (!emitter.checkTileShape(shape, where)) return {};
  warnOfCrossedProduct(emitter, where, a, b);
  ir::Values operands = {a.value(), b.value()};
  if (isInteger(a.element()))
    for (ir::Value *&operand : operands)
      operand = emitter.at(where).cast(operand, isSigned(a.element()) ? I8 : U8);
  ir::Op *op = emitter.at(where).create(Matmul, operands,
                                        ir::Type::tile(isFloat(a.element()) ? F32 : I32, shape));
  op->hints = emitter.statementHints;
  return op->result();
}

/// Tuples of scalars, such as two tensors' shapes, compare element by element.
Object compareTuples(Emitter &emitter, const Operation &operation, const Operand &a,
                     const Operand &b) {
  const bool equality = operation.kind == Eq;
  if (a.tuple()->elements.size() != b.tuple()->elements.size()) return !equality;
  const Operation join{equality ? And : Or, operation.spelling, operation.location};
  Operand all(equality, operation.location);
  for (auto [x, y] : llvm::zip(a.tuple()->elements, b.tuple()->elements)) {
    const Operand one(binary(emitter, operation, {x, a.location}, {y, b.location}),
                      operation.location);
    if (!checkCondition(emitter, one, "a comparison of tuples") ||
        !emitter.spend(1, operation.location))
      return {};
    if (one.is<bool>() && *one.as<bool>() != equality) return !equality;
    if (!one.is<bool>())
      all = {all.is<bool>() ? Object(one) : binary(emitter, join, all, one), operation.location};
  }
  return std::move(all);
}

Object dispatch(Emitter &emitter, const Operation &operation, const Operand &a, const Operand &b) {
  if (operation.kind == Matmul) return matmul(emitter, operation.location, a, b);
  if (movesSpan(operation, a, b)) return moveSpan(emitter, operation, a, b);
  if (operation.kind == Eq || operation.kind == Ne) {
    if (a.tuple() && !emitter.spend(a.tuple()->leaves, operation.location)) return {};
    if (a.isConstant() && b.isConstant()) return sameConstant(a, b) == (operation.kind == Eq);
    if (a.tuple() && b.tuple()) return compareTuples(emitter, operation, a, b);
    if (a.is<None>() || b.is<None>())
      return emitter
          .error(operation.location, "wrong-kind",
                 "`{}` does not compare a run-time value with None", operation.spelling)
          .help("write `{} is {}None`", brief(a.is<None>() ? b : a),
                operation.kind == Ne ? "not " : "");
  }
  const bool left = checkOperand(emitter, operation, a);
  if (!checkOperand(emitter, operation, b) || !left) return {};
  if (a.isNumber() && b.isNumber()) return fold(emitter, operation, a, b);
  return operation.kind == Pow ? power(emitter, operation, a, b)
                               : arithmetic(emitter, operation, a, b);
}

} // namespace

Object unary(Emitter &emitter, const Operation &operation, const Operand &x) {
  if (!checkOperand(emitter, operation, x)) return {};
  if (x.isNumber()) return fold(emitter, operation, x);
  ElementType type = x.element();
  if (type == Bool && operation.kind != Not) type = I32;
  ir::Builder &builder = emitter.at(operation.location);
  if (isInteger(type) &&
      (operation.roundsToInteger() || (operation.kind == Abs && !isSigned(type))))
    return builder.cast(x.value(), type);
  if (operation.needsFloats() && !isFloat(type)) type = F32;
  ir::Value *operand = builder.cast(x.value(), isFloat(type) ? F32 : type);
  return builder.cast(builder.elementwise(operation.kind, operand), type);
}

Object binary(Emitter &emitter, const Operation &operation, const Operand &a, const Operand &b) {
  return a.valid() && b.valid() ? dispatch(emitter, operation, a, b) : Object();
}

Object select(Emitter &emitter, const Operand &condition, const Operand &a, const Operand &b,
              Location where) {
  if (!checkMask(emitter, condition, "the condition of `where`") ||
      !checkNumeric(emitter, a, "a choice of `where`") ||
      !checkNumeric(emitter, b, "a choice of `where`"))
    return {};
  const std::optional<ElementType> type = commonType(emitter, a, b, where);
  const std::optional<Shape> shape = commonShape(emitter, {condition, a, b}, where);
  if (!type || !shape) return {};
  if (condition.isNumber() && a.isNumber() && b.isNumber()) {
    const Object &chosen = *condition.as<bool>() ? a : b;
    if (*type == Bool) return chosen;
    return *type == F32 ? Object(chosen.real()) : Object(chosen.integer());
  }
  ir::Values operands = {cast(emitter, condition, Bool), cast(emitter, a, *type),
                         cast(emitter, b, *type)};
  if (llvm::is_contained(operands, nullptr)) return {};
  ir::Builder &builder = emitter.at(where);
  for (ir::Value *&operand : operands) operand = builder.broadcast(operand, *shape);
  return builder.elementwise(Select, operands);
}

} // namespace tkc::check
