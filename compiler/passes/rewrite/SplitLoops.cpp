// Gives the trips that need no mask a loop of their own, with no branch in it.
//
//   for j { a; if c(j) { mask }; b }   =>   while j < trips {
//                                             while j < trips and not c(j) { a; b; j += 1 }
//                                             if j < trips { a; mask; b; j += 1 }
//                                           }
//
// The condition may be any arithmetic on the trip number, so the masked trips may lie anywhere.
// Without the branch ptxas schedules the trip as one block, which is worth 4% in attention.
#include "passes/Passes.h"

#include "llvm/ADT/SetVector.h"

namespace tkc::passes {
namespace {

using enum OpKind;

/// Collects, in order, the ops of `loop` that make `value` from the trip number alone.
bool followsFromTrip(const Op &loop, const Value *value, llvm::SetVector<const Op *> &slice,
                     int depth = 0) {
  constexpr int kDeepest = 16;
  const Op *op = value->def();
  if (!loop.defines(value) || value == loop.body().argument(0) || slice.contains(op)) return true;
  return op && depth < kDeepest && (op->has(ir::kElementwise) || op->is(Const)) &&
         llvm::all_of(
             op->operands(),
             [&](const Value *operand) {
               return followsFromTrip(loop, operand, slice, depth + 1);
             }) &&
         slice.insert(op);
}

class Splitter {
public:
  Splitter(Op &loop, const Op &branch, llvm::ArrayRef<const Op *> test)
      : loop_(loop), branch_(branch), test_(test) {}

  void apply() {
    Builder b(&loop_);
    Values state(loop_.operands());
    state[0] = b.number(state[0]->type, 0);
    state[0]->name = loop_.body().argument(0)->name;
    Op *outer = b.whileLoop(state);
    Builder outerTest(outer->body(0), b.location), body(outer->body(1), b.location);
    outerTest.create(Condition, remains(outerTest, outer->body(0).argument(0)));

    Op *inner = body.whileLoop(outer->body(1).arguments());
    Builder innerTest(inner->body(0), b.location), plain(inner->body(1), b.location);
    Value *trip = inner->body(0).argument(0);
    ir::ValueMap map = {{loop_.body().argument(0), trip}};
    for (const Op *op : test_)
      innerTest.clone(*op, map)->unset(Attr::Exact); // It may be one past the last.
    Value *unmasked = innerTest.elementwise(Not, ir::lookup(map, branch_.operand(0)));
    innerTest.create(Condition, innerTest.elementwise(And, {remains(innerTest, trip), unmasked}));
    runTrip(plain, inner->body(1).arguments(), false);

    Op *more = body.create(If, remains(body, inner->result()));
    for (const Value *result : inner->results()) more->addResult(result->type)->name = result->name;
    Builder masked(more->body(0), b.location);
    runTrip(masked, inner->results(), true);
    Builder(more->body(1), b.location).yield(inner->results());
    body.yield(more->results());
    loop_.replaceWith(outer->results().drop_front());
  }

private:
  Value *remains(Builder &b, Value *trip) const {
    return b.elementwise(Lt, {trip, loop_.operand(0)});
  }

  void runTrip(Builder &b, llvm::ArrayRef<Value *> state, bool taken) const {
    ir::ValueMap map;
    for (auto [argument, value] : llvm::zip(loop_.body().arguments(), state)) map[argument] = value;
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
  llvm::ArrayRef<const Op *> test_;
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
      llvm::SetVector<const Op *> test;
      if (!op.is(If) || op.results().empty() || !op.result()->type.isTile() ||
          op.body(1).front() != op.body(1).back() || !followsFromTrip(*loop, op.operand(0), test))
        continue;
      Splitter(*loop, op, test.getArrayRef()).apply();
      break;
    }
  }
}

} // namespace tkc::passes
