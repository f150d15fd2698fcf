// Branches, loops and grids.
#include "check/Checker.h"
#include "check/Conversions.h"
#include "check/IndexArithmetic.h"
#include "check/Spans.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/SaveAndRestore.h"

namespace tkc::check {
namespace {

using namespace syntax;
using enum ElementType;

bool mayReturn(const Block &block) {
  return llvm::any_of(block.statements, [](const Stmt *statement) {
    const auto *branching = statement->as<IfStmt>();
    const auto *loop = statement->as<ForStmt>();
    return statement->as<ReturnStmt>() || (loop && mayReturn(loop->body)) ||
           (branching && llvm::any_of(branching->branches, [](const IfStmt::Branch &branch) {
              return mayReturn(branch.body);
            }));
  });
}

/// What counts from 0 behind a loop's variable: `k_iteration`.
std::string counterName(const Identifier &variable, std::string_view unit) {
  return variable.text == "_" ? std::string(unit) : fmt::format("{}_{}", variable.text, unit);
}

/// A grid variable's count as an i32, checked if it may not fit.
ir::Value *narrowCount(ir::Builder &builder, ir::Value *count, const Identifier &variable) {
  if (count->type.element == I32) return count;
  ExactArithmetic exact(builder);
  ir::Value *narrowed = exact.saturate(exact.of(count), I32);
  ir::Value *same = builder.elementwise(ir::OpKind::Eq, {builder.cast(narrowed, I64), count});
  ir::Op *owner = builder.block().parent();
  const bool onHost = owner->is(ir::OpKind::Grid);
  builder.create(onHost ? ir::OpKind::Require : ir::OpKind::Assert, same)
      ->set(ir::Attr::Text, fmt::format("`{}` takes at most 2^31 - 1 values", variable.text));
  if (onHost)
    for (ir::Op *op : builder.block().snapshot()) op->moveBefore(owner);
  return narrowed;
}

/// For a step of at least 1.
Integer constantIterations(const Object &start, const Object &stop, const Object &step) {
  return std::max<Integer>(-floorDivide(start.integer() - stop.integer(), step.integer()), 0);
}

} // namespace

void Checker::executeBranches(llvm::ArrayRef<IfStmt::Branch> branches) {
  for (auto [index, branch] : llvm::enumerate(branches)) {
    const Operand condition = branch.condition ? evaluate(*branch.condition) : Operand(true, {});
    const bool valid = checkCondition(emitter_, condition, "a condition");
    if (!valid && !condition.value()) {
      // It may be a constant, and then a branch that it rules out need not make sense.
      if (llvm::any_of(branches, [](const IfStmt::Branch &each) { return mayReturn(each.body); }) &&
          frame_->function)
        frame_->result = Object();
      return;
    }
    if (const bool *known = condition.as<bool>()) {
      if (!*known) continue;
      execute(branch.body);
      return;
    }
    const Block &body = branch.body;
    const llvm::ArrayRef<IfStmt::Branch> rest = branches.drop_front(index + 1);
    emitBranch(
        condition.value(), condition.location, [&] { execute(body); },
        [&] { executeBranches(rest); });
    return;
  }
}

void Checker::emitBranch(ir::Value *condition, Location where, llvm::function_ref<void()> ifTrue,
                         llvm::function_ref<void()> ifFalse) {
  ir::Op *op = emitter_.at(where).create(ir::OpKind::If, condition);
  emitter_.countOperation(where);
  std::array<Flow, 2> flows;
  std::array<Regions::Uses, 2> uses;
  for (const size_t side : {0, 1}) {
    const llvm::SaveAndRestore own(frame_->flow, frame_->flow ? &flows[side] : nullptr);
    uses[side] = within(op->body(side), false, side == 0 ? ifTrue : ifFalse);
  }
  finishIf(*op, uses[0], uses[1]);
  if (frame_->flow) *frame_->flow = joinFlows(emitter_, *op, flows[0], flows[1]);
}

Object Checker::executeIteration(const Block &body) {
  Flow flow;
  const llvm::SaveAndRestore inLoop(frame_->flow, &flow);
  execute(body);
  if (flow.goesOn.value() != flow.running.value()) discard(flow.goesOn);
  return flow.running;
}

void Checker::executeLoopBody(const Block &body, ir::Op &loop, Variable &running) {
  const Object goesOn = executeIteration(body);
  if (sameConstant(goesOn, true)) return;
  running = {"running", ir::Builder(&loop).constant(Bool, 1), regions_.depth() - 1};
  regions_.assign(running, cast(emitter_, {goesOn, loop.location}, Bool));
}

void Checker::executeWhile(const WhileStmt &loop, const Hints &hints) {
  const Location where = locate(loop.first.range);
  ir::Op *op = emitter_.at(where).create(ir::OpKind::While);
  op->hints = hints;
  emitter_.countOperation(where);
  bool neverRuns = false;
  const Regions::Uses tested = within(op->body(0), true, [&] {
    const Operand condition = evaluate(*loop.condition);
    if (!checkCondition(emitter_, condition, "a condition")) return;
    neverRuns = sameConstant(condition, false);
    ir::Value *holds = cast(emitter_, condition, Bool);
    emitter_.at(condition.location).create(ir::OpKind::Condition, holds);
  });
  Variable running;
  finishWhile(*op, tested, within(op->body(1), true, [&] {
    if (!neverRuns) executeLoopBody(loop.body, *op, running);
  }));
  if (running.value && emitter_.errors() == 0 && !emitter_.stopped())
    stopWhileEarly(emitter_, *op, running);
}

std::optional<Checker::LoopRange> Checker::evaluateRange(const Expr &expr) {
  const Descent descent(*this, expr.range);
  const Location where = locate(expr.range);
  const auto *call = expr.as<CallExpr>();
  const auto *callee = call ? call->callee->as<NameExpr>() : nullptr;
  const auto *method = call ? call->callee->as<MemberExpr>() : nullptr;
  const std::string_view name = callee ? callee->name.text : method ? method->member.text : "";
  if (!descent || (method && refuseForeignModule(*method))) return std::nullopt;
  if (name != "range" && name != "tiles" && name != "reversed") {
    const Operand other = evaluate(expr);
    if (!other.valid()) return std::nullopt;
    const Failure failure = emitter_.error(
        where, "bad-range",
        "a loop or grid runs over `range(...)`, `tiles(...)` or `reversed(...)`, but {}",
        whatIs(other));
    if (other.tuple())
      return failure.help("write `const for i in range({})`, and index the tuple",
                          other.tuple()->elements.size());
    return other.isIntegerScalar() ? failure.help("write `range({})`", brief(other)) : failure;
  }

  llvm::SmallVector<NamedExpr, 3> arguments;
  if (method) arguments.push_back({{}, method->base});
  llvm::append_range(arguments, call->arguments);
  const size_t count = arguments.size();
  const size_t least = name == "tiles" ? 2 : 1, most = name == "reversed" ? 1 : 3;
  if (count < least || count > most || !arguments.back().name.text.empty()) {
    const char *forms = name == "range"
                            ? "`range(stop)`, `range(start, stop)` or `range(start, stop, step)`"
                            : "`tiles(stop, SIZE)` or `tiles(start, stop, SIZE)`";
    return emitter_.error(where, "bad-range", "`{}` is written {}", name,
                          name == "reversed" ? "`reversed(range(...))` or `reversed(tiles(...))`"
                                             : forms);
  }
  if (name == "reversed") {
    std::optional<LoopRange> range = evaluateRange(*arguments[0].value);
    if (range) range->reversed = !range->reversed;
    return range;
  }

  llvm::SmallVector<Operand, 3> bounds;
  bool valid = true;
  for (const NamedExpr &argument : arguments)
    valid &=
        checkIntegerScalar(emitter_, bounds.emplace_back(evaluate(*argument.value)),
                           name == "range" ? "an argument of `range`" : "an argument of `tiles`");
  if (!valid) return std::nullopt;
  if (count == least) bounds.insert(bounds.begin(), {Integer(0), where});
  if (bounds.size() < 3) bounds.emplace_back(Integer(1), where);
  LoopRange range{where, bounds[0], bounds[1], bounds[2]};
  if (name == "range") return range;
  const std::optional<int64_t> size = tileExtent(emitter_, range.step, "the size of a tile");
  if (!size) return std::nullopt;
  range.spanSize = *size;
  return range;
}

std::optional<Checker::Iterations> Checker::countIterations(const LoopRange &range) {
  const bool wide = llvm::is_contained(
      {indexType(range.start), indexType(range.stop), indexType(range.step)}, I64);
  const ElementType type = wide ? I64 : I32;
  ir::Value *start = asIndex(emitter_, range.start, type),
            *stop = asIndex(emitter_, range.stop, type),
            *step = asIndex(emitter_, range.step, type);
  if (!start || !stop || !step) return std::nullopt;
  const bool advances = !range.step.isNumber() || range.step.integer() >= 1;
  if (!advances)
    emitter_
        .add({Severity::Warning, range.step.location, "step-below-one",
              fmt::format("a step of {} is a fault, and gives no iterations", spell(range.step))})
        .help("to count down, write `reversed(range(start, stop))`");
  ir::Builder &builder = emitter_.at(range.location);
  if (!advances || !range.start.isNumber() || !range.stop.isNumber() || !range.step.isNumber())
    return Iterations{start, step, builder.elementwise(ir::OpKind::TripCount, {start, stop, step})};
  const Integer count =
      std::min(constantIterations(range.start, range.stop, range.step), rangeOf(type).second);
  return Iterations{start, step, builder.constant(type, static_cast<Bits>(count))};
}

void Checker::declareLoopVariable(const Identifier &name, const LoopRange &range,
                                  const Iterations &iterations, ir::Value *iteration) {
  ir::Builder &builder = emitter_.at(locate(name.range));
  ir::Value *advance =
      wrapping(builder, ir::OpKind::Mul, builder.cast(iteration, iterations.step->type.element),
               iterations.step);
  ir::Value *value = wrapping(builder, ir::OpKind::Add, iterations.start, advance);
  declare(Local::Kind::LoopVariable, name,
          range.spanSize > 0 ? Object(Span{value, range.spanSize}) : Object(value));
}

void Checker::executeFor(const ForStmt &loop, const Hints &hints) {
  if (loop.unrolled()) {
    executeUnrolled(loop);
    return;
  }
  const Identifier &name = loop.iteration.variable;
  const std::optional<LoopRange> range = evaluateRange(*loop.iteration.range);
  const std::optional<Iterations> iterations = range ? countIterations(*range) : std::nullopt;
  const Location where = locate(loop.first.range);
  ir::Builder &builder = emitter_.at(where);
  ir::Op *op = builder.forLoop(iterations ? iterations->count : builder.i32(0), {});
  op->set(ir::Attr::Variable, std::string(name.text));
  if (range && range->spanSize > 0) op->set(ir::Attr::Span, range->spanSize);
  op->hints = hints;
  emitter_.countOperation(where);
  Variable running;
  finishFor(*op, within(op->body(), true, [&] {
    ir::Value *iteration = op->body().argument(0);
    if (iterations && range->reversed) {
      ir::Builder outside(op);
      ir::Value *last =
          wrapping(outside, ir::OpKind::Sub, iterations->count, outside.number(iteration->type, 1));
      iteration = wrapping(emitter_.at(locate(name.range)), ir::OpKind::Sub, last, iteration);
    }
    if (iterations)
      declareLoopVariable(name, *range, *iterations, iteration);
    else
      declare(Local::Kind::LoopVariable, name, {});
    nameValue(op->body().argument(0), counterName(name, "iteration"));
    executeLoopBody(loop.body, *op, running);
  }));
  if (running.value) stopForEarly(*op, running);
}

void Checker::executeUnrolled(const ForStmt &loop) {
  const std::optional<LoopRange> range = evaluateRange(*loop.iteration.range);
  const auto skip = [&] { frame_->resultUnknown |= mayReturn(loop.body); };
  if (!range) return skip();
  for (const Operand *bound : {&range->start, &range->stop, &range->step}) {
    if (bound->isNumber()) continue;
    emitter_
        .error(bound->location, "not-constant",
               "a `const for` is unrolled, so its range must be constant, but {}", whatIs(*bound))
        .help("write `for` without `const`");
    return skip();
  }
  if (range->step.integer() < 1) {
    emitter_
        .error(range->step.location, "bad-range", "the step of a range must be at least 1, not {}",
               spell(range->step))
        .help("to count down, write `reversed(range(start, stop))`");
    return skip();
  }
  if (!loop.body.statements.empty() && loop.body.statements.back()->as<ReturnStmt>()) {
    emitter_.error(locate(loop.body.statements.back()->first.range), "misplaced-return",
                   "`return` cannot end the body of a loop");
    return skip();
  }
  const Integer count = constantIterations(range->start, range->stop, range->step);
  if (count > kMaxOperations) {
    emitter_
        .error(range->location, "program-too-large",
               "this unrolls {} times, and the limit is a million operations", spell(count))
        .help("write `for` without `const`");
    return skip();
  }

  const size_t errors = emitter_.errors();
  Object running = true;
  for (Integer iteration = 0;
       iteration < count && !frame_->result && !sameConstant(running, false) &&
       emitter_.spend(kStepsPerExpansion, range->location);
       ++iteration) {
    // Later iterations would only repeat an error, with other numbers.
    if (emitter_.errors() > errors) return skip();
    const Operand value(
        range->start.integer() +
            ((range->reversed ? count - 1 - iteration : iteration) * range->step.integer()),
        range->location);
    Object variable = value;
    if (range->spanSize > 0) {
      ir::Value *start = asIndex(emitter_, value, indexType(value));
      variable = start ? Object(Span{start, range->spanSize, true}) : Object();
    }
    const Frame::Scope scope(*frame_);
    declare(Local::Kind::LoopVariable, loop.iteration.variable, variable);
    if (!running.value()) {
      running = executeIteration(loop.body);
      continue;
    }
    // Each iteration has an `if` of its own, so that a long loop does not nest.
    Flow after;
    const llvm::SaveAndRestore betweenIterations(frame_->flow, &after);
    emitBranch(
        running.value(), range->location,
        [&] {
          const Object still = executeIteration(loop.body);
          *frame_->flow = {still, still};
        },
        [&] { *frame_->flow = {false, false}; });
    running = after.running;
  }
  discard(running);
}

void Checker::executeGrid(const GridStmt &grid, const Hints &hints) {
  ir::Op *op = emitter_.at(locate(grid.first.range)).create(ir::OpKind::Grid);
  op->hints = hints;
  emitter_.countOperation(op->location);
  const Emitter::Into into(emitter_, op->body());
  const llvm::SaveAndRestore<Flow *> outsideLoops(frame_->flow, nullptr);
  const auto isTensor = [&](std::string_view name) {
    const Local *local = frame_->find(name);
    return local && local->object.tensor();
  };
  if (indexesAny(*grid.iterations.front().range, isTensor))
    executeOnDevice(grid, *op);
  else
    executeParallel(grid, 0);
  emitter_.at(op->location).yield();
  checkRangeReads(emitter_, *op);
}

void Checker::executeOnDevice(const GridStmt &grid, ir::Op &op) {
  for (ir::Hint &hint : op.hints)
    if (hint.kind == ir::HintKind::Cluster || hint.kind == ir::HintKind::Descending)
      hint.values.insert(hint.values.begin(), hint.kind == ir::HintKind::Cluster ? 1 : 0);
  ir::Builder &builder = emitter_.at(op.location);
  ir::Op *once = builder.create(ir::OpKind::Parallel, builder.i32(1));
  once->body().addArgument(ir::Type::scalar(I32));
  const llvm::SaveAndRestore stage(emitter_.stage, Stage::Range);
  within(once->body(), false, [&] {
    executeParallel(grid, 0);
    emitter_.at(op.location).yield();
  });
}

void Checker::executeParallel(const GridStmt &grid, size_t level) {
  const Identifier &name = grid.iterations[level].variable;
  const std::optional<LoopRange> range = evaluateRange(*grid.iterations[level].range);
  const std::optional<Iterations> iterations = range ? countIterations(*range) : std::nullopt;
  const Location where = locate(name.range);
  ir::Builder &builder = emitter_.at(where);
  ir::Value *count = iterations ? narrowCount(builder, iterations->count, name) : builder.i32(0);
  ir::Op *op = builder.create(ir::OpKind::Parallel, count);
  if (range && range->reversed) op->set(ir::Attr::Reverse, 1);
  op->set(ir::Attr::Variable, std::string(name.text));
  if (range && range->spanSize > 0) op->set(ir::Attr::Span, range->spanSize);
  ir::Value *index = op->body().addArgument(count->type);

  const bool innermost = level + 1 == grid.iterations.size();
  const llvm::SaveAndRestore stage(emitter_.stage, innermost ? Stage::Item : Stage::Range);
  within(op->body(), false, [&] {
    if (iterations)
      declareLoopVariable(name, *range, *iterations, index);
    else
      declare(Local::Kind::LoopVariable, name, {});
    nameValue(index, counterName(name, range && range->spanSize > 0 ? "tile" : "iteration"));
    if (innermost)
      execute(grid.body);
    else
      executeParallel(grid, level + 1);
    emitter_.at(where).yield();
  });
}

} // namespace tkc::check
