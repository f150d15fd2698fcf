#include "check/Conversions.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

#include <cmath>

namespace tkc::check {
namespace {

using enum ElementType;

/// Indices such as `:, None` that give `low` the rank of `high`, and extents that broadcast with
/// it. Python's rule, which aligns the last axes, comes first.
std::vector<std::string> placementsOfNone(llvm::ArrayRef<int64_t> low,
                                          llvm::ArrayRef<int64_t> high) {
  std::vector<std::string> placements;
  for (unsigned kept = 1U << high.size(); kept-- > 0;) {
    if (static_cast<size_t>(llvm::popcount(kept)) != low.size()) continue;
    std::string indices;
    bool agrees = true;
    for (size_t axis = 0, next = 0; axis < high.size(); ++axis) {
      const bool keeps = (kept >> axis & 1) != 0;
      const int64_t extent = keeps ? low[next++] : 1;
      agrees &= extent == 1 || high[axis] == 1 || extent == high[axis];
      indices += fmt::format("{}{}", axis ? ", " : "", keeps ? ":" : "None");
    }
    if (agrees) placements.push_back(indices);
  }
  return placements;
}

std::string suggestNone(Location where, llvm::ArrayRef<int64_t> low, llvm::ArrayRef<int64_t> high) {
  const std::vector<std::string> placements = placementsOfNone(low, high);
  if (placements.empty()) return {};
  std::string help = fmt::format("add an axis with `None`: `{}[{}]`", asBase(where), placements[0]);
  if (placements.size() > 1) help += fmt::format(" or `{}[{}]`", asBase(where), placements[1]);
  return help;
}

std::string suggestTranspose(Location where, llvm::ArrayRef<int64_t> shape,
                             llvm::ArrayRef<int64_t> wanted) {
  if (shape.size() < 2) return {};
  Shape swapped(shape);
  std::swap(swapped.back(), swapped[shape.size() - 2]);
  for (auto [have, want] : llvm::zip(swapped, wanted))
    if (have != want && have != 1) return {};
  if (asBase(where).ends_with(".T"))
    return fmt::format("without its `.T` it is {}, which fits", spellShape(swapped));
  return fmt::format("`{}.T` is {}, which fits", asBase(where), spellShape(swapped));
}

Failure refuseConversion(Emitter &emitter, const Operand &operand, ElementType type,
                         std::string_view target) {
  return emitter
      .error(operand.location, "needs-cast", "{} holds {}, and {}", target, name(type),
             whatIs(operand))
      .help("convert it: `{}({})`", name(type), brief(operand));
}

} // namespace

Failure wrongKind(Emitter &emitter, const Operand &operand, std::string_view role,
                  std::string_view wanted) {
  if (!operand.valid()) return emitter.silence();
  const Failure failure = emitter.error(operand.location, "wrong-kind", "{} must be {}, but {}",
                                        role, wanted, whatIs(operand));
  const std::string base = asBase(operand.location);
  const bool wantsTile = llvm::StringRef(wanted).contains("tile");
  if (operand.tensor() && wantsTile)
    return failure.help(
        "a tensor is memory; read a tile of it by indexing, as in `{}[m]` for a span `m`", base);
  if (operand.is<Span>() && role == "an argument of `tiles`")
    return failure.help("to walk along it, write `tiles({0}.start, {0}.end, SIZE)`", base);
  if (operand.is<Span>())
    return wantsTile
               ? failure.help("its indices as a tile are `{0}.index`, `{0}.rows` or `{0}.cols`; "
                              "the first is `{0}.start`",
                              base)
               : failure.help("its first index is `{0}.start`, and its size `{0}.size`", base);
  if (operand.is<None>() && base != "None")
    return failure.help("if it is optional, use it under `if {} is not None {{ ... }}`", base);
  if (operand.is<Function>()) return failure.help("to call it, write `{}(...)`", base);
  if (operand.value() && isStorage(operand.element()) && isInteger(operand.element()))
    return failure.help("convert it first: `i32({})`", brief(operand));
  if (operand.isTile() && !wantsTile && product(operand.shape()) == 1)
    return failure.help(
        "a reduction keeps its axis; leave the axis out to get a scalar, or index the tile");
  if (operand.element() == F32 && !operand.isTile() && llvm::StringRef(base).contains('/'))
    return failure.help("`/` gives a float; `//` and `cdiv` divide integers");
  return failure;
}

bool checkNumeric(Emitter &emitter, const Operand &operand, std::string_view role) {
  if (operand.isNumber() || operand.value()) return true;
  return wrongKind(emitter, operand, role, "a number or a tile");
}

bool checkComputable(Emitter &emitter, const Operand &operand, std::string_view role) {
  if (!checkNumeric(emitter, operand, role)) return false;
  if (!isStorage(operand.element())) return true;
  return emitter
      .error(operand.location, "storage-type",
             "{} can only be moved, cast and multiplied by `@`, and {}", name(operand.element()),
             whatIs(operand))
      .help("convert it first: `{}({})`", isFloat(operand.element()) ? "f32" : "i32",
            brief(operand));
}

bool checkTile(Emitter &emitter, const Operand &operand, std::string_view role) {
  if (operand.isTile()) return true;
  return wrongKind(emitter, operand, role, "a tile");
}

bool checkIntegerScalar(Emitter &emitter, const Operand &operand, std::string_view role) {
  if (operand.isIntegerScalar()) return true;
  return wrongKind(emitter, operand, role, "an integer");
}

bool checkConstant(Emitter &emitter, const Operand &operand, std::string_view role) {
  if (operand.isConstant() || !operand.valid()) return operand.valid();
  const Failure failure = emitter.error(operand.location, "not-constant",
                                        "{} must be a constant, but {}", role, whatIs(operand));
  const ir::Value *value = operand.value();
  if (value && value->definedBy(ir::OpKind::Extent))
    return failure.help(
        "to fix `{0}` at compile time, list it in the kernel's constants: `kernel name<{0}>(...)`",
        value->name);
  if (value && value->definedBy(ir::OpKind::Const))
    return failure.help("a cast, a `var` or a typed parameter makes a constant a scalar; `const` "
                        "and `let` keep it");
  if (value && !value->def() && value->index() == 0 && value->block()->parent() &&
      value->block()->parent()->is(ir::OpKind::For))
    return failure.help("the variable of a `const for` is a constant");
  return failure;
}

bool checkCondition(Emitter &emitter, const Operand &operand, std::string_view role) {
  if (!operand.isTile() && operand.element() == Bool && !operand.tensor()) return true;
  if (!operand.valid()) return false;
  const Failure failure = emitter.error(operand.location, "bad-condition",
                                        "{} must be one bool, but {}", role, whatIs(operand));
  if (operand.isTile())
    return failure.help("combine tiles with `&`, `|` and `~`, select with `where(c, a, b)`, {}or "
                        "reduce with `any` or `all`",
                        role == "a condition" ? "write with `store(place, value, mask = c)`, "
                                              : "");
  if (operand.isNumber() || operand.isScalar())
    return failure.help("compare it: `{} != 0`", asBase(operand.location));
  if (operand.tensor() || operand.is<None>())
    return failure.help("to see whether it was given, write `{} is not None`", brief(operand));
  return failure;
}

bool checkMask(Emitter &emitter, const Operand &operand, std::string_view role) {
  if (!checkNumeric(emitter, operand, role)) return false;
  if (operand.element() == Bool) return true;
  return emitter
      .error(operand.location, "bad-condition", "{} must hold bools, but {}", role, whatIs(operand))
      .help("compare it: `{} != 0`", asBase(operand.location));
}

std::optional<int64_t> constantInteger(Emitter &emitter, const Operand &operand,
                                       std::string_view role) {
  if (!checkIntegerScalar(emitter, operand, role) || !checkConstant(emitter, operand, role))
    return std::nullopt;
  if (!encode(emitter, operand, I64)) return std::nullopt;
  return static_cast<int64_t>(operand.integer());
}

std::optional<int64_t> tileExtent(Emitter &emitter, const Operand &operand, std::string_view role) {
  const std::optional<int64_t> extent = constantInteger(emitter, operand, role);
  if (extent && *extent < 1)
    return emitter.error(operand.location, "bad-extent", "{} must be at least 1, not {}", role,
                         *extent);
  if (!extent || !emitter.checkTileShape(*extent, operand.location)) return std::nullopt;
  return extent;
}

std::optional<ElementType> elementType(Emitter &emitter, const Operand &operand,
                                       std::string_view role) {
  const auto *type = operand.as<TypeName>();
  if (type && type->shape.empty()) return type->element;
  return wrongKind(emitter, operand, role, "an element type, such as `f32`");
}

std::optional<Bits> encode(Emitter &emitter, const Operand &number, ElementType type) {
  Bits bits = 0;
  if (number.is<double>()) {
    bits = fromDouble(number.real(), type);
  } else {
    const Integer integer = number.integer();
    if (isInteger(type) && !fits(integer, type)) {
      const auto [least, greatest] = rangeOf(type);
      const ElementType wide = fits(integer, I64) ? I64 : U64;
      return emitter
          .error(number.location, "constant-out-of-range",
                 "{} does not fit in {}, which holds {} to {}", spell(number), name(type),
                 spell(least), spell(greatest))
          .help("use a type that holds it, such as {}", name(wide));
    }
    bits = convert(static_cast<Bits>(integer), integer < 0 ? I64 : U64, type);
  }
  if (isFloat(type) && std::isfinite(number.real()) && std::isinf(toDouble(bits, type)))
    return emitter
        .error(number.location, "constant-out-of-range",
               "{} is too large for {}, and would become infinite", spell(number), name(type))
        .help("write `{}inf` if that is what you mean", number.real() < 0 ? "-" : "");
  return bits;
}

ir::Value *cast(Emitter &emitter, const Operand &operand, ElementType type) {
  if (operand.value()) return emitter.at(operand.location).cast(operand.value(), type);
  const std::optional<Bits> bits = encode(emitter, operand, type);
  return bits ? emitter.at(operand.location).constant(type, *bits) : nullptr;
}

bool widens(ElementType from, ElementType to) {
  if (from == to) return true;
  if (isStorage(from)) return false;
  if (isFloat(from)) return to == F32;
  return isInteger(from) && isInteger(to) && isSigned(from) == isSigned(to) &&
         bitWidth(from) < bitWidth(to);
}

std::optional<ElementType> mixTypes(ElementType x, ElementType y) {
  if (x == y) return x;
  if (isStorage(x) || isStorage(y)) return std::nullopt;
  if (x == Bool || y == Bool) return x == Bool ? y : x;
  if (isFloat(x) || isFloat(y)) return F32;
  if (isSigned(x) != isSigned(y)) return std::nullopt;
  return bitWidth(x) > bitWidth(y) ? x : y;
}

std::optional<ElementType> commonType(Emitter &emitter, const Operand &a, const Operand &b,
                                      Location where) {
  const ElementType x = a.element(), y = b.element();
  if (a.isNumber() != b.isNumber() && x != Bool && y != Bool) {
    const ElementType type = a.isNumber() ? y : x;
    return isInteger(type) && (a.is<double>() || b.is<double>()) ? F32 : type;
  }
  if (const std::optional<ElementType> type = mixTypes(x, y)) return type;
  if (!checkComputable(emitter, a, "an operand") || !checkComputable(emitter, b, "an operand"))
    return std::nullopt;
  const Operand &narrower = bitWidth(x) < bitWidth(y) ? a : b;
  return emitter
      .error(where, "mixed-signedness",
             "signed and unsigned integers do not mix: `{}` is {} and `{}` is {}", brief(a),
             name(x), brief(b), name(y))
      .help("convert one, as in `{}({})`", name(&narrower == &a ? y : x), brief(narrower));
}

ElementType workingType(ElementType type) {
  if (type == Bool) return I32;
  return isFloat(type) ? F32 : type;
}

bool checkWritable(Emitter &emitter, const Operand &operand, ElementType type,
                   std::string_view target) {
  if (!checkNumeric(emitter, operand, "a stored value")) return false;
  const ElementType from = operand.element();
  const bool zeroOrOne = operand.is<Integer>() && fits(operand.integer(), Bool);
  if (type == Bool ? from == Bool || zeroOrOne
                   : isInteger(from) || (isFloat(from) && isFloat(type)))
    return true;
  return refuseConversion(emitter, operand, type, target);
}

ir::Value *convertForWrite(Emitter &emitter, const Operand &operand, ElementType type,
                           std::string_view target) {
  return checkWritable(emitter, operand, type, target) ? cast(emitter, operand, type) : nullptr;
}

ir::Value *convertForVariable(Emitter &emitter, const Operand &operand, ElementType type,
                              std::string_view target) {
  if (operand.isNumber()) return convertForWrite(emitter, operand, type, target);
  if (!checkNumeric(emitter, operand, "an assigned value")) return nullptr;
  if (widens(operand.element(), type)) return cast(emitter, operand, type);
  return refuseConversion(emitter, operand, type, target);
}

std::optional<Shape> commonShape(Emitter &emitter, llvm::ArrayRef<Operand> operands,
                                 Location where) {
  Shape shape;
  for (auto [index, b] : llvm::enumerate(operands)) {
    if (!b.isTile()) continue;
    for (const Operand &a : operands.take_front(index)) {
      if (!a.isTile()) continue;
      if (a.shape().size() != b.shape().size()) {
        const auto [low, high] =
            a.shape().size() < b.shape().size() ? std::pair{&a, &b} : std::pair{&b, &a};
        return emitter
            .error(where, "rank-mismatch",
                   "tiles of different rank do not combine: `{}` is {} and `{}` is {}", brief(a),
                   spellShape(a.shape()), brief(b), spellShape(b.shape()))
            .helpText(suggestNone(low->location, low->shape(), high->shape()));
      }
      for (auto [axis, x, y] : llvm::enumerate(a.shape(), b.shape()))
        if (x != y && x != 1 && y != 1)
          return emitter
              .error(where, "shape-mismatch",
                     "`{}` is {} and `{}` is {}: axis {} has {} against {}, and only an extent of "
                     "1 broadcasts",
                     brief(a), spellShape(a.shape()), brief(b), spellShape(b.shape()), axis, x, y)
              .helpText(suggestTranspose(b.location, b.shape(), a.shape()));
    }
    shape.resize(b.shape().size(), 1);
    for (auto [extent, other] : llvm::zip(shape, b.shape())) extent = std::max(extent, other);
  }
  if (!emitter.checkTileShape(shape, where)) return std::nullopt;
  return shape;
}

ir::Value *broadcastToPlace(Emitter &emitter, ir::Value *value, Location from, const Shape &shape,
                            Location to) {
  if (!value) return nullptr;
  const Shape &have = value->type.shape;
  const auto mismatch = [&](const char *id) {
    return emitter.error(from, id, "`{}` is {}, which does not fit `{}`: that is {}", brief(from),
                         spellShape(have), brief(to),
                         shape.empty() ? "one element" : spellShape(shape));
  };
  if (!have.empty() && have.size() < shape.size())
    return mismatch("rank-mismatch").helpText(suggestNone(from, have, shape));
  if (have.size() > shape.size()) {
    if (product(have) != product(shape)) return mismatch("rank-mismatch");
    std::string indices;
    for (const int64_t extent : have)
      indices += fmt::format("{}{}", indices.empty() ? "" : ", ", extent == 1 ? "0" : ":");
    const bool dropsOnes = static_cast<size_t>(llvm::count(have, 1)) == have.size() - shape.size();
    return dropsOnes ? mismatch("rank-mismatch")
                           .help("drop the axis of extent 1, as in `{}[{}]`, or give the place one "
                                 "with `None`",
                                 asBase(from), indices)
                     : mismatch("rank-mismatch");
  }
  for (auto [extent, wanted] : llvm::zip(have, shape))
    if (extent != wanted && extent != 1)
      return mismatch("shape-mismatch").helpText(suggestTranspose(from, have, shape));
  return emitter.at(from).broadcast(value, shape);
}

} // namespace tkc::check
