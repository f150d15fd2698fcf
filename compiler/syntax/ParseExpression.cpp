#include "syntax/Parser.h"

#include "support/ElementType.h"

#include <fmt/format.h>

namespace tkc::syntax {
namespace {

using enum TokenKind;

Precedence tighter(Precedence precedence) {
  return static_cast<Precedence>(static_cast<int>(precedence) + 1);
}

bool isBareComparison(const Expr &expr) {
  const auto *binary = expr.as<BinaryExpr>();
  return !expr.parenthesised &&
         (expr.as<IsNoneExpr>() ||
          (binary && binaryPrecedence(binary->op.kind) == Precedence::Comparison));
}

bool namesType(const Expr &expr) {
  const auto *name = expr.as<NameExpr>();
  return name && (parseElementType(name->name.text) || name->name.text == "int" ||
                  name->name.text == "float");
}

} // namespace

const Expr *Parser::parseWholeExpression() {
  const Expr *expr = parseTupleOrExpression();
  if (!expr || at(End)) return expr;
  expected("the end of the value");
  return nullptr;
}

Expr *Parser::parseTupleOrExpression() {
  Expr *first = parseExpression();
  if (!first || !at(Comma)) return first;
  llvm::SmallVector<const Expr *, 4> elements = {first};
  while (accept(Comma) && !atStatementEnd() && !at(With) && !at(RightParen) && !at(Equal)) {
    elements.push_back(parseExpression());
    if (!elements.back()) return nullptr;
  }
  auto *tuple = make<TupleExpr>(rangeFrom(first->range.begin));
  tuple->elements = keep(elements);
  return tuple;
}

Expr *Parser::parseExpression() {
  Expr *ifTrue = parseBinary(Precedence::Or);
  if (!ifTrue || !at(If)) return ifTrue;
  Nesting nesting(*this);
  if (!nesting.deepen()) return nullptr;
  take();
  const Expr *condition = parseBinary(Precedence::Or);
  if (!condition || !expect(Else, "in `a if condition else b`")) return nullptr;
  skipNewlines();
  const Expr *ifFalse = parseExpression();
  if (!ifFalse) return nullptr;
  auto *conditional = make<ConditionalExpr>(rangeFrom(ifTrue->range.begin));
  conditional->ifTrue = ifTrue;
  conditional->condition = condition;
  conditional->ifFalse = ifFalse;
  return conditional;
}

Expr *Parser::parseBinary(Precedence loosest) {
  Expr *left = parseUnary(loosest);
  while (left) {
    const Precedence precedence = binaryPrecedence(peek().kind);
    if (precedence < loosest || (inAngles_ && precedence == Precedence::Comparison)) break;
    left = parseOperator(left, precedence);
  }
  return left;
}

Expr *Parser::parseOperator(Expr *left, Precedence precedence) {
  if (precedence == Precedence::Comparison && isBareComparison(*left)) {
    const auto *first = left->as<BinaryExpr>();
    const auto *middle = first ? first->right->as<BinaryExpr>() : nullptr;
    const bool joinsMasks = middle && (middle->op.kind == Ampersand || middle->op.kind == Bar);
    error(peek().range, "chained-comparison", "comparisons do not chain")
        .help(joinsMasks ? fmt::format(
                               "`{0}` binds tighter than a comparison: write `(a < b) {0} (c < d)`",
                               text(middle->op))
                         : "write `a < b and b < c`, or `(a < b) & (b < c)` for tiles");
    return nullptr;
  }
  const Token op = take();
  if (op.kind == Is) {
    const bool negated = accept(Not);
    skipNewlines();
    if (!accept(None)) {
      expected("`None` after `is`").help("compare other values with `==` and `!=`");
      return nullptr;
    }
    auto *test = make<IsNoneExpr>(rangeFrom(left->range.begin));
    test->operand = left;
    test->negated = negated;
    return test;
  }
  // `**` groups to the right, and its exponent may have a sign.
  Nesting nesting(*this);
  if (op.kind == StarStar && !nesting.deepen()) return nullptr;
  const Expr *right = parseBinary(op.kind == StarStar ? Precedence::Unary : tighter(precedence));
  if (!right) return nullptr;
  auto *binary = make<BinaryExpr>(rangeFrom(left->range.begin));
  binary->op = op;
  binary->left = left;
  binary->right = right;
  return binary;
}

Expr *Parser::parseUnary(Precedence loosest) {
  const bool negates = at(Not) && loosest <= Precedence::Not;
  if (!negates && !at(Minus) && !at(Plus) && !at(Tilde) && !at(View)) return parsePostfix();
  Nesting nesting(*this);
  if (!nesting.deepen()) return nullptr;
  const Token op = take();
  const Expr *operand =
      op.kind == View ? parsePostfix() : parseBinary(negates ? Precedence::Not : Precedence::Unary);
  if (!operand) return nullptr;
  if (op.kind == View) {
    auto *view = make<ViewExpr>(rangeFrom(op.range.begin));
    view->window = operand;
    return view;
  }
  auto *unary = make<UnaryExpr>(rangeFrom(op.range.begin));
  unary->op = op;
  unary->operand = operand;
  return unary;
}

Expr *Parser::parsePostfix() {
  Expr *expr = parsePrimary();
  Nesting nesting(*this);
  while (expr && (at(LeftParen) || at(LeftBracket) || at(Dot))) {
    // `.f(...)` is one level, not two.
    const bool callsMethod = at(LeftParen) && expr->as<MemberExpr>();
    if (!callsMethod && !nesting.deepen()) return nullptr;
    if (!accept(Dot)) {
      expr = at(LeftParen) ? parseCall(expr) : parseIndex(expr);
      continue;
    }
    if (at(View)) {
      error(peek().range, "foreign-syntax", "there is no method `view`")
          .help("write `reshape(x, (a, b))` for a new shape, or `bitcast(x, type)` for a new type");
      return nullptr;
    }
    const std::optional<Identifier> name = expectName("a name after `.`");
    if (!name) return nullptr;
    auto *member = make<MemberExpr>(rangeFrom(expr->range.begin));
    member->base = expr;
    member->member = *name;
    expr = member;
  }
  return expr;
}

Expr *Parser::parseCall(Expr *callee) {
  llvm::SmallVector<NamedExpr, 4> arguments;
  const bool parsed = parseList(take(), [&] {
    Identifier keyword;
    if (at(Name) && peek(1).kind == Equal) {
      keyword = {text(peek()), peek().range};
      take();
      take();
    }
    const Expr *value = parseExpression();
    if (value && keyword.text.empty() && !arguments.empty() &&
        !arguments.back().name.text.empty()) {
      error(value->range, "syntax", "an argument without a name cannot follow one with a name");
      return false;
    }
    arguments.push_back({keyword, value});
    return value != nullptr;
  });
  if (!parsed) return nullptr;
  auto *call = make<CallExpr>(rangeFrom(callee->range.begin));
  call->callee = callee;
  call->arguments = keep(arguments);
  return call;
}

Expr *Parser::parseIndex(Expr *base) {
  const Token opener = take();
  llvm::SmallVector<const Expr *, 4> indices;
  if (!parseList(opener, [&] { return indices.emplace_back(parseIndexItem()) != nullptr; }))
    return nullptr;
  if (indices.empty()) {
    error(rangeFrom(opener.range.begin), "syntax", "`[]` needs at least one index or extent");
    return nullptr;
  }
  auto *index = make<IndexExpr>(rangeFrom(base->range.begin));
  index->base = base;
  index->indices = keep(indices);
  return index;
}

Expr *Parser::parseIndexItem() {
  const uint32_t begin = peek().range.begin;
  Expr *low = nullptr;
  if (!at(Colon)) {
    low = parseExpression();
    if (!low || !at(Colon)) return low;
  }
  auto *slice = make<SliceExpr>({});
  slice->low = low;
  for (const Expr **part : {&slice->high, &slice->step}) {
    if (!accept(Colon) || at(Colon) || at(Comma) || at(RightBracket)) continue;
    *part = parseExpression();
    if (!*part) return nullptr;
  }
  slice->range = rangeFrom(begin);
  return slice;
}

Expr *Parser::parsePrimary() {
  const Token token = peek();
  switch (token.kind) {
  case Number: return parseNumber();
  case String: return parseString();
  case LeftParen: return parseParenthesised();
  case Name: {
    if (text(token) == "lambda" && peek(1).kind == Name) {
      error(token.range, "foreign-syntax", "there is no `lambda`")
          .help("declare `fn name(a, b) = ...` at the top level, and pass its name");
      return nullptr;
    }
    auto *name = make<NameExpr>(take().range);
    name->name = {text(token), token.range};
    return name;
  }
  case True:
  case False:
  case None: {
    auto *keyword = make<KeywordExpr>(take().range);
    keyword->keyword = token.kind;
    return keyword;
  }
  default: explainMissingExpression(); return nullptr;
  }
}

Expr *Parser::parseParenthesised() {
  Nesting nesting(*this);
  if (!nesting.deepen()) return nullptr;
  const Token opener = take();
  const bool outer = std::exchange(inAngles_, false);
  Expr *inner = at(RightParen) ? make<TupleExpr>({}) : parseTupleOrExpression();
  inAngles_ = outer;
  if (!inner || !expectCloser(opener)) return nullptr;
  if (namesType(*inner) && (at(Name) || at(Number)) && !peek().startsLine) {
    error(rangeFrom(opener.range.begin), "foreign-syntax", "a cast is written as a call")
        .help("write `f32(x)` or `x.to(f32)`");
    return nullptr;
  }
  inner->parenthesised = true;
  inner->range = rangeFrom(opener.range.begin);
  return inner;
}

} // namespace tkc::syntax
