// The ops that give one value.
#include "support/Diagnostics.h"
#include "support/Elements.h"
#include "unparse/Writer.h"

#include "llvm/ADT/STLExtras.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace tkc::unparse {
namespace {

using ir::Attr;
using ir::OpKind;
using syntax::TokenKind;

std::optional<TokenKind> operatorOf(OpKind kind) {
  switch (kind) {
  case OpKind::Add: return TokenKind::Plus;
  case OpKind::Sub: return TokenKind::Minus;
  case OpKind::Mul: return TokenKind::Star;
  case OpKind::Div: return TokenKind::Slash;
  case OpKind::FloorDiv: return TokenKind::SlashSlash;
  case OpKind::Mod: return TokenKind::Percent;
  case OpKind::Shl: return TokenKind::LessLess;
  case OpKind::Shr: return TokenKind::GreaterGreater;
  case OpKind::And: return TokenKind::Ampersand;
  case OpKind::Or: return TokenKind::Bar;
  case OpKind::Xor: return TokenKind::Caret;
  case OpKind::Lt: return TokenKind::Less;
  case OpKind::Le: return TokenKind::LessEqual;
  case OpKind::Gt: return TokenKind::Greater;
  case OpKind::Ge: return TokenKind::GreaterEqual;
  case OpKind::Eq: return TokenKind::EqualEqual;
  case OpKind::Ne: return TokenKind::NotEqual;
  default: return std::nullopt;
  }
}

std::string_view reductionName(std::string_view combine) {
  if (combine == "add") return "sum";
  if (combine == "and") return "all";
  if (combine == "or") return "any";
  return combine == "max" ? "amax" : "amin";
}

Expression word(const auto &text) { return {fmt::to_string(text)}; }

Expression converted(const Expression &value, ElementType element) {
  return {fmt::format("{}({})", name(element), value.text), value.shape};
}

/// The name in the header, from a symbol such as `cuh_maths::tk_mix_f32_f32`.
std::string importedName(const ir::Op &call) {
  std::string types;
  for (const ir::Value *operand : call.operands())
    types += fmt::format("_{}", name(operand->type.element));
  const llvm::StringRef adapter = llvm::StringRef(call.text(Attr::Symbol)).split("::tk_").second;
  return adapter.rsplit(types).first.str();
}

} // namespace

Expression literal(Bits bits, ElementType element) {
  // The shortest digits of an f32 may lie above a power of two, and e8m0 rounds up.
  std::string text = formatElement(bits, element);
  if (element == ElementType::E8M0 && text != "nan")
    text = fmt::format("{:#}", toDouble(bits, element));
  const bool negative = text.starts_with('-');
  return {text, {}, negative ? std::optional(syntax::Precedence::Unary) : std::nullopt, true};
}

const ir::Op *Writer::pending(const ir::Value *value, OpKind kind) const {
  return spellings_.contains(value) ? nullptr : value->definedBy(kind);
}

Expression Writer::loose(const ir::Value *value) {
  const auto known = spellings_.find(value);
  return known != spellings_.end() ? known->second.expression : spell(*value->def());
}

Expression Writer::typed(const ir::Value *value) {
  const Expression found = loose(value);
  const ElementType element = value->type.element;
  const bool isDefault =
      llvm::is_contained({ElementType::F32, ElementType::I32, ElementType::Bool}, element);
  return found.isLiteral && !isDefault ? converted(found, element) : found;
}

Expression Writer::exact(const ir::Value *value) {
  const ir::Type &type = value->type;
  const Expression found = loose(value);
  if (type.isScalar()) return typed(value);
  if (!found.shape.empty()) return stretch(found, type.shape);
  const Expression tile =
      word(fmt::format("{}[{}]", name(type.element), fmt::join(type.shape, ", ")));
  if (type.element == ElementType::Bool && !found.isLiteral) return stretch(found, type.shape);
  return ir::constantBits(value) == 0 ? call("zeros", tile, type.shape)
                                      : call("full", {tile, found}, type.shape);
}

