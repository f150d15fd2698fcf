// Makes one loop of a nest that only multiplies what it loads, as a convolution's taps do. Its MMAs
// then run on from one iteration into the next, where each inner loop would have ended in a wait.
//
//   for r in 3 {                       for _ in 3 * n {
//     for c in n { acc += ... }   =>     acc += ...
//   }                                    r, c = c + 1 == n ? (r + 1, 0) : (r, c + 1)
//                                      }
//
// Needs: mmas, and counts hoisted. Ensures: nothing more.
#include "analysis/Ranges.h"
#include "transform/Transforms.h"

namespace tkc::passes {
namespace {

using enum OpKind;

bool isArithmetic(const Op &op) {
  return (op.has(ir::kElementwise) || op.is(Const)) && op.result()->type.isScalar();
}

bool multipliesLoads(const Op &loop) {
  return containsOp(loop.body(), Mma) && llvm::all_of(loop.body(), [](const Op &op) {
           return isArithmetic(op) ||
                  llvm::is_contained({Load, Reshape, Slice, Mma, Yield}, op.kind);
         });
}

bool isPlainLoop(const Op &op) {
  return op.is(For) && !op.has(Attr::Exits) && op.operand(0)->type.element == ElementType::I32;
}

/// Whether `inner` ends the body of a loop that carries just what it does, after only arithmetic.
bool fillsParent(const Op &inner) {
  const Op &outer = *inner.parentOp();
  if (!isPlainLoop(outer) || !outer.hints.empty() || inner.next() != outer.body().back() ||
      inner.results() != inner.next()->operands() ||
      inner.operands().drop_front() != outer.body().arguments().drop_front())
    return false;
  for (const Op *op = outer.body().front(); op != &inner; op = op->next())
    if (!isArithmetic(*op)) return false;
  return llvm::all_of(inner.operands().drop_front(),
                      [](const Value *value) { return value->uses().size() == 1; });
}

/// The loops that can become one with `innermost`, from that outwards.
llvm::SmallVector<Op *> nestOf(Op &innermost) {
  llvm::SmallVector<Op *> nest = {&innermost};
  Ranges ranges;
  Wide most = ranges.of(innermost.operand(0)).most;
  while (fillsParent(*nest.back())) {
    Op *outer = nest.back()->parentOp();
    most *= ranges.of(outer->operand(0)).most;
    if (most > INT32_MAX ||
        llvm::any_of(nest, [&](const Op *loop) { return outer->defines(loop->operand(0)); }))
      break;
    nest.push_back(outer);
  }
  return nest;
}

/// The counters are carried, since divisions would take the loader as long as an iteration lasts.
void collapse(llvm::ArrayRef<Op *> nest) {
  Op &loop = *nest.front(), &outermost = *nest.back();
  const size_t results = loop.results().size();
  Builder before(&outermost), end(loop.body().back());
  Value *zero = before.i32(0), *total = before.i32(1), *carry = total;
  for (const Op *level : nest) {
    Value *count = level->operand(0), *iteration = level->body().argument(0);
    total = before.elementwise(Mul, {total, before.elementwise(Max, {count, zero})});
    const Carried counter = Carried::add(loop, zero);
    counter.argument()->name = std::exchange(iteration->name, "step");
    iteration->replaceUsesWith(counter.argument());
    Value *next = end.elementwise(Add, {counter.argument(), carry}),
          *wraps = end.elementwise(Eq, {next, count});
    counter.setNext(level == &outermost ? next : end.elementwise(Select, {wraps, zero, next}));
    carry = end.cast(wraps, ElementType::I32);
  }

  loop.setOperand(0, total);
  for (size_t i = 1; i <= results; ++i) loop.setOperand(i, outermost.operand(i));
  for (auto [inner, outer] : llvm::zip(nest, nest.drop_front())) {
    while (inner->previous()) inner->previous()->moveBefore(loop.body().front());
    outer->body().back()->setOperands({});
  }
  loop.moveBefore(&outermost);
  outermost.replaceWith(loop.results().take_front(results));
}

} // namespace

void collapseLoops(GridContext &grid) {
  std::vector<Op *> loops = ir::collect(grid.body(), For);
  llvm::erase_if(loops,
                 [](const Op *loop) { return !isPlainLoop(*loop) || !multipliesLoads(*loop); });
  bool changed = false;
  for (Op *loop : loops) {
    const llvm::SmallVector<Op *> nest = nestOf(*loop);
    if (nest.size() > 1) collapse(nest);
    changed |= nest.size() > 1;
  }
  if (!changed) return;
  simplify(grid);
  hoist(grid);
}

} // namespace tkc::passes
