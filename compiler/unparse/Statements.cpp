// Statements, and the variables that stand for what blocks take and yield.
#include "ir/Lowered.h"
#include "ir/Spelling.h"
#include "unparse/Raise.h"
#include "unparse/Writer.h"

#include "llvm/ADT/STLExtras.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace tkc::unparse {
namespace {

using ir::Attr;
using ir::OpKind;

/// A longer part of an expression gets a name of its own.
constexpr size_t kLongestPart = 60;

/// Whether all that the block computes fits in an expression, with no statement before it.
bool needsNoStatement(const ir::Block &block) {
  return llvm::all_of(block, [](const ir::Op &op) {
    return op.has(ir::kTerminator) || op.is(OpKind::Parallel) ||
           (isExpression(op) && op.integers(Attr::Windows).empty());
  });
}

/// The size of the span that starts at `value`, by an access or its indices; 0 if there is none.
int64_t walkedSize(const ir::Value *value) {
  for (const ir::Use use : value->uses()) {
    if (use.op->is(OpKind::Load) || use.op->has(ir::kWrites))
      for (const ir::AxisIndex &axis : ir::Access::of(*use.op).axes)
        if (axis.index == value && axis.dim >= 0) return ir::accessShape(*use.op)[axis.dim];
    if (use.op->is(OpKind::Splat))
      for (const ir::Use sum : use.op->result()->uses())
        if (sum.op->is(OpKind::Add) && isRepeated(*sum.op))
          return sum.op->result()->type.elements();
  }
  return 0;
}

/// Whether a loop, a branch or an insert in its block goes on to change `value`, under its name.
bool startsVariable(const ir::Value *value) {
  return !value->name.empty() && llvm::any_of(value->uses(), [&](ir::Use use) {
    const ir::Op *changes = use.op->is(OpKind::Yield) ? use.op->parentOp() : use.op;
    return changes->parent() == value->block() && !isExpression(*changes) &&
           (changes->has(ir::kNested) || changes->is(OpKind::Insert)) &&
           llvm::any_of(changes->results(), [&](const ir::Value *result) {
             return result->name == value->name && result->type == value->type;
           });
  });
}

/// Whether a name for the value would only move it to the line before.
bool endsItsStatement(const ir::Value *value) {
  const ir::Op *reader = value->uses().front().op;
  return reader->has(ir::kWrites) ||
         (reader->is(OpKind::Cast) && endsItsStatement(reader->result()));
}

} // namespace

std::string Writer::hintsOf(const ir::Op &op) {
  static constexpr std::string_view kKindsOfValue[] = {
#define TK_HINT(Name, spelling, place, value) #value,
#include "ir/Hints.def"
#undef TK_HINT
  };
  std::string text;
  for (const ir::Hint &hint : op.hints) {
    const bool flags = kKindsOfValue[static_cast<size_t>(hint.kind)].starts_with("Flag");
    std::vector<std::string> values;
    for (const int64_t value : hint.values)
      values.push_back(literal(value, flags ? ElementType::Bool : ElementType::I64).text);
    text += fmt::format("{} {} = {}", text.empty() ? " with" : ",", ir::spelling(hint.kind),
                        values.size() == 1 ? values[0] : tuple(values));
  }
  return text;
}

void Writer::writeOps(const ir::Block &block) {
  for (const ir::Op &op : block) {
    if (op.has(ir::kTerminator) || op.is(OpKind::Parallel) || isRepeated(op) ||
        (op.results().size() == 1 && spellings_.contains(op.result())))
      continue;
    if (placement_.isStatement(op))
      writeStatement(op);
    else if (!endsItsStatement(op.result()) && spell(op).text.size() > kLongestPart)
      writeValue(op);
  }
}

