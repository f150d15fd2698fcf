// Spans, views, and the ops that touch tensors.
#include "ir/Lowered.h"
#include "unparse/Raise.h"
#include "unparse/Writer.h"

#include "llvm/ADT/STLExtras.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace tkc::unparse {

using ir::Attr;
using ir::OpKind;
using syntax::TokenKind;

/// A span that has a name, perhaps shifted or scaled.
std::optional<Expression> Writer::namedSpan(const ir::Value *start, int64_t size) {
  if (const auto known = spellings_.find(start); known != spellings_.end())
    return known->second.spanSize == size ? std::optional(Expression{known->second.span})
                                          : std::nullopt;
  const ir::Op &op = *start->def();
  if (!op.has(ir::kElementwise) || op.operands().size() != 2) return std::nullopt;
  const auto from = [&](size_t side, int64_t before, TokenKind token) {
    const std::optional<Expression> inner = namedSpan(op.operand(side), before);
    return inner ? std::optional(infix(*inner, token, loose(op.operand(1 - side)))) : inner;
  };
  const int64_t factor = ir::constantInt(op.operand(1)).value_or(0);
  if (op.is(OpKind::Sub)) return from(0, size, TokenKind::Minus);
  if (op.is(OpKind::Add)) {
    const std::optional<Expression> left = from(0, size, TokenKind::Plus);
    return left ? left : from(1, size, TokenKind::Plus);
  }
  if (factor < 1 || factor > INT32_MAX / size) return std::nullopt;
  if (op.is(OpKind::FloorDiv)) return from(0, size * factor, TokenKind::SlashSlash);
  return op.is(OpKind::Mul) && size % factor == 0 ? from(0, size / factor, TokenKind::Star)
                                                  : std::nullopt;
}

Expression Writer::span(const ir::Value *start, int64_t size) {
  if (const std::optional<Expression> named = namedSpan(start, size)) return *named;
  return call("span", {loose(start), {std::to_string(size)}}, {});
}

/// The language refuses a negative constant as an index, but not a negative scalar.
std::string Writer::index(const ir::Value *value) {
  const Expression found = loose(value);
  return found.isLiteral && ir::constantInt(value) < 0
             ? fmt::format("{}({})", name(value->type.element), found.text)
             : found.text;
}

/// Declares a view, if the access has windows that none in scope has.
std::string Writer::tensorOf(const ir::Access &access) {
  std::string tensor = loose(access.tensor).text;
  if (llvm::none_of(access.axes, [](const ir::AxisIndex &axis) { return axis.windowed(); }))
    return tensor;
  ir::Values windows = {access.tensor};
  for (const ir::AxisIndex &axis : access.axes) windows.append({axis.offset, axis.end});
  for (const Scope &outer : scopes_)
    for (const auto &[known, view] : outer.views)
      if (known == windows) return view;

  std::vector<std::string> slices;
  for (const ir::AxisIndex &axis : access.axes)
    slices.push_back(axis.windowed() ? index(axis.offset) + ":" + index(axis.end) : ":");
  while (slices.back() == ":") slices.pop_back();
  const std::string view = declare(tensor + "_part");
  line(fmt::format("view {} = {}[{}]", view, tensor, fmt::join(slices, ", ")), view);
  scope().views.emplace_back(windows, view);
  return view;
}

