#include "check/Checker.h"
#include "check/Conversions.h"
#include "check/Hints.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/SaveAndRestore.h"

namespace tkc::check {

using namespace syntax;

void Checker::execute(const Block &block) {
  const Frame::Scope scope(*frame_);
  execute(block.statements);
}

void Checker::execute(llvm::ArrayRef<const Stmt *> statements) {
  while (!statements.empty() && !frame_->result && !emitter_.stopped()) {
    execute(*statements.consume_front());
    if (!frame_->flow || statements.empty() || sameConstant(frame_->flow->goesOn, true)) continue;
    const Flow before = *frame_->flow;
    if (!before.goesOn.value()) return;
    const bool onlyBreaks = before.running.value() == before.goesOn.value();
    emitBranch(
        before.goesOn.value(), locate(statements.front()->first.range),
        [&] { execute(statements); },
        [&] { *frame_->flow = {false, onlyBreaks ? Object(false) : before.running}; });
    return;
  }
}

void Checker::execute(const Stmt &statement) {
  const Descent descent(*this, statement.first.range);
  if (!descent) return;
  if (!checkPlacement(statement)) {
    declareInvalid(statement);
    return;
  }
  const llvm::SaveAndRestore outerHints(emitter_.statementHints);
  const Hints hints = applyHints(statement);
  switch (statement.kind) {
  case StmtKind::Bind: executeBind(statement.to<BindStmt>()); break;
  case StmtKind::Tune: executeTune(statement.to<TuneStmt>()); break;
  case StmtKind::Check: executeCheck(statement.to<CheckStmt>()); break;
  case StmtKind::Temp: executeTemp(statement.to<TempStmt>()); break;
  case StmtKind::View:
    declare(Local::Kind::Tensor, statement.to<ViewStmt>().name,
            evaluateView(*statement.to<ViewStmt>().window));
    break;
  case StmtKind::Grid: executeGrid(statement.to<GridStmt>(), hints); break;
  case StmtKind::For: executeFor(statement.to<ForStmt>(), hints); break;
  case StmtKind::While: executeWhile(statement.to<WhileStmt>(), hints); break;
  case StmtKind::If: executeBranches(statement.to<IfStmt>().branches); break;
  case StmtKind::Return: executeReturn(statement.to<ReturnStmt>()); break;
  case StmtKind::Jump: *frame_->flow = {false, !statement.to<JumpStmt>().breaks()}; break;
  case StmtKind::Assign: executeAssign(statement.to<AssignStmt>()); break;
  case StmtKind::Expr: executeExpression(*statement.to<ExprStmt>().value); break;
  }
}

bool Checker::checkPlacement(const Stmt &statement) {
  const Location where = locate(statement.first.range);
  const TokenKind keyword = statement.first.kind;
  if (keyword == TokenKind::Return && !frame_->function)
    return emitter_.error(where, "misplaced-return", "a kernel has no `return`")
        .help("write to its results instead; to skip the rest of a work item, put the rest under "
              "an `if`");
  if (statement.as<JumpStmt>() && !frame_->flow)
    return emitter_
        .error(where, "misplaced-statement", "`{}` belongs in a `for` or a `while`{}",
               spelling(keyword),
               frame_->function                ? " of its own function"
               : emitter_.stage == Stage::Host ? ""
                                               : ", and a `grid` is no loop")
        .helpText(frame_->function ? "return a bool, and test it in the caller's loop"
                                   : "put the rest under an `if`");
  const bool onHost = !frame_->function && emitter_.stage == Stage::Host;
  if (!onHost && llvm::is_contained({TokenKind::Tune, TokenKind::Temp, TokenKind::Grid}, keyword))
    return emitter_
        .error(where, "misplaced-statement", "`{}` belongs in a kernel's body, not in a {}",
               spelling(keyword), frame_->function ? "function" : "grid")
        .helpText(keyword == TokenKind::Grid ? "write a `for` loop here, or add a variable to the "
                                               "outer grid: `grid i in ..., j in ...`"
                                             : "move it before the grid");
  if (!onHost) return true;

  const auto refuse = [&](std::string_view what) {
    return emitter_.error(where, "misplaced-statement",
                          "{} belongs in a `grid`; the rest of a kernel's body runs on the host",
                          what);
  };
  if (keyword == TokenKind::Var)
    return refuse("a `var`").help(
        "move it into the grid, or write `let` for a scalar that does not change");
  if (keyword == TokenKind::Assert)
    return refuse("`assert`").help("write `require`, which is checked before the launch");
  if (keyword == TokenKind::For || keyword == TokenKind::While)
    return refuse("a loop").help("write `grid` for work items that may run at once, or put the "
                                 "loop in `grid _ in range(1) {{ ... }}`");
  return true;
}

void Checker::declareInvalid(const Stmt &statement) {
  if (const auto *bind = statement.as<BindStmt>())
    for (const Identifier &name : bind->names) declare(Local::Kind::Var, name, {});
  if (const auto *tune = statement.as<TuneStmt>())
    for (const Identifier &name : tune->names) declare(Local::Kind::Constant, name, {});
  if (const auto *temp = statement.as<TempStmt>()) declare(Local::Kind::Tensor, temp->name, {});
}

Checker::Hints Checker::applyHints(const Stmt &statement) {
  Hints own, all;
  for (const NamedExpr &written : statement.hints) {
    const Location where = locate(written.name.range);
    const std::optional<ir::Hint> hint =
        checkHint(emitter_, statement, written.name.text, where, evaluate(*written.value));
    if (!hint) continue;
    const auto isSame = [&](const ir::Hint &other) { return other.kind == hint->kind; };
    if (llvm::any_of(all, isSame)) {
      emitter_.error(where, "bad-hint-value", "the hint `{}` is given twice", written.name.text);
      continue;
    }
    all.push_back(*hint);
    Hints &home = placeOf(hint->kind) == HintPlace::Statement ? emitter_.statementHints : own;
    llvm::erase_if(home, isSame);
    home.push_back(*hint);
  }
  return own;
}

std::vector<Operand> Checker::unpack(const Operand &value, const Expr &written, size_t count) {
  if (count == 1) return {value};
  std::vector<Operand> parts(count);
  if (!value.valid() || !emitter_.spend(count, value.location)) return parts;
  if (!value.tuple() || value.tuple()->elements.size() != count) {
    emitter_.error(value.location, "bad-unpacking", "there are {} names on the left, but {}", count,
                   value.tuple() ? counted(value.tuple()->elements.size(), "value", "values") +
                                       " on the right"
                                 : whatIs(value));
    return parts;
  }
  const auto *listed = written.as<TupleExpr>();
  for (auto [index, element] : llvm::enumerate(value.tuple()->elements))
    parts[index] = {element, listed ? locate(listed->elements[index]->range) : value.location};
  return parts;
}

void Checker::executeBind(const BindStmt &bind) {
  const std::vector<Operand> values = unpack(evaluate(*bind.value), *bind.value, bind.names.size());
  for (auto [name, value] : llvm::zip(bind.names, values)) {
    if (bind.first.kind == TokenKind::Var) {
      declare(Local::Kind::Var, name, makeVariable(value));
    } else if (bind.first.kind == TokenKind::Let) {
      declare(Local::Kind::Let, name, value);
    } else if (value.isConstant() || !value.valid()) {
      declare(Local::Kind::Constant, name, value);
    } else {
      emitter_
          .error(value.location, "not-constant",
                 "the value of a `const` must be a constant, but {}", whatIs(value))
          .help("write `let {}` for a value that is known only at run time", name.text);
      declare(Local::Kind::Constant, name, {});
    }
  }
}

Object Checker::makeVariable(const Operand &initial) {
  if (initial.isNumber()) return cast(emitter_, initial, initial.element());
  if (initial.value() || !initial.valid()) return initial;
  const Failure failure = emitter_.error(
      initial.location, "wrong-kind", "a `var` holds a scalar or a tile, but {}", whatIs(initial));
  if (initial.tuple()) return failure.help("give each element its own name: `var a, b = ...`");
  if (initial.is<Span>())
    return failure.help(
        "keep its start in the `var`, and write `span(start, SIZE)` where you need it");
  if (initial.is<TypeName>()) return failure.help("write `zeros({})`", brief(initial));
  return failure.help("name it with `let`");
}

void Checker::executeCheck(const CheckStmt &check) {
  const bool isRequire = check.first.kind == TokenKind::Require;
  const Operand condition = evaluate(*check.condition);
  std::string text;
  if (check.message) {
    const Operand message = evaluate(*check.message);
    if (const auto *literal = message.as<std::string_view>())
      text = *literal;
    else
      wrongKind(emitter_, message, "the text of a check", "a string");
  }
  if (!checkCondition(emitter_, condition, "a condition") || sameConstant(condition, true)) return;
  if (isRequire && condition.is<bool>()) {
    refuseRequirement(check, text);
    return;
  }
  if (isRequire && (frame_->function || emitter_.stage != Stage::Host)) {
    emitter_
        .error(condition.location, "not-constant",
               "in a {}, the condition of `require` must be a constant, and `{}` is known only at "
               "run time",
               frame_->function ? "function" : "grid", brief(condition))
        .help("move it to the kernel's body, to be checked before the launch, or write `assert` "
              "for debugging");
    return;
  }
  ir::Value *holds = cast(emitter_, condition, ElementType::Bool);
  emitter_.at(condition.location)
      .create(isRequire ? ir::OpKind::Require : ir::OpKind::Assert, holds)
      ->set(ir::Attr::Text, text.empty() ? sourceText(condition.location) : text);
  emitter_.countOperation(condition.location);
}

void Checker::refuseRequirement(const CheckStmt &check, const std::string &text) {
  const Location where = locate(check.condition->range);
  const Failure failure = text.empty()
                              ? emitter_.error(where, "require-failed",
                                               "`{}` is required, and does not hold", brief(where))
                              : emitter_.error(where, "require-failed", "{}", text);
  std::string values;
  llvm::StringSet<> seen;
  forEachName(*check.condition, [&](const Identifier &name) {
    if (!isDeclared(name.text) || parseElementType(name.text) || !seen.insert(name.text).second)
      return;
    const Object value = lookUp(name);
    if (!value.valid() || spell(value) == (value.isConstant() ? name.text : "")) return;
    values += fmt::format("{}`{}` is {}", values.empty() ? "" : ", ", name.text,
                          value.isConstant() ? spell(value) : describe(value));
  });
  if (!values.empty()) failure.note({}, "here {}", values);
  reject();
}

void Checker::executeReturn(const ReturnStmt &statement) {
  Object value = statement.value ? Object(evaluate(*statement.value)) : Object(None{});
  if (regions_.depth() > frame_->regionDepth) {
    emitter_
        .error(
            locate(statement.first.range), "misplaced-return",
            "`return` cannot stand in a loop, or under a condition that is known only at run time")
        .help("assign a `var` and return it at the end, or write `return a if condition else b`");
    frame_->resultUnknown = true;
    return;
  }
  frame_->result = std::move(value);
}

void Checker::executeExpression(const Expr &expr) {
  if (const auto *call = expr.as<CallExpr>()) {
    evaluateCall(*call, true);
    return;
  }
  const Operand value = evaluate(expr);
  if (!value.valid()) return;
  const Failure failure =
      emitter_.error(value.location, "unused-value", "the value of `{}` is not used", brief(value));
  const auto *binary = expr.as<BinaryExpr>();
  const auto *unary = expr.as<UnaryExpr>();
  if (binary && binary->op.kind == TokenKind::EqualEqual) {
    failure.help("`==` compares; to assign, write `=`");
  } else if (unary || (binary && sourceText(value.location).starts_with('-'))) {
    failure.help("to continue the line before, put the operator at its end");
  } else if (value.is<std::string_view>()) {
    failure.help("start a comment with `#`");
  } else {
    failure.helpText(frame_->function
                         ? "to give it as the function's result, write `return` before it"
                         : "name it with `let`, or write it to a tensor");
    frame_->resultUnknown = true;
  }
}

} // namespace tkc::check
