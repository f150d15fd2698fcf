#include "check/Advice.h"
#include "check/Checker.h"
#include "check/Choice.h"
#include "check/Conversions.h"
#include "check/Operators.h"
#include "check/Spans.h"
#include "check/Views.h"
#include "syntax/Suggest.h"

#include "llvm/ADT/STLExtras.h"

#include <numeric>

namespace tkc::check {
namespace {

using namespace syntax;

ir::OpKind opKindOf(TokenKind token) {
  using enum ir::OpKind;
  switch (token) {
  case TokenKind::Plus: return Add;
  case TokenKind::Minus: return Sub;
  case TokenKind::Star: return Mul;
  case TokenKind::Slash: return Div;
  case TokenKind::SlashSlash: return FloorDiv;
  case TokenKind::Percent: return Mod;
  case TokenKind::StarStar: return Pow;
  case TokenKind::At: return Matmul;
  case TokenKind::LessLess: return Shl;
  case TokenKind::GreaterGreater: return Shr;
  case TokenKind::Ampersand: return And;
  case TokenKind::Bar: return Or;
  case TokenKind::Caret: return Xor;
  case TokenKind::Less: return Lt;
  case TokenKind::LessEqual: return Le;
  case TokenKind::Greater: return Gt;
  case TokenKind::GreaterEqual: return Ge;
  case TokenKind::EqualEqual: return Eq;
  default: return Ne;
  }
}

Object shapeOf(const Object &object) {
  std::vector<Object> extents;
  for (const int64_t extent : object.shape()) extents.emplace_back(Integer(extent));
  if (object.tensor())
    for (const Tensor::Axis &axis : object.tensor()->axes) extents.push_back(axis.extent);
  return Object::tupleOf(std::move(extents));
}

Object transposeTile(Emitter &emitter, const Operand &tile, Location where) {
  Ints axes(tile.shape().size());
  if (axes.size() < 2)
    return emitter.error(where, "bad-rank", "`.T` swaps the last two axes, but {}", whatIs(tile))
        .help("make it a column with `{0}[:, None]`, or a row with `{0}[None, :]`",
              asBase(tile.location));
  std::iota(axes.begin(), axes.end(), 0);
  std::swap(axes.back(), axes[axes.size() - 2]);
  return emitter.at(where).permute(tile.value(), axes);
}

std::vector<std::string_view> membersOf(const Object &object) {
  if (object.is<Span>()) return {"start", "end", "size", "step", "index", "rows", "cols"};
  if (object.isTile() || object.tensor()) return {"dtype", "shape", "T"};
  if (object.isScalar() || object.isNumber()) return {"dtype"};
  return {};
}

} // namespace

Operand Checker::evaluate(const Expr &expr) {
  const Descent descent(*this, expr.range);
  Operand value(descent ? evaluateByKind(expr) : Object(), locate(expr.range));
  if (request_.observer) request_.observer(value);
  return value;
}

Object Checker::evaluateByKind(const Expr &expr) {
  switch (expr.kind) {
  case ExprKind::Name: return lookUp(expr.to<NameExpr>().name);
  case ExprKind::Integer: return Integer(expr.to<IntegerExpr>().value);
  case ExprKind::Float: return expr.to<FloatExpr>().value;
  case ExprKind::String: return expr.to<StringExpr>().value;
  case ExprKind::Keyword: {
    const TokenKind keyword = expr.to<KeywordExpr>().keyword;
    return keyword == TokenKind::None ? Object(None{}) : Object(keyword == TokenKind::True);
  }
  case ExprKind::Tuple: return evaluateTuple(expr.to<TupleExpr>());
  case ExprKind::Unary: return evaluateUnary(expr.to<UnaryExpr>());
  case ExprKind::Binary: return evaluateChain(expr.to<BinaryExpr>());
  case ExprKind::IsNone: {
    const Operand operand = evaluate(*expr.to<IsNoneExpr>().operand);
    return operand.valid() ? Object(operand.is<None>() != expr.to<IsNoneExpr>().negated) : Object();
  }
  case ExprKind::Conditional: return evaluateConditional(expr.to<ConditionalExpr>());
  case ExprKind::Member: return evaluateMember(expr.to<MemberExpr>());
  case ExprKind::Call: return evaluateCall(expr.to<CallExpr>(), false);
  case ExprKind::Index: return evaluateIndex(expr.to<IndexExpr>());
  case ExprKind::View: return evaluateView(*expr.to<ViewExpr>().window);
  case ExprKind::Slice: break;
  }
  internalError("a slice outside an index");
}

Object Checker::evaluateTuple(const TupleExpr &tuple) {
  std::vector<Object> elements;
  for (const Expr *element : tuple.elements) elements.push_back(evaluate(*element));
  return emitter_.makeTuple(std::move(elements), locate(tuple.range));
}

Object Checker::evaluateUnary(const UnaryExpr &expr) {
  Operand operand = evaluate(*expr.operand);
  const Location where = locate(expr.op.range);
  if (expr.op.kind == TokenKind::Plus) {
    if (!checkComputable(emitter_, operand, "the operand of `+`")) return {};
    if (operand.element() != ElementType::Bool) return operand;
    return operand.isNumber() ? Object(operand.integer())
                              : cast(emitter_, operand, ElementType::I32);
  }
  if (expr.op.kind == TokenKind::Not && !checkCondition(emitter_, operand, "the operand of `not`"))
    return {};
  const ir::OpKind kind = expr.op.kind == TokenKind::Minus ? ir::OpKind::Neg : ir::OpKind::Not;
  return emitter_.admit(unary(emitter_, {kind, spelling(expr.op.kind), where}, operand), where);
}

Object Checker::evaluateChain(const BinaryExpr &last) {
  llvm::SmallVector<const BinaryExpr *, 4> chain = {&last};
  while (const auto *inner = chain.back()->left->as<BinaryExpr>()) chain.push_back(inner);
  Operand left = evaluate(*chain.back()->left);
  for (const BinaryExpr *expr : llvm::reverse(chain)) {
    const Location where = locate(expr->op.range);
    if (!emitter_.spend(1, where)) return {};
    const TokenKind op = expr->op.kind;
    Object result = op == TokenKind::And || op == TokenKind::Or
                        ? evaluateLogical(*expr, left)
                        : emitter_.admit(binary(emitter_, {opKindOf(op), spelling(op), where}, left,
                                                evaluate(*expr->right)),
                                         where);
    left = {std::move(result), locate(expr->range)};
    if (request_.observer) request_.observer(left);
  }
  return std::move(left);
}

Object Checker::evaluateLogical(const BinaryExpr &expr, const Operand &left) {
  const bool decisive = expr.op.kind == TokenKind::Or;
  const char *role = decisive ? "an operand of `or`" : "an operand of `and`";
  if (!checkCondition(emitter_, left, role)) return {};
  const auto evaluateRight = [&] {
    Operand right = evaluate(*expr.right);
    return !right.isTile() || checkCondition(emitter_, right, role) ? right : Operand();
  };
  if (const bool *known = left.as<bool>())
    return *known == decisive ? Object(decisive) : evaluateRight();
  const auto shortCut = [&] { return Operand(decisive, left.location); };
  const Location where = locate(expr.op.range);
  return decisive ? choose(left.value(), where, shortCut, evaluateRight)
                  : choose(left.value(), where, evaluateRight, shortCut);
}

Object Checker::evaluateConditional(const ConditionalExpr &expr) {
  const Operand condition = evaluate(*expr.condition);
  if (!checkCondition(emitter_, condition, "a condition")) return {};
  if (const bool *known = condition.as<bool>())
    return evaluate(*known ? *expr.ifTrue : *expr.ifFalse);
  return choose(
      condition.value(), locate(expr.range), [&] { return evaluate(*expr.ifTrue); },
      [&] { return evaluate(*expr.ifFalse); });
}

Object Checker::choose(ir::Value *condition, Location where, llvm::function_ref<Operand()> ifTrue,
                       llvm::function_ref<Operand()> ifFalse) {
  ir::Op *branch = emitter_.at(where).create(ir::OpKind::If, condition);
  Operand first, second;
  within(branch->body(0), false, [&] { first = ifTrue(); });
  within(branch->body(1), false, [&] { second = ifFalse(); });
  return emitter_.admit(finishChoice(emitter_, *branch, first, second), where);
}

bool Checker::refuseForeignModule(const MemberExpr &expr) {
  const Expr *root = expr.base;
  while (const auto *inner = root->as<MemberExpr>()) root = inner->base;
  const auto *module = root->as<NameExpr>();
  if (!module || !isForeignModule(module->name.text) || isDeclared(module->name.text)) return false;

  const std::string_view wanted = expr.member.text;
  const Failure failure = emitter_.error(locate(expr.range), "foreign-name",
                                         "there is no `{}`: functions and types have no prefix",
                                         brief(locate(expr.range)));
  if (wanted == "load") {
    failure.help(
        "index the tensor: `x[m, n]` reads a tile, and gives zero outside, so it needs no mask");
  } else if (wanted == "store") {
    failure.help(
        "assign to the tensor: `y[m, n] = value` drops what falls outside, so it needs no mask");
  } else if (wanted == "max" || wanted == "min") {
    failure.help("write `a{0}(x, axis)` to reduce, or `{0}(a, b)` to compare", wanted);
  } else if (const Builtin *builtin = findBuiltin(wanted)) {
    failure.help("write `{}({})`", wanted, builtin->parameters);
  } else if (isDeclared(wanted)) {
    failure.help("write `{}`", wanted);
  } else {
    failure.helpText(didYouMean(wanted, visibleNames())).helpText(adviceForName(wanted));
  }
  return true;
}

Object Checker::evaluateMember(const MemberExpr &expr) {
  if (refuseForeignModule(expr)) return {};
  return member(evaluate(*expr.base), expr.member, locate(expr.range));
}

Object Checker::member(const Operand &base, const Identifier &name, Location where) {
  if (!base.valid()) return {};
  if (const auto *span = base.as<Span>())
    if (std::optional<Object> found = spanMember(emitter_, *span, name.text, where))
      return emitter_.admit(std::move(*found), where);
  const bool hasAxes = base.isTile() || base.tensor();
  if (name.text == "dtype" && (hasAxes || base.isScalar() || base.isNumber()))
    return TypeName{base.element()};
  if (name.text == "shape" && hasAxes) return shapeOf(base);
  if (name.text == "T" && base.tensor()) return transposeView(emitter_, base, where);
  if (name.text == "T" && base.isTile())
    return emitter_.admit(transposeTile(emitter_, base, where), where);

  const Failure failure = emitter_.error(locate(name.range), "unknown-member",
                                         "{}, which has no `.{}`", whatIs(base), name.text);
  if (base.is<None>())
    return failure.help("if it is optional, use it under `if {} is not None {{ ... }}`",
                        brief(base));
  const std::vector<std::string_view> members = membersOf(base);
  std::string all;
  for (const std::string_view each : members)
    all += fmt::format("{}`.{}`", all.empty() ? "it has " : ", ", each);
  failure.helpText(all).helpText(didYouMean(name.text, members));
  if (base.is<Span>() || hasAxes) failure.helpText(adviceForMember(name.text));
  if (findBuiltin(name.text) || modules_.prelude->findExported(name.text))
    failure.help("to call the function, write `{}.{}()`", asBase(base.location), name.text);
  return failure;
}

std::optional<Indices> Checker::evaluateIndices(const IndexExpr &expr) {
  Indices indices;
  bool valid = true;
  for (const Expr *item : expr.indices) {
    const auto *slice = item->as<SliceExpr>();
    Index &index = indices.emplace_back(
        Index{slice ? Operand(None{}, locate(item->range)) : evaluate(*item), slice != nullptr});
    if (slice && slice->low) index.low = evaluate(*slice->low);
    if (slice && slice->high) index.high = evaluate(*slice->high);
    if (slice && slice->step) index.step = evaluate(*slice->step);
    valid &= index.item.valid() && index.low.valid() && index.high.valid() && index.step.valid();
  }
  return valid ? std::optional(std::move(indices)) : std::nullopt;
}

Object Checker::evaluateIndex(const IndexExpr &expr) {
  const Operand base = evaluate(*expr.base);
  std::optional<Indices> indices = evaluateIndices(expr);
  if (!base.valid() || !indices) return {};
  const Location where = locate(expr.range);
  if (!base.tensor()) return indexValue(emitter_, base, std::move(*indices), where);
  const std::optional<Place> place = findPlace(emitter_, base, std::move(*indices), where);
  return place ? load(emitter_, *place) : Object();
}

Operand Checker::evaluateView(const Expr &window) {
  Operand view = evaluateWithoutReading(window);
  if (view.tensor() || !view.valid()) return view;
  emitter_.error(view.location, "bad-view", "a view is a window on a tensor, but {}", whatIs(view))
      .helpText(view.isTile() ? "name a part of a tile with `let`" : "");
  return {};
}

Operand Checker::evaluateWithoutReading(const Expr &expr) {
  const Descent descent(*this, expr.range);
  if (!descent) return {};
  const Location where = locate(expr.range);
  if (const auto *access = expr.as<MemberExpr>(); access && access->member.text == "T")
    return {member(evaluateWithoutReading(*access->base), access->member, where), where};
  const auto *indexed = expr.as<IndexExpr>();
  if (!indexed) return evaluate(expr);
  Operand base = evaluateWithoutReading(*indexed->base);
  std::optional<Indices> indices = evaluateIndices(*indexed);
  if (!base.valid() || !indices) return {};
  if (base.tuple()) return {indexValue(emitter_, base, std::move(*indices), where), where};
  return base.tensor() ? Operand(makeView(emitter_, base, std::move(*indices), where), where)
                       : base;
}

} // namespace tkc::check