void Writer::writeStatement(const ir::Op &op) {
  if (isExpression(op)) return writeValue(op);
  switch (op.kind) {
  case OpKind::Insert: return writeInsert(op);
  case OpKind::Scan: return writeScan(op);
  case OpKind::Store:
  case OpKind::Atomic: return writeAccess(op);
  case OpKind::Print: return writePrint(op);
  case OpKind::Grid: return writeGrid(op);
  case OpKind::Assert:
  case OpKind::Require:
    return line(fmt::format("{} {}, {}", ir::info(op.kind).spelling, loose(op.operand(0)).text,
                            stringLiteral(op.text(Attr::Text))));
  case OpKind::Temp: {
    const std::string tensor = declare(op.result());
    const Expression fill = literal(op.integer(Attr::Bits), op.result()->type.element);
    line(fmt::format("temp {}: {}{}", tensor, typeOf(op),
                     op.has(Attr::Bits) ? " = " + fill.text : ""));
    return spellAs(op.result(), tensor, {});
  }
  default: break;
  }
  if (op.enclosing(OpKind::Grid) || isInFunction_ || (op.is(OpKind::If) && op.results().empty()))
    return writeControl(op);

  // The host has no variables and no loops, but a function that it calls may.
  const std::string called = outline("compute", [&] {
    writeControl(op);
    std::vector<std::string> results;
    for (const ir::Value *result : op.results()) results.push_back(loose(result).text);
    line(fmt::format("return {}", fmt::join(results, ", ")));
  });
  writeResults(op, called);
}

void Writer::writeResults(const ir::Op &op, const std::string &value) {
  std::vector<std::string> names;
  for (const ir::Value *result : op.results())
    spellAs(result, names.emplace_back(declare(result)), result->type.shape);
  line(names.empty() ? value : fmt::format("let {} = {}", fmt::join(names, ", "), value));
}

void Writer::writeValue(const ir::Op &op) {
  const ir::Value *value = op.result();
  Expression made = spell(op);
  if (Variable *variable = placement_.isStatement(op) ? variableFor(op) : nullptr) {
    line(assignment(variable->name, made) + hintsOf(op));
    return hold(*variable, value);
  }
  if (startsVariable(value) && (op.enclosing(OpKind::Grid) || isInFunction_)) {
    made = exact(value);
    Variable &variable = scope().variables.emplace_back(Variable{declare(value), value->name});
    line(fmt::format("var {} = {}{}", variable.name, made.text, hintsOf(op)));
    return hold(variable, value);
  }
  const int64_t size = value->type == ir::Type::scalar(ElementType::I32) ? walkedSize(value) : 0;
  if (size > 0) made = span(value, size);
  if (made.isLiteral) made = exact(value);
  const std::string name = declare(value);
  line(fmt::format("let {} = {}{}", name, made.text, hintsOf(op)), name);
  spellAs(value, name, made.shape, size);
}

void Writer::writeInsert(const ir::Op &op) {
  const std::string part = loose(op.operand(1)).text;
  Variable *variable = carrierOf(op, 0, {});
  line(fmt::format("{}{} = {}", variable->name, slicesOf(op, op.operand(1)->type.shape), part));
  hold(*variable, op.result());
}

void Writer::writeScan(const ir::Op &op) {
  const size_t count = op.results().size();
  std::vector<std::string> parameters;
  const std::string body = scoped([&] {
    for (const char *side : {"earlier", "later"}) {
      const llvm::ArrayRef<ir::Value *> elements =
          op.body().arguments().slice(parameters.size() * count, count);
      const std::string parameter = parameters.emplace_back(declare(side));
      for (const auto [index, element] : llvm::enumerate(elements))
        spellAs(element, count == 1 ? parameter : fmt::format("{}[{}]", parameter, index), {});
    }
    writeOps(op.body());
    std::vector<std::string> results;
    for (const ir::Value *result : op.body().back()->operands())
      results.push_back(typed(result).text);
    line(fmt::format("return {}", fmt::join(results, ", ")));
  });
  std::vector<std::string> tiles;
  for (const ir::Value *tile : op.operands()) tiles.push_back(exact(tile).text);
  llvm::SmallVector<Expression, 4> arguments = {{defineFunction("combine", parameters, body)},
                                                {count == 1 ? tiles[0] : tuple(tiles)},
                                                {std::to_string(op.integer(Attr::Axis))}};
  if (op.has(Attr::Reverse)) arguments.push_back({"reverse = True"});
  writeResults(op, call("scan", arguments, {}).text);
}

void Writer::writePrint(const ir::Op &op) {
  std::vector<std::string> arguments;
  for (const auto [index, words] : llvm::enumerate(ir::printedWords(op))) {
    if (index > 0) arguments.push_back(exact(op.operand(index - 1)).text);
    // `print` puts a space between its arguments.
    if (const llvm::StringRef trimmed = llvm::StringRef(words).trim(' '); !trimmed.empty())
      arguments.push_back(stringLiteral(trimmed));
  }
  line(fmt::format("print({})", fmt::join(arguments, ", ")));
}

// ---- Variables ----

bool Writer::isFree(const Variable &variable, const ir::Op &op) const {
  return !variable.spellsIt || !placement_.isReadAfter(variable.holds, op);
}

