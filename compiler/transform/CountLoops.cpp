// Gives loops the one form that later passes pipeline: a `for` with a trip count, which may also
// exit early, and whose counters follow from its iteration number.
//
//   while i < n and go { use(i); i += 64; go = ... }
//     =>   for j in trip_count(i0, n, 64) {exits} { use(i0 + j * 64); yield ... }
//
// Needs: nothing. Ensures: a `while` is left only if its condition has effects, or if it has no
// bound and nothing to pipeline.
#include "analysis/Affine.h"
#include "analysis/Slice.h"
#include "transform/Induction.h"
#include "transform/Transforms.h"

namespace tkc::passes {
namespace {

using enum OpKind;

/// Whether it may run where the program would not have run it, at little cost.
bool isCheapToRepeat(const Op &op) {
  const auto isDear = [](const Block *block) {
    return containsOp(*block, Matmul) || containsOp(*block, For);
  };
  return isRepeatable(op) && !op.is(Matmul) && !op.is(For) && llvm::none_of(op.blocks(), isDear);
}

/// `a and b`, like `a or b`, comes as a branch that may skip `b`. It does no harm to evaluate both.
bool flattenShortCircuit(Op &branch) {
  if (branch.results().size() != 1 || branch.result()->type != Type::scalar(ElementType::Bool) ||
      !isCheapToRepeat(branch))
    return false;
  Value *ifTrue = branch.body(0).back()->operand(0), *ifFalse = branch.body(1).back()->operand(0);
  const bool isAnd = ir::constantInt(ifFalse) == 0;
  if (!isAnd && ir::constantInt(ifTrue) != 1) return false;
  for (Block &second = branch.body(!isAnd); second.front() != second.back();)
    second.front()->moveBefore(&branch);
  branch.replaceWith(Builder(&branch).elementwise(isAnd ? And : Or,
                                                  {branch.operand(0), isAnd ? ifTrue : ifFalse}));
  return true;
}

/// Those in `block` on which the condition that ends it depends.
bool flattenShortCircuits(Block &block) {
  const auto isCondition = [&](const Value *value) {
    return value->block() == &block && value->type == Type::scalar(ElementType::Bool);
  };
  const auto flattenOne = [&] {
    const BackwardSlice slice =
        *backwardSlice(block.back()->operand(0), isCondition, [](const Op &) { return true; });
    return llvm::any_of(slice.ops, [](Op *op) { return op->is(If) && flattenShortCircuit(*op); });
  };
  bool changed = false;
  while (flattenOne()) changed = true;
  return changed;
}

/// Takes from `parts` one that a counter of the loop comes to fail, and gives the trip count.
Value *takeBound(Op &loop, Values &parts) {
  AffineForms forms;
  for (const Carried carried : Carried::all(loop)) {
    const Type &type = carried.argument()->type;
    if (!type.isScalar() || !isInteger(type.element)) continue;
    const std::optional<int64_t> step =
        forms.of(carried.next())->distanceFrom(*forms.of(carried.argument()));
    if (!step) continue;
    const Counter counter{loop.body(0).argument(carried.index), carried.initial(), *step};
    for (Value *&part : parts)
      if (Value *count = iterationsUntilFalse(loop, counter, part))
        return parts.erase(&part), count;
  }
  return nullptr;
}

bool hasWorkToPipeline(const Block &body) {
  return llvm::any_of(ir::collect(body), [](const Op *op) {
    return op->is(Matmul) || (op->is(Load) && op->result()->type.isTile());
  });
}

/// Whether all of `parts` hold when the loop's variables have the values `state`.
Value *testWith(Builder b, const Op &loop, const Values &parts, llvm::ArrayRef<Value *> state) {
  ir::ValueMap map;
  for (auto [argument, value] : llvm::zip(loop.body(0).arguments(), state)) map[argument] = value;
  backwardSlice(loop, parts, isRepeatable)->cloneFor(b, map);
  Value *all = nullptr;
  for (Value *part : parts)
    all = all ? b.elementwise(And, {all, ir::lookup(map, part)}) : ir::lookup(map, part);
  return all;
}

bool convertWhile(Op &loop) {
  Block &test = loop.body(0), &body = loop.body(1);
  if (!llvm::all_of(test, [](const Op &op) { return op.is(Condition) || isRepeatable(op); }))
    return false;
  flattenShortCircuits(test);
  Values parts = conjunctsOf(test.back()->operand(0));
  Builder b(&loop);
  Value *count = takeBound(loop, parts);
  if (!count && !hasWorkToPipeline(body)) return false;
  if (!count) count = b.constant(ElementType::I64, ir::kUnbounded);

  const bool exits = !parts.empty();
  Values initial(loop.operands()), next(body.back()->operands());
  if (exits) {
    initial.insert(initial.begin(), testWith(b, loop, parts, loop.operands()));
    next.insert(next.begin(), testWith(Builder(body.back()), loop, parts, body.back()->operands()));
    body.back()->setOperands(next);
  }
  Op *counted = b.forLoop(count, initial);
  counted->hints = loop.hints;
  if (exits) counted->set(Attr::Exits, 1).body().argument(1)->name = "running";
  for (auto [old, fresh] :
       llvm::zip(body.arguments(), counted->body().arguments().drop_front(1 + exits))) {
    fresh->name = old->name;
    old->replaceUsesWith(fresh);
  }
  while (!body.empty()) body.front()->moveToEnd(counted->body());
  loop.replaceWith(counted->results().drop_front(exits));
  return true;
}

/// The `if` under which all of an iteration's work lies, if the loop ends when that is skipped.
Op *leadingExit(Op &loop) {
  Op *branch = soleBranchOf(loop);
  if (!branch) return nullptr;
  const Block &idle = branch->body(1);
  if (!llvm::all_of(idle, [](const Op &op) { return op.is(Yield) || op.is(Const); }))
    return nullptr;
  const auto ifSkipped = [&](const Value *value) {
    return value->def() == branch ? idle.back()->operand(value->index()) : value;
  };
  const Value *running = ifSkipped(Carried::running(loop).next());
  const bool ends = running == branch->operand(0) || ir::constantInt(running) == 0;
  return ends && llvm::all_of(llvm::drop_begin(Carried::all(loop)),
                              [&](const Carried carried) {
                                return carried.result()->unused() ||
                                       ifSkipped(carried.next()) == carried.argument();
                              })
             ? branch
             : nullptr;
}

/// A `break` at the top of a body becomes a test at the end of the iteration before.
bool testAtEnd(Op &loop) {
  Op *branch = leadingExit(loop);
  if (!branch || !hasWorkToPipeline(branch->body(0))) return false;
  Value *condition = branch->operand(0), *iteration = loop.body().argument(0);
  const std::optional<BackwardSlice> test = backwardSlice(loop, condition, isCheapToRepeat);
  if (!test) return false;
  const auto alsoTest = [&](Builder &b, Value *number, llvm::ArrayRef<Value *> state) {
    ir::ValueMap map = {{iteration, number}};
    for (auto [argument, value] : llvm::zip(loop.body().arguments().drop_front(), state))
      map[argument] = value;
    test->cloneFor(b, map);
    return b.elementwise(And, {state.front(), ir::lookup(map, condition)});
  };
  Builder before(&loop), end(loop.body().back());
  const Carried running = Carried::running(loop);
  Value *holds = Builder(branch).constant(ElementType::Bool, 1);
  running.setInitial(
      alsoTest(before, before.number(iteration->type, 0), loop.operands().drop_front()));
  if (running.next() == condition) running.setNext(holds);
  running.setNext(alsoTest(end, end.elementwise(Add, {iteration, end.number(iteration->type, 1)}),
                           loop.body().back()->operands()));
  branch->setOperand(0, holds);
  return true;
}

/// An exit that the iteration number alone decides becomes part of the trip count.
bool boundByExit(Op &loop) {
  if (loop.operand(0)->type.element != ElementType::I32) return false;
  const Carried running = Carried::running(loop);
  if (!running.result()->unused()) return false;
  Builder before(&loop), end(loop.body().back());
  Value *count = loop.operand(0), *rest = nullptr;
  for (Value *part : conjunctsOf(running.next())) {
    if (Value *last = iterationsUntilFalse(loop, part))
      count = before.elementwise(
          Min, {count,
                before.elementwise(Add, {before.elementwise(Min, {last, before.i32(INT32_MAX - 1)}),
                                         before.i32(1)})});
    else if (part != running.argument() && ir::constantInt(part) != 1)
      rest = rest ? end.elementwise(And, {rest, part}) : part;
  }
  if (count == loop.operand(0)) return false;
  if (!rest) {
    count = before.elementwise(Mul, {count, before.cast(running.initial(), ElementType::I32)});
    rest = before.constant(ElementType::Bool, 1);
    running.argument()->replaceUsesWith(rest);
    loop.unset(Attr::Exits);
  }
  loop.setOperand(0, count);
  running.setNext(rest);
  return true;
}

/// Takes one step towards the plainest form of a loop's exit.
bool simplifyExit(Op *loop) {
  return loop->has(Attr::Exits) &&
         (flattenShortCircuits(loop->body()) || testAtEnd(*loop) || boundByExit(*loop));
}

/// A variable of integers that every iteration moves by the same step. Loads that it steers can
/// then start before their iteration.
bool solveCounters(Op &loop) {
  bool changed = false;
  Value *iteration = loop.body().argument(0);
  for (const Carried carried : Carried::all(loop)) {
    Value *variable = carried.argument();
    const Op *move = carried.next()->def();
    if (!isInteger(variable->type.element) || !move || !(move->is(Add) || move->is(Sub)) ||
        move->operand(0) != variable)
      continue;
    Value *step = move->operand(1);
    if (const Op *splat = step->definedBy(Splat)) step = splat->operand(0);
    if (!step->type.isScalar() || (loop.defines(step) && !step->definedBy(Const))) continue;
    Builder b(loop.body().front());
    if (loop.defines(step)) step = b.constant(step->type.element, *ir::constantBits(step));
    Value *distance = b.elementwise(Mul, {b.cast(iteration, step->type.element), step});
    Value *now =
        b.elementwise(move->kind, {carried.initial(), b.broadcast(distance, variable->type.shape)});
    for (const Value *value : {distance, now}) value->def()->set(Attr::Wrap, 1);
    now->name = variable->name;
    variable->replaceUsesWith(now);
    changed = true;
  }
  return changed;
}

} // namespace

void countLoops(GridContext &grid) {
  bool changed = false;
  const std::vector<Op *> loops = ir::collect(grid.body(), While);
  for (Op *loop : llvm::reverse(loops)) changed |= convertWhile(*loop);
  for (Op *loop : ir::collect(grid.body(), For)) changed |= solveCounters(*loop);
  if (changed || !loops.empty()) simplify(grid);
  while (llvm::any_of(ir::collect(grid.body(), For), simplifyExit)) simplify(grid);
}

} // namespace tkc::passes