/// Without the dims that spans walk. Between them, they have every extent of the other dims.
std::vector<std::string> Writer::indexTiles(const ir::Access &access, const Shape &shape) {
  const auto [begin, end] = gatheredDims(access, static_cast<int>(shape.size()));
  const auto gathered = [&](const Shape &all) {
    return Shape(all.begin() + begin, all.begin() + end);
  };
  std::vector<Expression> tiles;
  Shape joint(end - begin, 1);
  for (const ir::AxisIndex &axis : access.axes) {
    if (!axis.gathers()) continue;
    const ir::Value *own = unstretched(axis.index);
    Expression tile = typed(own);
    if (tile.shape.empty()) tile = stretch(tile, Shape(shape.size(), 1));
    const Shape wanted = gathered(tile.shape);
    if (const ir::Op *reshaped = pending(own, OpKind::Reshape)) tile = exact(reshaped->operand(0));
    tiles.push_back(reshape(tile, wanted));
    for (auto [extent, other] : llvm::zip(joint, wanted)) extent = std::max(extent, other);
  }
  if (joint != gathered(shape)) tiles.front() = stretch(tiles.front(), gathered(shape));
  std::vector<std::string> texts;
  for (const Expression &tile : tiles) texts.push_back(tile.text);
  return texts;
}

Expression Writer::place(const ir::Op &op) {
  const ir::Access access = ir::Access::of(op);
  const Shape &shape = ir::accessShape(op);
  const int rank = static_cast<int>(shape.size());
  const std::vector<std::string> tiles =
      access.gathers() ? indexTiles(access, shape) : std::vector<std::string>();
  std::vector<std::string> indices;
  int dim = 0;
  size_t tile = 0;
  for (const auto [number, axis] : llvm::enumerate(access.axes)) {
    if (axis.gathers()) {
      indices.push_back(tiles[tile++]);
      dim = gatheredDims(access, rank).second;
      continue;
    }
    if (axis.dim < 0) {
      indices.push_back(index(axis.index));
      continue;
    }
    indices.insert(indices.end(), axis.dim - dim, "None");
    dim = axis.dim + 1;
    const int64_t size = shape[axis.dim], start = ir::constantInt(axis.index).value_or(-1);
    if (const int64_t step = op.has(Attr::Steps) ? op.integers(Attr::Steps)[number] : 1; step > 1)
      indices.push_back(fmt::format("span({}, {}, step = {})", loose(axis.index).text, size, step));
    else if (start == 0 && !axis.windowed() && access.tensor->type.shape[number] == size)
      indices.emplace_back(":");
    else
      indices.push_back(start < 0 ? span(axis.index, size).text
                                  : fmt::format("{}:{}", start, start + size));
  }
  indices.insert(indices.end(), rank - dim, "None");
  while (indices.size() > 1 && indices.back() == ":") indices.pop_back();
  return {fmt::format("{}[{}]", tensorOf(access), fmt::join(indices, ", ")), shape};
}

Expression Writer::spellLoad(const ir::Op &op) {
  const ir::Access access = ir::Access::of(op);
  llvm::SmallVector<Expression, 3> arguments = {place(op)};
  if (access.data) arguments.push_back({"fill = " + loose(access.data).text});
  if (access.mask) arguments.push_back({"mask = " + loose(access.mask).text});
  return arguments.size() == 1 ? arguments[0] : call("load", arguments, arguments[0].shape);
}

/// A write converts one float to another by itself.
Expression Writer::stored(const ir::Value *value) {
  const ir::Op *cast = pending(value, OpKind::Cast);
  return cast && isFloat(value->type.element) && isFloat(cast->operand(0)->type.element)
             ? typed(cast->operand(0))
             : loose(value);
}

void Writer::writeAccess(const ir::Op &op) {
  const ir::Access access = ir::Access::of(op);
  const Expression target = place(op), value = stored(access.data);
  std::string text;
  if (op.is(OpKind::Atomic))
    text = call(fmt::format("atomic_{}", op.text(Attr::Combine)), {target, value}, {}).text;
  else if (access.mask)
    text = call("store", {target, value, {"mask = " + loose(access.mask).text}}, {}).text;
  else
    text = op.has(Attr::Update) ? assignment(target.text, value) : target.text + " = " + value.text;
  if (!op.results().empty() && !op.result()->unused()) {
    const std::string old = declare(op.result());
    spellAs(op.result(), old, target.shape);
    text = fmt::format("let {} = {}", old, text);
  }
  line(text + hintsOf(op));
}

} // namespace tkc::unparse