void Writer::hold(Variable &variable, const ir::Value *value) {
  variable.holds = value;
  variable.spellsIt = true;
  spellAs(value, variable.name, value->type.shape);
}

/// The variable that the op's result ends in, or is named after, if that can take it now.
Writer::Variable *Writer::variableFor(const ir::Op &op) {
  const ir::Value *value = op.result();
  for (Variable &variable : scope().variables)
    if (variable.endsAs == value && isFree(variable, op)) return &variable;
  for (Variable &variable : scope().variables)
    if (!value->name.empty() && variable.sourceName == value->name &&
        variable.holds->type == value->type && !variable.isFinal() && isFree(variable, op))
      return &variable;
  return nullptr;
}

/// The variable for one result of a loop, a branch or an insert, which holds its first value.
Writer::Variable *Writer::carrierOf(const ir::Op &op, size_t result,
                                    llvm::ArrayRef<Variable *> taken) {
  const ir::Value *value = op.result(result), *initial = nullptr;
  const bool branches = op.is(OpKind::If);
  if (!branches) initial = op.operand(result + (op.is(OpKind::For) ? 1 : 0));
  for (const ir::Block *side : branches ? op.blocks() : llvm::ArrayRef<ir::Block *>())
    if (const ir::Value *yielded = side->back()->operand(result);
        !op.defines(yielded) || (yielded->definedBy(OpKind::Const) && !initial))
      initial = yielded;

  for (Variable &variable : scope().variables) {
    const bool suits = variable.holds == initial ||
                       (branches && (variable.endsAs == value ||
                                     (!value->name.empty() && variable.sourceName == value->name)));
    // A loop overwrites its variable before the next iteration reads the first value again.
    if (suits && variable.holds->type == value->type && !llvm::is_contained(taken, &variable) &&
        isFree(variable, op) &&
        (branches || !variable.spellsIt || !Placement::isReadWithin(variable.holds, op)))
      return &variable;
  }

  const ir::Type &type = value->type;
  std::string first = fmt::format("{}(0)", name(type.element));
  if (type.isTile())
    first = call("zeros",
                 {{fmt::format("{}[{}]", name(type.element), fmt::join(type.shape, ", "))}}, {})
                .text;
  if (initial) first = exact(initial).text;
  Variable &made = scope().variables.emplace_back(
      Variable{declare(value), value->name, initial ? initial : value, nullptr, false});
  line(fmt::format("var {} = {}", made.name, first));
  return &made;
}

void Writer::writeBlock(const ir::Block &block, llvm::ArrayRef<Variable *> variables) {
  const llvm::ArrayRef<ir::Value *> carried =
      block.arguments().take_back(std::min(variables.size(), block.arguments().size()));
  for (const auto [index, outer] : llvm::enumerate(variables)) {
    Variable &variable = scope().variables.emplace_back(*outer);
    variable.endsAs = block.back()->operand(index);
    if (!carried.empty()) hold(variable, carried[index]);
  }
  writeOps(block);
  writeYield();
}

/// One variable at a time, but for those that wait for each other.
void Writer::writeYield() {
  std::vector<std::pair<std::string, Expression>> left;
  for (const Variable &variable : scope().variables)
    if (variable.endsAs && !variable.isFinal())
      left.emplace_back(variable.name, loose(variable.endsAs));
  const auto isUnread = [&](const auto &one) {
    return llvm::none_of(left, [&](const auto &other) {
      return &other != &one && mentions(other.second.text, one.first);
    });
  };
  for (auto next = llvm::find_if(left, isUnread); next != left.end();
       next = llvm::find_if(left, isUnread)) {
    line(assignment(next->first, next->second));
    left.erase(next);
  }
  if (left.empty()) return;
  std::vector<std::string> values;
  for (const auto &[name, value] : left) values.push_back(value.text);
  line(fmt::format("{} = {}", llvm::join(llvm::make_first_range(left), ", "),
                   fmt::join(values, ", ")));
}

// ---- Control ----

void Writer::writeControl(const ir::Op &op) {
  std::vector<Variable *> variables;
  for (size_t result = 0; result < op.results().size(); ++result)
    variables.push_back(carrierOf(op, result, variables));
  if (op.is(OpKind::If)) {
    writeIf(op, variables);
  } else if (op.is(OpKind::While)) {
    writeWhile(op, variables);
  } else {
    std::string header = rangeOf(op, [&](ir::Value *bound) { return loose(bound); });
    const std::string body = scoped([&] {
      header = fmt::format("{} in {}", declareVariable(op), header);
      writeBlock(op.body(), variables);
    });
    line(fmt::format("for {}{} {{\n{}}}", header, hintsOf(op), body));
  }
  for (const auto [variable, result] : llvm::zip(variables, op.results())) hold(*variable, result);
}

