// Makes one loop of a nest that only multiplies what it loads, as a convolution's taps do. Its MMAs
// then run on from one iteration into the next, where each inner loop would have ended in a wait.
//
//   for r in 3 { for c in n { acc += ... } }   =>   for i in 3 * n { r, c = i // n, i % n; acc +=
//   ... }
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

/// The loop that ends `outer`'s body and carries just what that does, with only arithmetic before.
Op *soleInnerLoop(const Op &outer) {
  Op *inner = outer.body().back()->previous();
  if (!inner || !isPlainLoop(outer) || !isPlainLoop(*inner) || !outer.hints.empty() ||
      outer.defines(inner->operand(0)) || inner->results() != outer.body().back()->operands() ||
      inner->operands().drop_front() != outer.body().arguments().drop_front() ||
      llvm::any_of(inner->operands().drop_front(),
                   [](const Value *value) { return value->uses().size() > 1; }))
    return nullptr;
  for (const Op *op = outer.body().front(); op != inner; op = op->next())
    if (!isArithmetic(*op)) return nullptr;
  return inner;
}

void collapse(Op &outer, Op &inner) {
  Builder before(&outer);
  const auto atLeast = [&](Value *count, int64_t least) {
    return before.elementwise(Max, {count, before.i32(least)});
  };
  Value *each = atLeast(inner.operand(0), 1), *iteration = inner.body().argument(0);
  Values operands(outer.operands());
  operands[0] =
      before.elementwise(Mul, {atLeast(outer.operand(0), 0), atLeast(inner.operand(0), 0)});

  Op *first = inner.body().front();
  Builder body(first);
  Value *within = body.elementwise(Mod, {iteration, each});
  iteration->replaceUsesIf(within, [&](ir::Use use) { return use.op != within->def(); });
  Value *round = body.elementwise(FloorDiv, {iteration, each});
  within->name = std::exchange(iteration->name, "step");
  round->name = outer.body().argument(0)->name;
  outer.body().argument(0)->replaceUsesWith(round);
  while (outer.body().front() != &inner) outer.body().front()->moveBefore(first);

  inner.setOperands(operands);
  inner.moveBefore(&outer);
  outer.body().back()->setOperands({});
  outer.replaceWith(inner.results());
}

} // namespace

void collapseLoops(GridContext &grid) {
  const std::vector<Op *> loops = ir::collect(grid.body(), For);
  bool changed = false;
  for (Op *outer : llvm::reverse(loops)) {
    Op *inner = soleInnerLoop(*outer);
    Ranges ranges;
    if (!inner || !multipliesLoads(*inner) ||
        ranges.of(outer->operand(0)).most * ranges.of(inner->operand(0)).most > INT32_MAX)
      continue;
    collapse(*outer, *inner);
    hoist(grid); // The next loop out may need the new count.
    changed = true;
  }
  if (changed) simplify(grid);
}

} // namespace tkc::passes