Expression Writer::stretch(const Expression &tile, const Shape &shape) {
  return tile.shape == shape ? tile : call("broadcast_to", {tile, word(tuple(shape))}, shape);
}

Expression Writer::call(std::string_view function, llvm::ArrayRef<Expression> arguments,
                        Shape shape) {
  std::string text(function);
  // A parameter may hide the function, but not from `x.f(y)`.
  if (names_.contains(function)) {
    const Expression &first = arguments.consume_front();
    text = fmt::format("{}.{}", first.isLiteral ? "(" + first.text + ")" : first.base(), function);
  }
  const auto texts = llvm::map_range(arguments, [](const Expression &each) { return each.text; });
  return {fmt::format("{}({})", text, llvm::join(texts, ", ")), std::move(shape)};
}

Expression Writer::spell(const ir::Op &op) {
  const Shape &shape = op.result()->type.shape;
  const Expression axis = word(op.integer(Attr::Axis));
  const auto operand = [&](size_t index) { return exact(op.operand(index)); };
  switch (op.kind) {
  case OpKind::Const: return literal(op.integer(Attr::Bits), op.result()->type.element);
  case OpKind::SmCount: return word("sm_count");
  case OpKind::Splat:
  case OpKind::Broadcast: return loose(op.operand(0));
  case OpKind::Iota: return spellIndices({}, op);
  case OpKind::Extract: return spellExtract(op);
  case OpKind::Reshape: return reshape(operand(0), shape);
  case OpKind::Permute: return spellPermute(op);
  case OpKind::Slice: return {operand(0).base() + slicesOf(op, shape), shape};
  case OpKind::Concat: {
    std::vector<std::string> parts;
    for (const ir::Value *part : op.operands()) parts.push_back(exact(part).text);
    return call("concat", {word(tuple(parts)), axis}, shape);
  }
  case OpKind::Place:
    return call(op.integer(Attr::Shared) ? "shared" : "registers", operand(0), shape);
  case OpKind::Repack:
    return call("bitcast", {operand(0), word(name(op.result()->type.element))}, shape);
  case OpKind::Gather: return call("gather", {operand(0), axis, operand(1)}, shape);
  case OpKind::Reduce: return spellReduction(op);
  case OpKind::Argmax: return call("argmax", {operand(0), axis}, shape);
  case OpKind::Sort:
  case OpKind::Argsort:
  case OpKind::Scan: {
    llvm::SmallVector<Expression, 3> arguments = {operand(0), axis};
    const bool sums = op.is(OpKind::Scan);
    if (op.has(Attr::Reverse))
      arguments.push_back(word(sums ? "reverse = True" : "descending = True"));
    return call(sums ? "cumsum" : ir::info(op.kind).spelling, arguments, shape);
  }
  case OpKind::Matmul: {
    if (op.has(Attr::Bits)) return call("fast_matmul", {operand(0), operand(1)}, shape);
    Expression product = infix(operand(0), TokenKind::At, operand(1));
    product.shape = shape;
    return product;
  }
  case OpKind::Scaled: return call("scaled", {operand(0), operand(1)}, shape);
  case OpKind::Load: return spellLoad(op);
  case OpKind::If: return spellChoice(op);
  default: return spellElementwise(op);
  }
}