void Writer::writeIf(const ir::Op &op, llvm::ArrayRef<Variable *> variables) {
  const Expression condition = loose(op.operand(0));
  const std::string ifTrue = scoped([&] { writeBlock(op.body(0), variables); });
  const std::string ifFalse = scoped([&] { writeBlock(op.body(1), variables); });
  if (ifTrue.empty() && !ifFalse.empty())
    line(fmt::format("if not {} {{\n{}}}", condition.base(), ifFalse));
  else if (!ifFalse.empty())
    line(fmt::format("if {} {{\n{}}} else {{\n{}}}", condition.text, ifTrue, ifFalse));
  else if (!ifTrue.empty())
    line(fmt::format("if {} {{\n{}}}", condition.text, ifTrue));
}

void Writer::writeWhile(const ir::Op &op, llvm::ArrayRef<Variable *> variables) {
  const ir::Block &test = op.body(0);
  std::string header = "True";
  const std::string body = scoped([&] {
    for (const auto [variable, argument] : llvm::zip(variables, test.arguments()))
      spellAs(argument, variable->name, argument->type.shape);
    if (needsNoStatement(test)) {
      header = loose(test.back()->operand(0)).text;
    } else {
      writeOps(test);
      line(fmt::format("if not {} {{ break }}", loose(test.back()->operand(0)).base()));
    }
    writeBlock(op.body(1), variables);
  });
  line(fmt::format("while {}{} {{\n{}}}", header, hintsOf(op), body));
}

std::string Writer::rangeOf(const ir::Op &loop, llvm::function_ref<Expression(ir::Value *)> bound) {
  const ir::Op &range = *loop.operand(0)->def();
  const int64_t size = loop.integer(Attr::Span);
  const bool steps = size > 0 || ir::constantInt(range.operand(2)) != 1;
  llvm::SmallVector<Expression, 3> bounds;
  if (ir::constantInt(range.operand(0)) != 0 || (steps && size == 0))
    bounds.push_back(bound(range.operand(0)));
  bounds.push_back(bound(range.operand(1)));
  // The type of the variable follows from those of the bounds.
  if (bounds.back().isLiteral) bounds.back() = typed(range.operand(1));
  if (steps) bounds.push_back(bound(range.operand(2)));
  const Expression iterated = call(size > 0 ? "tiles" : "range", bounds, {});
  return loop.has(Attr::Reverse) ? call("reversed", iterated, {}).text : iterated.text;
}

std::string Writer::declareVariable(const ir::Op &loop) {
  const ir::Value *variable = loop.body().argument(0);
  const std::string name =
      variable->unused() ? "_" : declare(variable->name.empty() ? "i" : variable->name);
  spellAs(variable, name, {}, loop.integer(Attr::Span));
  return name;
}

/// No statement can stand between a grid's ranges, so what they compute is spelled within them,
/// and again in the body if that needs it.
void Writer::writeGrid(const ir::Op &op) {
  std::vector<std::string> iterations;
  const std::string body = scoped([&] {
    std::vector<const ir::Block *> outer;
    const auto writeOuter = [&] {
      for (const ir::Block *block : outer) writeOps(*block);
    };
    const auto bound = [&](ir::Value *value) {
      const bool isPlain = !op.defines(value) || !value->def() || ir::constantBits(value) ||
                           llvm::all_of(llvm::make_pointee_range(outer), needsNoStatement);
      if (isPlain) return loose(value);
      return Expression{outline("bound", [&] {
        writeOuter();
        line("return " + loose(value).text);
      })};
    };
    const ir::Block *block = &op.body();
    for (const ir::Op *range = nullptr;
         (range = block->back()->previous()) && range->is(OpKind::Parallel);
         block = &range->body()) {
      outer.push_back(block);
      const std::string iterated = rangeOf(*range, bound);
      iterations.push_back(fmt::format("{} in {}", declareVariable(*range), iterated));
    }
    writeOuter();
    writeOps(*block);
  });
  line(fmt::format("grid {}{} {{\n{}}}", fmt::join(iterations, ", "), hintsOf(op), body));
}

} // namespace tkc::unparse
