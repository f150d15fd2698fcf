#include "check/Builtins.h"

#include "check/Conversions.h"
#include "check/Operators.h"
#include "check/Spans.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"

#include <cmath>

namespace tkc::check {
namespace {

using enum ir::OpKind;
using enum ElementType;

Object checkUnary(BuiltinCall &call) { return unary(call.emitter, call.operation(), call[0]); }

Object checkBinary(BuiltinCall &call) {
  return binary(call.emitter, call.operation(), call[0], call[1]);
}

bool isIntegerLiteral(const Operand &operand) {
  if (!operand.is<Integer>()) return false;
  const std::string text = sourceText(operand.location);
  const llvm::StringRef digits = llvm::StringRef(text).ltrim("(+- ").rtrim(") ");
  return !digits.empty() && llvm::isDigit(digits.front()) &&
         llvm::all_of(digits, [](char c) { return llvm::isAlnum(c) || c == '_'; });
}

Object checkMinMax(BuiltinCall &call) {
  const Operand &tile = call[0].isTile() ? call[0] : call[1],
                &other = call[0].isTile() ? call[1] : call[0];
  if (!tile.isTile() || !isIntegerLiteral(other)) return checkBinary(call);
  return call.emitter
      .error(call.location, "ambiguous-min-max",
             "`{}` of a tile and the literal {} is ambiguous: PyTorch would read it as an axis",
             call.builtin.name, spell(other))
      .help("write `{0}imum({1}, {2})` to compare each element, or `a{0}({1}, {2})` to reduce "
            "along an axis",
            call.builtin.name, brief(tile), brief(other));
}

Object checkFastMatmul(BuiltinCall &call) {
  constexpr int64_t kSumBits = 14;
  const Object product = checkBinary(call);
  if (product.valid()) product.value()->def()->set(ir::Attr::Bits, kSumBits);
  return product;
}

Object checkWhere(BuiltinCall &call) {
  return select(call.emitter, call[0], call[1], call[2], call.location);
}

Object checkIsNan(BuiltinCall &call) {
  if (!checkComputable(call.emitter, call[0], call.role())) return {};
  if (call[0].isNumber()) return static_cast<bool>(std::isnan(call[0].real()));
  ir::Value *x = cast(call.emitter, call[0], workingType(call[0].element()));
  return call.builder().elementwise(Ne, {x, x});
}

Object checkTo(BuiltinCall &call) {
  const std::optional<ElementType> type = elementType(call.emitter, call[1], "the target of `to`");
  return type ? castTo(call.emitter, call[0], *type, call.location) : Object();
}

/// An integer constant gives its bits at any width that holds them.
ElementType bitcastSource(const Object &x, ElementType target) {
  if (!x.is<Integer>()) return x.element();
  for (const ElementType type : {I4, U4, I8, U8, I16, U16, I32, U32, I64, U64})
    if (bitWidth(type) == bitWidth(target) && isSigned(type) == (x.integer() < 0)) return type;
  return I32;
}

/// The last axis of a tile takes up the change of width.
Object repack(BuiltinCall &call, ElementType to) {
  const Operand &x = call[0];
  Shape shape(x.shape());
  const int64_t bits = shape.back() * bitWidth(x.element());
  if (bits % bitWidth(to) != 0)
    return call.emitter
        .error(call.location, "bad-bitcast",
               "the last axis of `{}` has {} bits, which do not make whole elements of {}, with {}",
               brief(x), bits, name(to), bitWidth(to))
        .help("to convert the values, write `{}({})`", name(to), brief(x));
  shape.back() = bits / bitWidth(to);
  if (!call.emitter.checkTileShape(shape, call.location)) return {};
  ir::Builder &builder = call.builder();
  ir::Value *words = builder.value(Repack, x.value(), ir::Type::tile(to == TF32 ? U32 : to, shape));
  return to == TF32 ? builder.value(Bitcast, words, words->type.withElement(to)) : words;
}

Object checkBitcast(BuiltinCall &call) {
  const std::optional<ElementType> to =
      elementType(call.emitter, call[1], "the target of `bitcast`");
  if (!checkNumeric(call.emitter, call[0], call.role()) || !to) return {};
  const ElementType from = bitcastSource(call[0], *to);
  if (from != *to && (from == Bool || *to == Bool))
    return call.emitter.error(call.location, "bad-bitcast", "a bool has no bits to reinterpret")
        .help("convert it instead: `{}({})`", name(*to), brief(call[0]));
  if (bitWidth(from) != bitWidth(*to) && call[0].isTile()) return repack(call, *to);
  if (bitWidth(from) != bitWidth(*to))
    return call.emitter
        .error(call.location, "bad-bitcast",
               "`bitcast` keeps the width of a scalar, but `{}` is {}, of {} bits, and {} has {}",
               brief(call[0]), name(from), bitWidth(from), name(*to), bitWidth(*to))
        .help("to convert the value, write `{}({})`", name(*to), brief(call[0]));
  ir::Value *value = cast(call.emitter, call[0], from);
  if (!value || from == *to) return value;
  return call.builder().value(Bitcast, value, value->type.withElement(*to));
}

Object checkSpan(BuiltinCall &call) { return makeSpan(call.emitter, call[0], call[1], call[2]); }

Object checkHome(BuiltinCall &call) {
  if (call[0].isScalar() || call[0].isNumber()) return call[0];
  if (!checkTile(call.emitter, call[0], call.role())) return {};
  ir::Op *op = call.builder().create(ir::OpKind::Place, call[0].value(), call[0].value()->type);
  return op->set(ir::Attr::Shared, call.builtin.name == "shared" ? 1 : 0).result();
}

Object checkLoad(BuiltinCall &call) {
  const bool filled = applyFill(call.emitter, *call.place, call[1]);
  if (!applyMask(call.emitter, *call.place, call[2]) || !filled) return {};
  return load(call.emitter, *call.place);
}

Object checkStore(BuiltinCall &call) {
  if (!checkMayWrite(call.emitter, *call.place) || !applyMask(call.emitter, *call.place, call[2]))
    return {};
  return write(call.emitter, Store, *call.place, call[1]) ? Object(None{}) : Object();
}

Object checkAtomic(BuiltinCall &call) {
  const ElementType type = call.place->element();
  if (!llvm::is_contained({F32, F16, BF16, I32, U32, I64, U64}, type))
    return call.emitter.error(
        call.place->location, "atomic-type",
        "atomics work on f32, f16, bf16 and 32- or 64-bit integers, but `{}` holds {}",
        brief(call.place->tensor), name(type));
  if (!checkMayWrite(call.emitter, *call.place)) return {};
  ir::Op *op = write(call.emitter, Atomic, *call.place, call[1]);
  if (!op) return {};
  op->set(ir::Attr::Combine, std::string(ir::info(call.builtin.kind).spelling));
  return op->addResult(ir::Type::tile(type, call.place->shape));
}

/// The text and the operands of a `print` op.
struct Message {
  std::string text;
  ir::Values operands;

