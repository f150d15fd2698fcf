// Gives the iterations that need no mask a loop of their own, with no branch in it.
//
//   for j { a; if c(j) { mask }; b }   =>   while j < n {
//                                             while j < n and not c(j) { a; b; j += 1 }
//                                             if j < n { a; mask; b; j += 1 }
//                                           }
//
// The condition may be any arithmetic on the loop's scalars, so the masked iterations may lie
// anywhere. Without the branch ptxas schedules the body as one block, which is worth 4% in
// attention on an H100.
//
// Needs: split roles, since only the math role gains. Ensures: nothing more.
#include "analysis/Slice.h"
#include "lower/Lowerings.h"

namespace tkc::passes {
namespace {

using enum OpKind;

class Splitter {
public:
  Splitter(Op &loop, const Op &branch, const BackwardSlice &test)
      : loop_(loop), branch_(branch), test_(test) {}

  void apply() {
    Builder b(&loop_);
    Values state(loop_.operands());
    state[0] = b.number(state[0]->type, 0);
    state[0]->name = loop_.body().argument(0)->name;
    Op *outer = b.whileLoop(state);
    Builder outerTest(outer->body(0), b.location), body(outer->body(1), b.location);
    outerTest.create(Condition, remains(outerTest, outer->body(0).arguments()));

    Op *inner = body.whileLoop(outer->body(1).arguments());
    Builder innerTest(inner->body(0), b.location), plain(inner->body(1), b.location);
    ir::ValueMap map = stateOf(inner->body(0).arguments());
    test_.cloneFor(innerTest, map);
    Value *unmasked = innerTest.elementwise(Not, ir::lookup(map, branch_.operand(0)));
    innerTest.create(
        Condition,
        innerTest.elementwise(And, {remains(innerTest, inner->body(0).arguments()), unmasked}));
    runIteration(plain, inner->body(1).arguments(), false);

    Op *more = body.create(If, remains(body, inner->results()));
    for (const Value *result : inner->results()) more->addResult(result->type)->name = result->name;
    Builder masked(more->body(0), b.location);
    runIteration(masked, inner->results(), true);
    Builder(more->body(1), b.location).yield(inner->results());
    body.yield(more->results());
    loop_.replaceWith(outer->results().drop_front());
  }

private:
  /// Here `state` is the iteration number, and then the carried values.
  ir::ValueMap stateOf(llvm::ArrayRef<Value *> state) const {
    ir::ValueMap map;
    for (auto [argument, value] : llvm::zip(loop_.body().arguments(), state)) map[argument] = value;
    return map;
  }

  Value *remains(Builder &b, llvm::ArrayRef<Value *> state) const {
    Value *inRange = b.elementwise(Lt, {state[0], loop_.operand(0)});
    return loop_.has(Attr::Exits) ? b.elementwise(And, {inRange, state[1]}) : inRange;
  }

  void runIteration(Builder &b, llvm::ArrayRef<Value *> state, bool taken) const {
    ir::ValueMap map = stateOf(state);
    for (const Op &op : loop_.body()) {
      Op *copy = b.clone(op, map);
      if (&op == &branch_) copy->setOperand(0, Builder(copy).constant(ElementType::Bool, taken));
    }
    Builder end(b.block().back());
    Values next = {end.elementwise(Add, {state[0], end.number(state[0]->type, 1)})};
    next[0]->def()->set(Attr::Exact, 1);
    llvm::append_range(next, b.block().back()->operands());
    b.block().back()->setOperands(next);
  }

  Op &loop_;
  const Op &branch_;
  const BackwardSlice &test_;
};

} // namespace

void splitLoops(GridContext &grid) {
  const std::vector<Op *> loops = ir::collect(grid.body(), For);
  for (Op *loop : llvm::reverse(loops)) {
    // Groups that take turns have no slack in which to hide a branch.
    if (llvm::none_of(loop->body(), [](const Op &op) { return op.is(TakeTurn); }) ||
        llvm::any_of(loop->body().back()->operands(),
                     [](const Value *next) { return next->definedBy(Mma); }))
      continue;
    for (const Op &op : loop->body()) {
      if (!op.is(If) || op.results().empty() || !op.result()->type.isTile() ||
          op.body(1).front() != op.body(1).back() || containsOp(op.body(0), Mma))
        continue;
      const std::optional<BackwardSlice> test =
          backwardSlice(*loop, op.operand(0), [](const Op &step) {
            return (step.has(ir::kElementwise) || step.is(Const)) && step.result()->type.isScalar();
          });
      if (!test) continue;
      Splitter(*loop, op, *test).apply();
      break;
    }
  }
}

} // namespace tkc::passes