Expression Writer::spellElementwise(const ir::Op &op) {
  if (!op.has(ir::kElementwise))
    internalError(fmt::format("`{}` has no spelling in .tk", ir::info(op.kind).spelling));
  if (op.is(OpKind::Add)) {
    const ir::Op *splat = pending(op.operand(0), OpKind::Splat);
    if (const ir::Op *iota = pending(op.operand(1), OpKind::Iota); splat && iota)
      return spellIndices(
          span(splat->operand(0), op.result()->type.shape[iota->integer(Attr::Axis)]), *iota);
    if (const Spelling start = spellings_.lookup(op.operand(0));
        start.spanSize > 0 && ir::constantInt(op.operand(1)) == start.spanSize)
      return word(start.span + ".end");
  }

  llvm::SmallVector<Expression, 3> operands;
  Shape shape;
  for (const ir::Value *operand : op.operands()) {
    const Shape &own = operands.emplace_back(loose(operand)).shape;
    shape.resize(std::max(shape.size(), own.size()), 1);
    for (auto [extent, other] : llvm::zip(shape, own)) extent = std::max(extent, other);
  }
  // Literals alone would be folded, in another type. An imported function may have overloads.
  const size_t first = op.is(OpKind::Select) ? 1 : 0;
  const bool onlyLiterals = llvm::all_of(llvm::drop_begin(operands, first),
                                         [](const Expression &each) { return each.isLiteral; });
  for (auto [index, operand] : llvm::enumerate(operands))
    if (operand.isLiteral && (op.is(OpKind::Call) || (onlyLiterals && index == first)))
      operand = op.is(OpKind::Select) && !operands[0].isLiteral
                    ? typed(op.operand(index))
                    : converted(operand, op.operand(index)->type.element);
  Expression result = spellOperation(op, operands);
  result.shape = shape;
  return result;
}

Expression Writer::spellOperation(const ir::Op &op, llvm::MutableArrayRef<Expression> operands) {
  const ElementType element = op.result()->type.element;
  if ((op.is(OpKind::Shl) || op.is(OpKind::Shr)) && op.operand(1)->type.element != element) {
    if (operands[0].isLiteral) operands[0] = converted(operands[0], element);
    if (!operands[1].isLiteral) operands[1] = converted(operands[1], element);
  }
  if (const std::optional<TokenKind> token = operatorOf(op.kind))
    return infix(operands[0], *token, operands[1]);
  switch (op.kind) {
  case OpKind::Neg: return prefix("-", operands[0]);
  case OpKind::Not: return prefix("~", operands[0]);
  case OpKind::Cast: return converted(operands[0], element);
  case OpKind::Bitcast: return call("bitcast", {operands[0], word(name(element))}, {});
  case OpKind::Select: return call("where", operands, {});
  case OpKind::CeilDiv: return call("cdiv", operands, {});
  case OpKind::Call: return call(importedName(op), operands, {});
  case OpKind::Min:
  case OpKind::Max: {
    // With an integer literal, `max` would take it for an axis.
    const bool ambiguous = isInteger(element) && op.result()->type.isTile() &&
                           (operands[0].isLiteral || operands[1].isLiteral);
    return call(fmt::format("{}{}", ir::info(op.kind).spelling, ambiguous ? "imum" : ""), operands,
                {});
  }
  case OpKind::Pow:
    if (operands[1].isLiteral) return infix(operands[0], TokenKind::StarStar, operands[1]);
    return call("exp2", infix(operands[1], TokenKind::Star, call("log2", operands[0], {})), {});
  case OpKind::TripCount: {
    const bool fromZero = ir::constantInt(op.operand(0)) == 0;
    Expression count =
        fromZero ? typed(op.operand(1)) : infix(operands[1], TokenKind::Minus, operands[0]);
    if (ir::constantInt(op.operand(2)) != 1) count = call("cdiv", {count, operands[2]}, {});
    return fromZero && op.operand(1)->definedBy(OpKind::Extent) ? count
                                                                : call("max", {count, word(0)}, {});
  }
  default: return call(ir::info(op.kind).spelling, operands, {});
  }
}

Expression Writer::spellChoice(const ir::Op &op) {
  const ir::Value *ifTrue = op.body(0).back()->operand(0), *ifFalse = op.body(1).back()->operand(0);
  const Expression condition = loose(op.operand(0));
  if (op.result()->type.element == ElementType::Bool) {
    if (ir::constantInt(ifFalse) == 0) return infix(condition, TokenKind::And, loose(ifTrue));
    if (ir::constantInt(ifTrue) == 1) return infix(condition, TokenKind::Or, loose(ifFalse));
  }
  return {
      fmt::format("({} if {} else {})", typed(ifTrue).text, condition.text, typed(ifFalse).text)};
}

