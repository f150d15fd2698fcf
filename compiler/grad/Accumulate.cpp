// Sums in registers what a loop adds to one place again and again.
//
//   for m {                                       var dk = 0
//     atomic_add(dk[n], ds @ q[m] * scale)   =>   for m { dk += ds @ q[m] }
//   }                                             atomic_add(dk[n], dk * scale)
#include "analysis/Effects.h"
#include "analysis/Slice.h"
#include "grad/Passes.h"

namespace tkc::grad {
namespace {

/// The results of the sums that this pass has made.
using Sums = llvm::SmallPtrSet<const Value *, 8>;

bool isFixedIn(const Op &loop, llvm::ArrayRef<Value *> values) {
  return invariantSlice(loop, values, [](const Op &op) { return op.blocks().empty(); }).has_value();
}

/// `sum + term`, in the form that lets each product add straight into the sum.
Value *addTerm(Maths &b, Value *sum, Value *term) {
  const Op *op = term->uses().size() <= 1 ? term->definedBy(Add) : nullptr;
  return op ? addTerm(b, addTerm(b, sum, op->operand(0)), op->operand(1)) : b.add(sum, term);
}

/// The sum of `term` over the loop, made by `after`. Linear steps that are the same in every
/// iteration wait until then.
Value *sumOver(Op &loop, Maths &after, Value *term, const std::string &name, Sums &sums) {
  const Op *op = term->def();
  const bool isLinear =
      op && loop.defines(term) &&
      (op->is(Permute) || op->is(Reshape) ||
       (op->is(Mul) && scalarOf(op->operand(1)) && isFixedIn(loop, op->operand(1))));
  if (isLinear) {
    ValueMap map = {{op->operand(0), sumOver(loop, after, op->operand(0), name, sums)}};
    return recompute(after, term, loop, map);
  }
  const Carried sum = Carried::add(loop, Maths(&loop).zerosLike(term));
  sum.argument()->name = sum.result()->name = name;
  Maths b = loop.defines(term) && term->block() == &loop.body() ? afterDefinition(term)
                                                                : Builder(loop.body().back());
  // An inner loop's sum goes on from the outer one's.
  if (sums.contains(term)) Carried{term->def(), term->index()}.setInitial(sum.argument());
  sum.setNext(sums.contains(term) ? term : addTerm(b, sum.argument(), term));
  sums.insert(sum.result());
  return sum.result();
}

void accumulateIn(const Block &block, Sums &sums) {
  for (Op *loop : block.snapshot()) {
    for (const Block *inner : loop->blocks()) accumulateIn(*inner, sums);
    if (!loop->is(For)) continue;
    Maths after = Builder::after(loop);
    for (Op *op : loop->body().snapshot()) {
      if (!isBlindAddition(*op) || !isFixedIn(*loop, op->operands().drop_back())) continue;
      ValueMap map;
      for (Value *part : op->operands().drop_back()) recompute(after, part, *loop, map);
      const Access place = samePlaceIn(op->operand(0), *op, map);
      Value *term = op->operands().back();
      after.location = op->location;
      op->erase();
      after.addTo(place, sumOver(*loop, after, term, place.tensor->name + "_tile", sums));
    }
  }
}

} // namespace

void accumulate(ir::Kernel &kernel) {
  Sums sums;
  for (const Op *grid : gridsOf(kernel))
    if (isFreeToReorder(*grid)) accumulateIn(grid->body(), sums);
}

} // namespace tkc::grad
