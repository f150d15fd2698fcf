// Assignments to variables, to parts of them, and to tensors.
#include "check/Checker.h"
#include "check/Conversions.h"
#include "check/Operators.h"
#include "syntax/Suggest.h"

#include "llvm/ADT/STLExtras.h"

namespace tkc::check {
namespace {

using namespace syntax;

ir::OpKind updateOf(TokenKind op) {
  switch (op) {
  case TokenKind::PlusEqual: return ir::OpKind::Add;
  case TokenKind::MinusEqual: return ir::OpKind::Sub;
  case TokenKind::StarEqual: return ir::OpKind::Mul;
  default: return ir::OpKind::Div;
  }
}

std::string_view describe(Local::Kind kind) {
  switch (kind) {
  case Local::Kind::Parameter: return "a parameter";
  case Local::Kind::Constant: return "a constant";
  case Local::Kind::LoopVariable: return "a loop's variable";
  default: return "declared with `let`";
  }
}

} // namespace

void Checker::executeAssign(const AssignStmt &assign) {
  if (assign.op.kind != TokenKind::Equal) {
    executeUpdate(assign);
    return;
  }
  const std::vector<Operand> values =
      unpack(evaluate(*assign.value), *assign.value, assign.targets.size());
  for (auto [written, value] : llvm::zip(assign.targets, values))
    if (const std::optional<Target> target = evaluateTarget(*written)) assignTo(*target, value);
}

void Checker::executeUpdate(const AssignStmt &assign) {
  const std::optional<Target> target = evaluateTarget(*assign.targets.front());
  Object old;
  if (target && target->place) {
    old = load(emitter_, *target->place);
  } else if (target) {
    ir::Value *whole = read(target->variable->variable, target->location);
    if (!whole) return;
    old = target->part ? readPart(emitter_.at(target->location), whole, *target->part) : whole;
  }
  const size_t writes = emitter_.writes;
  const Operand amount = evaluate(*assign.value);
  if (!old.valid() || !amount.valid()) return;
  const Location where = locate(assign.op.range);
  // The old value need not be live while the amount is computed, unless that wrote to memory.
  if (target->place && emitter_.writes == writes)
    old.value()->def()->moveToEnd(emitter_.at(where).block());

  const Operation operation{updateOf(assign.op.kind), spelling(assign.op.kind), where};
  const Operand result(
      emitter_.admit(binary(emitter_, operation, {old, target->location}, amount), where),
      amount.location);
  if (!result.valid() || !checkUpdate(*target, old, operation, amount, result)) return;
  if (ir::Op *store = assignTo(*target, result)) store->set(ir::Attr::Update, 1);
}

bool Checker::checkUpdate(const Target &target, const Object &old, const Operation &operation,
                          const Operand &amount, const Object &result) {
  const ElementType type = old.element(), gives = result.element();
  const bool converts = target.place && (isFloat(type) || (isInteger(type) && isInteger(gives)));
  if (gives == type || converts) return true;
  const std::string written = brief(target.location);
  const Failure failure =
      emitter_.error(operation.location, "needs-cast", "`{}` holds {}, but this `{}` gives {}",
                     written, name(type), operation.spelling, name(gives));
  if (operation.kind == ir::OpKind::Div && isInteger(type) && isInteger(amount.element()))
    return failure.help("to divide integers, write `{0} = {0} // {1}`", written,
                        asBase(amount.location));
  if (target.place)
    return failure.help("convert the other side: `{}({})`", name(type), brief(amount));
  return failure
      .note(locate(target.variable->name.range), "a `var` keeps the type that it starts with")
      .help("start it as {}, or convert the other side: `{}({})`", name(gives), name(type),
            brief(amount));
}

std::optional<Checker::Target> Checker::evaluateTarget(const Expr &expr) {
  const Location where = locate(expr.range);
  if (const auto *name = expr.as<NameExpr>()) {
    Local *variable = findVariable(name->name, false);
    return variable ? std::optional(Target{where, variable}) : std::nullopt;
  }
  const auto &indexed = expr.to<IndexExpr>();
  const Operand base = evaluate(*indexed.base);
  std::optional<Indices> indices = evaluateIndices(indexed);
  if (!base.valid() || !indices) return std::nullopt;
  if (base.tensor()) {
    std::optional<Place> place = findPlace(emitter_, base, std::move(*indices), where);
    if (!place || !checkMayWrite(emitter_, *place)) return std::nullopt;
    return Target{where, nullptr, std::nullopt, std::move(place)};
  }
  const auto *name = indexed.base->as<NameExpr>();
  if (!name || base.tuple())
    return emitter_
        .error(base.location, "bad-assignment",
               "only a tensor or a `var` has parts that can be assigned, and {}", whatIs(base))
        .helpText(indexed.base->as<IndexExpr>()
                      ? "put all the indices in one pair of brackets: `t[i, j] = ...`"
                      : "");
  std::optional<TilePart> part = findPart(emitter_, base, std::move(*indices), where);
  Local *variable =
      part && checkAssignable(emitter_, *part) ? findVariable(name->name, true) : nullptr;
  return variable ? std::optional(Target{where, variable, std::move(part)}) : std::nullopt;
}

Local *Checker::findVariable(const Identifier &name, bool indexed) {
  const Location where = locate(name.range);
  Local *local = frame_->find(name.text);
  if (local && (local->kind == Local::Kind::Var || !local->object.valid()))
    return local->variable.value ? local : nullptr;
  if (local && local->object.tensor()) {
    emitter_
        .error(where, "bad-assignment", "`{}` is a tensor, and is written through its indices",
               name.text)
        .help("write `{}[...] = ...`", name.text);
  } else if (local) {
    const Failure failure = emitter_
                                .error(where, "not-a-variable", "{}`{}` cannot change: it is {}",
                                       indexed ? "the tile " : "", name.text, describe(local->kind))
                                .note(locate(local->name.range), "it is declared here");
    if (local->kind == Local::Kind::Let)
      failure.help("declare it with `var`");
    else
      failure.help("copy it into a variable: `var new_{0} = {0}`", name.text);
  } else if (const Declaration *global = frame_->module.find(name.text);
             global && global->constant) {
    emitter_.error(where, "not-a-variable", "`{}` cannot change: it is a constant", name.text)
        .note(global->location(), "it is declared here");
  } else {
    const std::string guess = didYouMean(name.text, frame_->names());
    const Failure failure = emitter_.error(where, "undeclared-variable",
                                           "`{}` is assigned, but not declared", name.text);
    if (const std::optional<Range> ended = frame_->lastDeclaration(name.text))
      failure.note(locate(*ended), "this `{}` ended with its block", name.text);
    failure.help("{0}write `let {1} = ...`, or `var {1} = ...` if it changes later",
                 guess.empty() ? "" : guess + " If not, ", name.text);
    // Python would keep the name after the block, so its later uses are no news either.
    declare(Local::Kind::Var, name, {});
    unknownNames_.insert({frame_->function, name.text});
  }
  return nullptr;
}

ir::Op *Checker::assignTo(const Target &target, const Operand &value) {
  if (target.place) return write(emitter_, ir::OpKind::Store, *target.place, value);
  Variable &variable = target.variable->variable;
  const ir::Type type = variable.value->type;
  ir::Value *converted =
      convertForVariable(emitter_, value, type.element, fmt::format("`{}`", variable.name));
  if (converted && type.isScalar() && product(value.shape()) > 1) {
    emitter_
        .error(value.location, "rank-mismatch", "`{}` is {}, but `{}` is a scalar", brief(value),
               spellShape(value.shape()), variable.name)
        .note(locate(target.variable->name.range), "a `var` keeps the shape that it starts with")
        .help("start it as a tile, such as `zeros({})`", spellType(type.element, value.shape()));
    return nullptr;
  }
  ir::Value *assigned =
      broadcastToPlace(emitter_, converted, value.location,
                       target.part ? target.part->shape : type.shape, target.location);
  ir::Value *whole = read(variable, target.location);
  if (!assigned || !whole) return nullptr;
  if (target.part) {
    assigned = replacePart(emitter_.at(target.location), whole, *target.part, assigned);
    emitter_.countOperation(target.location);
  }
  nameValue(assigned, variable.name);
  regions_.assign(variable, assigned);
  return nullptr;
}

} // namespace tkc::check