Expression Writer::spellReduction(const ir::Op &op) {
  const std::string_view combine = op.text(Attr::Combine);
  const int64_t axis = op.integer(Attr::Axis);
  const Shape &shape = op.result()->type.shape;
  const Expression tile = exact(op.operand(0));
  if (shape.size() == 2 && (combine == "add" || combine == "max"))
    return call(fmt::format("{}{}", axis ? "row" : "col", combine == "add" ? "sum" : "max"), tile,
                shape);
  return call(reductionName(combine), {tile, word(axis)}, shape);
}

/// Reductions along every axis are one reduction with none.
Expression Writer::spellExtract(const ir::Op &op) {
  const ir::Op *last = pending(op.operand(0), OpKind::Reduce);
  if (!last) return reshape(exact(op.operand(0)), {});
  const std::string_view combine = last->text(Attr::Combine);
  for (const ir::Op *earlier = last; earlier && earlier->text(Attr::Combine) == combine;
       earlier = pending(earlier->operand(0), OpKind::Reduce))
    last = earlier;
  return call(reductionName(combine), exact(last->operand(0)), {});
}

Expression Writer::spellPermute(const ir::Op &op) {
  Expression tile = loose(op.operand(0));
  if (tile.shape.empty()) return tile;
  const llvm::ArrayRef<int64_t> axes = op.integers(Attr::Axes);
  Shape shape;
  for (const int64_t axis : axes) shape.push_back(tile.shape[axis]);
  if (axes.size() >= 2 && axes.back() == std::ssize(axes) - 2 && llvm::is_sorted(axes.drop_back()))
    return {tile.base() + ".T", shape};
  return call("permute", {tile, word(tuple(axes))}, shape);
}

/// The indices of a span, or with none those from 0, along the axis of `iota`.
Expression Writer::spellIndices(const Expression &span, const ir::Op &iota) {
  const int64_t axis = iota.integer(Attr::Axis), size = iota.result()->type.shape[axis];
  Shape shape(iota.result()->type.rank(), 1);
  shape[axis] = size;
  if (span.text.empty()) return reshape(call("arange", word(size), {size}), shape);
  if (shape.size() == 2) return {span.base() + (axis ? ".cols" : ".rows"), shape};
  return reshape({span.base() + ".index", {size}}, shape);
}

/// By indexing, if only dims of extent 1 come and go.
Expression Writer::reshape(const Expression &tile, const Shape &shape) {
  if (tile.shape == shape) return tile;
  std::vector<std::string_view> indices;
  llvm::ArrayRef<int64_t> from = tile.shape, to = shape;
  while (!from.empty() || !to.empty()) {
    const int64_t have = from.empty() ? 0 : from.front(), want = to.empty() ? 0 : to.front();
    if (have != want && have != 1 && want != 1)
      return {fmt::format("{}.reshape({})", tile.base(), tuple(shape)), shape};
    indices.emplace_back(have == want ? ":" : have == 1 ? "0" : "None");
    from = from.drop_front(indices.back() != "None");
    to = to.drop_front(indices.back() != "0");
  }
  return {fmt::format("{}[{}]", tile.base(), fmt::join(indices, ", ")), shape};
}

/// The indices in brackets that take `part` from the first operand of a slice or an insert.
std::string Writer::slicesOf(const ir::Op &op, const Shape &part) {
  std::vector<std::string> slices;
  for (const auto [whole, size, start, step] : llvm::zip(
           op.operand(0)->type.shape, part, op.integers(Attr::Starts), op.integers(Attr::Steps)))
    slices.push_back(size == whole ? ":"
                                   : fmt::format("{}:{}{}", start, start + ((size - 1) * step) + 1,
                                                 step > 1 ? fmt::format(":{}", step) : ""));
  while (slices.size() > 1 && slices.back() == ":") slices.pop_back();
  return fmt::format("[{}]", fmt::join(slices, ", "));
}

} // namespace tkc::unparse
