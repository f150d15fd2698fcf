#include "syntax/Parser.h"

#include "llvm/ADT/STLExtras.h"

#include <fmt/format.h>

namespace tkc::syntax {

using enum TokenKind;

bool Parser::parseBlock(Block &block, uint32_t headerBegin) {
  if (at(Colon)) return parseIndentedBlock(block, headerBegin);
  const Token opener = peek();
  if (!at(LeftBrace)) {
    expected("`{`").help("a body always stands in braces");
    return false;
  }
  Nesting nesting(*this);
  if (!nesting.deepen()) return false;
  take();
  llvm::SmallVector<const Stmt *, 8> statements;
  while (!at(RightBrace) && !at(End) && !(atDeclaration() && indentAt(peek().range.begin) == 0))
    parseStatementInto(statements);

  if (at(RightBrace)) {
    if (!suspectBrace_ && peek().startsLine && indentAt(peek().range.begin) < indentAt(headerBegin))
      suspectBrace_ = opener.range;
    take();
  } else if (std::exchange(unclosedAt_, position_) != position_) {
    error(suspectBrace_.value_or(opener.range), "unbalanced-brace", "this `{` is never closed")
        .help("add a `}` where its block ends");
  }
  block = {rangeFrom(opener.range.begin), keep(statements)};
  return true;
}

/// Python's form is an error, but is followed, so that the rest of the file is read as it was
/// meant.
bool Parser::parseIndentedBlock(Block &block, uint32_t headerBegin) {
  const Token colon = take();
  if (!std::exchange(reportedColon_, true))
    error(colon.range, "foreign-syntax", "a block stands in braces, not after a `:`")
        .help("write `{` here, and `}` after the last line of the block");
  Nesting nesting(*this);
  if (!nesting.deepen()) return false;
  const uint32_t outerIndent = indentAt(headerBegin);
  llvm::SmallVector<const Stmt *, 8> statements;
  while (!at(End) && !at(RightBrace)) {
    const Token &next = peek(at(Newline) ? 1 : 0);
    if (next.startsLine && indentAt(next.range.begin) <= outerIndent) break;
    parseStatementInto(statements);
  }
  block = {rangeFrom(colon.range.begin), keep(statements)};
  return true;
}

void Parser::parseStatementInto(llvm::SmallVectorImpl<const Stmt *> &statements) {
  if (accept(Newline) || accept(Semicolon)) return;
  const Stmt *statement = parseStatement();
  if (!statement) {
    recover();
    return;
  }
  if (const Stmt *last = statements.empty() ? nullptr : statements.back();
      last && (last->as<ReturnStmt>() || last->as<JumpStmt>()))
    error(statement->first.range,
          last->as<ReturnStmt>() ? "misplaced-return" : "misplaced-statement",
          fmt::format("this statement follows a `{}`, so it never runs", text(last->first)))
        .note(file_.locate(last->first.range),
              fmt::format("`{}` must be the last statement of its block", text(last->first)));
  statements.push_back(statement);
}

Stmt *Parser::parseStatement() {
  const Token first = peek();
  Stmt *statement = nullptr;
  if (at(Grid) && !isAssignment(peek(1).kind)) {
    statement = parseGrid();
  } else if (at(For) || (at(Const) && peek(1).kind == For)) {
    statement = parseFor();
  } else if (at(While)) {
    statement = parseWhile();
  } else if (at(If)) {
    statement = parseIf();
  } else {
    statement = parseSimpleStatement();
    if (statement && (!parseHints(*statement) || !expectStatementEnd())) return nullptr;
  }
  if (!statement) return nullptr;
  statement->first = first;
  statement->range = rangeFrom(first.range.begin);
  return statement;
}

Stmt *Parser::parseSimpleStatement() {
  if (isKeyword(peek().kind) && isAssignment(peek(1).kind) && !at(Let) && !at(Var) && !at(Const)) {
    error(peek().range, "reserved-word",
          fmt::format("`{}` is a reserved word, so it cannot be a name", text(peek())));
    return nullptr;
  }
  switch (peek().kind) {
  case Let:
  case Var:
  case Const: return parseBind();
  case Tune: return parseTune();
  case Require:
  case Assert: return parseCheck();
  case Temp: return parseTemp();
  case View: return parseView();
  case Return: return parseReturn();
  case Break:
  case Continue: return make<JumpStmt>(take().range);
  case Fn:
  case Kernel:
  case Import:
    error(peek().range, "misplaced-statement",
          fmt::format("`{}` belongs at the top level of the file", text(peek())));
    return nullptr;
  case Else: error(peek().range, "syntax", "this `else` follows no `if`"); return nullptr;
  default: return explainForeignStatement() ? nullptr : parseAssignmentOrCall();
  }
}

bool Parser::expectStatementEnd() {
  // The lexer joins an `else` to the line before, which is wrong only after a block in Python's
  // form.
  if (atStatementEnd() || (reportedColon_ && at(Else) && peek().startsLine)) return true;
  const bool testsMembership = at(In) || (at(Not) && peek(1).kind == In);
  expected("the end of the statement")
      .help(testsMembership ? "there is no test for membership: write `x == a or x == b`" : "");
  return false;
}

bool Parser::parseHints(Stmt &statement) {
  if (!accept(With)) return true;
  skipNewlines();
  llvm::SmallVector<NamedExpr, 4> hints(statement.hints);
  do {
    if (!hints.empty() && at(LeftBrace)) break;
    const std::optional<Identifier> name = expectName("a hint's name");
    if (!name) return false;
    if (!accept(Equal)) {
      expected("`=` and the hint's value").help(fmt::format("write `{} = ...`", name->text));
      return false;
    }
    const Expr *value = parseExpression();
    if (!value) return false;
    hints.push_back({*name, value});
  } while (accept(Comma));
  statement.hints = keep(hints);
  return true;
}

bool Parser::parseHintsAndBlock(Stmt &statement, Block &block) {
  return parseHints(statement) && parseBlock(block, statement.range.begin);
}

std::optional<llvm::ArrayRef<Identifier>> Parser::parseNames(std::string_view keyword) {
  if (at(LeftParen)) {
    error(peek().range, "foreign-syntax", "several names need no parentheses")
        .help(fmt::format("write `{} a, b`", keyword));
    return std::nullopt;
  }
  llvm::SmallVector<Identifier, 4> names;
  do {
    const std::optional<Identifier> name = expectName("a name");
    if (!name) return std::nullopt;
    names.push_back(*name);
  } while (accept(Comma));
  return keep(names);
}

BindStmt *Parser::parseBind() {
  const Token keyword = take();
  const auto names = parseNames(text(keyword));
  if (!names) return nullptr;
  const std::string_view name = names->back().text;
  if (at(Name) && name == "mut") {
    error(names->back().range, "foreign-syntax", "there is no `let mut`")
        .help(fmt::format("write `var {} = ...`", text(peek())));
    return nullptr;
  }
  if (at(Colon) || (at(Name) && peek(1).kind == Equal)) {
    error(at(Colon) ? peek().range : names->back().range, "foreign-syntax",
          fmt::format("a `{}` takes its type from its value", text(keyword)))
        .help(fmt::format("leave the type out, and cast the value if need be: `{} {} = {}`",
                          text(keyword), at(Colon) ? name : text(peek()),
                          keyword.kind == Const ? "64" : "f32(...)"));
    return nullptr;
  }
  if (!expect(Equal, fmt::format("and a value for `{}`", name))) return nullptr;
  const Expr *value = parseTupleOrExpression();
  if (!value) return nullptr;
  auto *statement = make<BindStmt>(rangeFrom(keyword.range.begin));
  statement->first = keyword;
  statement->names = *names;
  statement->value = value;
  return statement;
}

Stmt *Parser::parseTune() {
  auto *statement = make<TuneStmt>(take().range);
  const auto names = parseNames("tune");
  if (!names || !expect(In, "and the choices")) return nullptr;
  skipNewlines();
  const Expr *value = parseTupleOrExpression();
  if (!value) return nullptr;
  const auto *list = value->as<TupleExpr>();
  statement->names = *names;
  statement->choices =
      list && !list->parenthesised ? list->elements : Exprs(value).copy(file_.arena);
  return statement;
}

Stmt *Parser::parseCheck() {
  const Token keyword = take();
  auto *statement = make<CheckStmt>(keyword.range);
  statement->condition = parseCondition();
  if (!statement->condition) return nullptr;
  if (const auto *tuple = statement->condition->as<TupleExpr>()) {
    error(tuple->range, "foreign-syntax",
          fmt::format("`{}` is a statement, not a function", text(keyword)))
        .help(fmt::format("write `{} condition, \"text\"`, without parentheses", text(keyword)));
    return nullptr;
  }
  if (!accept(Comma)) return statement;
  statement->message = parseExpression();
  return statement->message ? statement : nullptr;
}

Stmt *Parser::parseTemp() {
  auto *statement = make<TempStmt>(take().range);
  const std::optional<Identifier> name = expectName("a name");
  if (!name) return nullptr;
  statement->name = *name;
  if (!accept(Colon)) {
    expected("`:` and a type").help(fmt::format("write `temp {}: f32[N]`", name->text));
    return nullptr;
  }
  if (!parseType(statement->type)) return nullptr;
  if (!accept(Equal)) return statement;
  statement->fill = parseExpression();
  return statement->fill ? statement : nullptr;
}

Stmt *Parser::parseView() {
  auto *statement = make<ViewStmt>(take().range);
  const std::optional<Identifier> name = expectName("a name");
  if (!name || !expect(Equal, "after the view's name")) return nullptr;
  statement->name = *name;
  statement->window = parseExpression();
  return statement->window ? statement : nullptr;
}

bool Parser::parseIteration(Iteration &iteration) {
  if (at(LeftParen)) {
    error(peek().range, "foreign-syntax",
          "a loop names a variable and a range, without parentheses")
        .help("write `for i in range(n) { ... }`, or `range(start, stop, step)`");
    return false;
  }
  const std::optional<Identifier> variable = expectName("a variable's name");
  if (!variable) return false;
  if (!accept(In)) {
    expected(fmt::format("`in` after `{}`", variable->text))
        .help(at(Comma) ? "each variable has its own range: `grid i in range(M), j in range(N)`, "
                          "or nested loops"
                        : "");
    return false;
  }
  skipNewlines();
  iteration = {*variable, parseExpression()};
  return iteration.range != nullptr;
}

Stmt *Parser::parseGrid() {
  auto *statement = make<GridStmt>(take().range);
  llvm::SmallVector<Iteration, 4> iterations;
  do {
    if (!parseIteration(iterations.emplace_back())) return nullptr;
  } while (accept(Comma) && !at(LeftBrace) && !at(With));
  statement->iterations = keep(iterations);
  return parseHintsAndBlock(*statement, statement->body) ? statement : nullptr;
}

Stmt *Parser::parseFor() {
  auto *statement = make<ForStmt>(peek().range);
  accept(Const);
  take();
  if (!parseIteration(statement->iteration)) return nullptr;
  if (at(Comma)) {
    error(peek().range, "syntax", "a `for` has one variable").help("nest a second `for` in it");
    return nullptr;
  }
  return parseHintsAndBlock(*statement, statement->body) ? statement : nullptr;
}

const Expr *Parser::parseCondition() {
  const Expr *condition = parseExpression();
  if (!condition || !at(Equal)) return condition;
  error(peek().range, "syntax", "`=` assigns, and a condition compares").help("write `==`");
  return nullptr;
}

Stmt *Parser::parseWhile() {
  auto *statement = make<WhileStmt>(take().range);
  statement->condition = parseCondition();
  return statement->condition && parseHintsAndBlock(*statement, statement->body) ? statement
                                                                                 : nullptr;
}

/// `elif` is an ordinary name, so it counts only on a line that opens a block.
bool Parser::acceptElif() {
  const size_t start = at(Newline) ? 1 : 0;
  if (peek(start).kind != Name || text(peek(start)) != "elif") return false;
  size_t end = start;
  while (!llvm::is_contained({Newline, Semicolon, LeftBrace, RightBrace, End}, peek(end).kind))
    ++end;
  if (peek(end).kind != LeftBrace && peek(end - 1).kind != Colon) return false;
  skipNewlines();
  error(take().range, "foreign-syntax", "there is no `elif`").help("write `else if`");
  return true;
}

Stmt *Parser::parseIf() {
  auto *statement = make<IfStmt>(take().range);
  llvm::SmallVector<IfStmt::Branch, 2> branches;
  while (true) {
    IfStmt::Branch &branch = branches.emplace_back();
    branch.condition = parseCondition();
    if (!branch.condition) return nullptr;
    if (branches.size() == 1 && !parseHints(*statement)) return nullptr;
    if (!parseBlock(branch.body, statement->range.begin)) return nullptr;
    if (acceptElif()) continue;
    if (!accept(Else)) break;
    if (accept(If)) continue;
    if (!parseBlock(branches.emplace_back().body, statement->range.begin)) return nullptr;
    break;
  }
  statement->branches = keep(branches);
  return statement;
}

Stmt *Parser::parseReturn() {
  auto *statement = make<ReturnStmt>(take().range);
  if (atStatementEnd()) return statement;
  statement->value = parseTupleOrExpression();
  return statement->value ? statement : nullptr;
}

Stmt *Parser::parseAssignmentOrCall() {
  const Expr *left = parseTupleOrExpression();
  if (!left) return nullptr;
  if (!isAssignment(peek().kind)) {
    auto *statement = make<ExprStmt>(left->range);
    statement->value = left;
    return statement;
  }
  auto *statement = make<AssignStmt>(left->range);
  statement->op = take();
  const auto *several = left->as<TupleExpr>();
  statement->targets =
      several && several->elements.size() > 1 ? several->elements : Exprs(left).copy(file_.arena);
  for (const Expr *target : statement->targets) {
    if (target->as<NameExpr>() || target->as<IndexExpr>()) continue;
    const auto *member = target->as<MemberExpr>();
    error(target->range, "bad-assignment",
          "only a `var`, or a part of a tensor or of a `var`, can be assigned")
        .help(member && member->member.text == "T"
                  ? "transpose the value instead: `t[...] = value.T`"
                  : "");
    return nullptr;
  }
  if (statement->targets.size() > 1 && statement->op.kind != Equal) {
    error(statement->op.range, "bad-assignment",
          fmt::format("`{}` updates one target at a time", text(statement->op)));
    return nullptr;
  }
  statement->value = parseTupleOrExpression();
  if (statement->value && at(Equal)) {
    error(peek().range, "bad-assignment", "assignments do not chain")
        .help("write one statement for each target");
    return nullptr;
  }
  return statement->value ? statement : nullptr;
}

} // namespace tkc::syntax