  void addText(std::string_view literal) {
    for (const char c : literal) text.append(c == '{' || c == '}' ? 2 : 1, c);
  }

  void add(const Object &object) {
    if (const auto *literal = object.as<std::string_view>()) {
      addText(*literal);
    } else if (object.value()) {
      text += "{}";
      operands.push_back(object.value());
    } else if (const auto *span = object.as<Span>()) {
      text += span->step == 1 ? fmt::format("span({{}}, {})", span->size)
                              : fmt::format("span({{}}, {}, {})", span->size, span->step);
      operands.push_back(span->start);
    } else if (const Tuple *tuple = object.tuple()) {
      text += "(";
      for (auto [index, element] : llvm::enumerate(tuple->elements)) {
        if (index > 0) text += ", ";
        add(element);
      }
      text += tuple->elements.size() == 1 ? ",)" : ")";
    } else {
      addText(object.tensor() ? "tensor " + spellType(*object.tensor()) : spell(object));
    }
  }
};

Object checkPrint(BuiltinCall &call) {
  Message message;
  for (auto [index, argument] : llvm::enumerate(call.arguments)) {
    if (index > 0) message.text += ' ';
    message.add(argument);
    if (!call.emitter.spend(message.text.size() / (index + 1), call.location)) return {};
  }
  call.builder().create(Print, message.operands)->set(ir::Attr::Text, message.text);
  call.emitter.countOperation(call.location);
  return None{};
}

Object checkAssumeConstant(BuiltinCall &call) {
  if (call.builder().block().parent())
    return call.emitter.error(call.location, "misplaced-statement",
                              "`assume_constant` holds for a whole call, so it belongs in a "
                              "kernel's body, outside any `grid` or run-time `if`");
  for (const Operand &argument : call.arguments) {
    if (argument.is<None>()) continue;
    const Tensor *tensor = argument.tensor();
    if (!tensor || tensor->writable || tensor->axes.size() != tensor->cuts.size() ||
        llvm::any_of(tensor->cuts, [](const Tensor::Cut &cut) { return cut.offset; }))
      return call.emitter.error(
          argument.location, "argument-type",
          "`assume_constant` takes whole tensor parameters that are not `inout`, which `{}` is not",
          brief(argument));
    tensor->root->def()->set(ir::Attr::Constant, 1);
  }
  return None{};
}

Object checkRange(BuiltinCall &call) {
  return call.emitter
      .error(call.location, "misplaced-range",
             "`{}` stands only after the `in` of a `for` or a `grid`", call.builtin.name)
      .helpText(call.builtin.name == "range" ? "for a tile of indices, write `arange(SIZE)`" : "");
}

constexpr unsigned kWrites = Builtin::kTakesPlace | Builtin::kIsStatement;

constexpr Builtin kBuiltins[] = {
    {"zeros", "type", checkFull},
    {"full", "type, value", checkFull},
    {"arange", "SIZE", checkArange},
    {"span", "start, SIZE, step = 1", checkSpan},
    {"to", "x, type", checkTo},
    {"bitcast", "x, type", checkBitcast},

    {"exp", "x", checkUnary, Exp},
    {"exp2", "x", checkUnary, Exp2},
    {"expm1", "x", checkUnary, Expm1},
    {"log", "x", checkUnary, Log},
    {"log2", "x", checkUnary, Log2},
    {"log1p", "x", checkUnary, Log1p},
    {"sqrt", "x", checkUnary, Sqrt},
    {"rsqrt", "x", checkUnary, Rsqrt},
    {"tanh", "x", checkUnary, Tanh},
    {"fast_tanh", "x", checkUnary, FastTanh},
    {"erf", "x", checkUnary, Erf},
    {"sin", "x", checkUnary, Sin},
    {"cos", "x", checkUnary, Cos},
    {"abs", "x", checkUnary, Abs},
    {"floor", "x", checkUnary, Floor},
    {"ceil", "x", checkUnary, Ceil},
    {"round", "x", checkUnary, Round},
    {"isnan", "x", checkIsNan},
    {"max", "a, b", checkMinMax, Max},
    {"min", "a, b", checkMinMax, Min},
    {"cdiv", "a, b", checkBinary, CeilDiv},
    {"where", "c, a, b", checkWhere},

    {"sum", "x, axis = None", checkReduce, Add},
    {"amax", "x, axis = None", checkReduce, Max},
    {"amin", "x, axis = None", checkReduce, Min},
    {"any", "x, axis = None", checkReduce, Or},
    {"all", "x, axis = None", checkReduce, And},
    {"argmax", "x, axis = None", checkArgmax},
    {"cumsum", "x, axis, reverse = False", checkCumsum},
    {"scan", "f, x, axis, reverse = False", checkScan},

    {"sort", "x, axis = -1, descending = False", checkSort, Sort},
    {"argsort", "x, axis = -1, descending = False", checkSort, Argsort},
    {"topk", "x, K, axis = -1, largest = True", checkTopk},
    {"gather", "x, axis, index", checkGather},

    {"permute", "x, axes", checkPermute},
    {"reshape", "x, shape", checkReshape},
    {"concat", "tiles, axis", checkConcat},
    {"broadcast_to", "x, shape", checkBroadcastTo},
    {"fast_matmul", "a, b", checkFastMatmul, Matmul},
    {"scaled", "x, s", checkScaled},
    {"registers", "x", checkHome},
    {"shared", "x", checkHome},
    {"with_grad", "f, df, ...", checkWithGrad, {}, Builtin::kVariadic},

    {"load", "place, fill = 0, mask = True", checkLoad, {}, Builtin::kTakesPlace},
    {"store", "place, value, mask = True", checkStore, {}, kWrites},
    {"atomic_add", "place, value", checkAtomic, Add, kWrites},
    {"atomic_max", "place, value", checkAtomic, Max, kWrites},
    {"atomic_min", "place, value", checkAtomic, Min, kWrites},
    {"assume_constant", "...", checkAssumeConstant, {}, Builtin::kIsStatement | Builtin::kVariadic},
    {"print", "...", checkPrint, {}, Builtin::kIsStatement | Builtin::kVariadic},

    {"range", "...", checkRange, {}, Builtin::kVariadic},
    {"tiles", "...", checkRange, {}, Builtin::kVariadic},
    {"reversed", "...", checkRange, {}, Builtin::kVariadic},
};

} // namespace

std::string BuiltinCall::role(std::string_view what) const {
  return fmt::format("{} of `{}`", what, builtin.name);
}

std::optional<int> BuiltinCall::axis(const Operand &index, const Operand &tile) const {
  const std::optional<int64_t> value = constantInteger(emitter, index, role("the axis"));
  if (!value) return std::nullopt;
  const auto rank = static_cast<int64_t>(tile.shape().size());
  if (*value < -rank || *value >= rank)
    return emitter.error(index.location, "bad-axis",
                         "there is no axis {}: `{}` is {}, so an axis is {} to {}", *value,
                         brief(tile), spellShape(tile.shape()), -rank, rank - 1);
  return static_cast<int>(*value < 0 ? *value + rank : *value);
}

std::optional<bool> BuiltinCall::flag(const Operand &given, std::string_view name,
                                      bool otherwise) const {
  if (given.is<None>()) return otherwise;
  if (!checkCondition(emitter, given, name) || !checkConstant(emitter, given, name))
    return std::nullopt;
  return *given.as<bool>();
}

llvm::ArrayRef<Builtin> builtins() { return kBuiltins; }

const Builtin *findBuiltin(std::string_view name) {
  static const llvm::StringMap<const Builtin *> kByName = [] {
    llvm::StringMap<const Builtin *> map;
    for (const Builtin &builtin : kBuiltins) map[builtin.name] = &builtin;
    return map;
  }();
  return kByName.lookup(name);
}

Object castTo(Emitter &emitter, const Operand &x, ElementType type, Location where) {
  if (!checkNumeric(emitter, x, "the argument of a cast")) return {};
  return x.value() ? emitter.at(where).cast(x.value(), type) : cast(emitter, x, type);
}

} // namespace tkc::check
