// Turns an online softmax into a plain sum, as far as gradients go. This gives FlashAttention's
// backward pass, for any score and any mask.
//
//   m, total, acc = for n { ... }           m, total, acc = for n { ... }       only for its values
//   o = acc / total                   =>    lse = m + log(total)
//                                           total', acc' = for n { p = exp(s - lse); add p, p @ v }
//                                           o = acc' / total'
//
// Here `total'` is known to be 1, and `acc'` to be `acc / total`, which is `o`. So the backward
// kernel runs neither loop, and reads `o` and `lse`. The gradient of `total'` is FlashAttention's
// `delta`.
#include "analysis/Slice.h"
#include "grad/Keep.h"

namespace tkc::grad {
namespace {

/// Whether a row with no term may pass for one with a total of 1. It may unless some other gradient
/// depends on which it is.
bool mayIgnoreEmptyRows(const RescaledSums &loops) {
  const Op *loop = loops.references.back().loop;
  const auto comesAfter = [&](const Value *value) {
    return value->def() != loop && value->block()->parent() && isFloat(value->type.element);
  };
  const auto picksAmongSums = [&](ir::Use use) {
    while (use.op->is(Broadcast) && use.op->result()->uses().size() == 1)
      use = use.op->result()->uses()[0];
    return use.op->is(Select) && backwardSlice(use.op->operands().drop_front(), comesAfter,
                                               [](const Op &op) { return op.has(ir::kPure); });
  };
  return llvm::all_of(loops.emptinessTests, [&](const Value *test) {
    return llvm::all_of(test->uses(), picksAmongSums);
  });
}

Value *rateOf(Maths &b, const RescaledSums &loops) {
  Value *rate = b.number(Type::scalar(ElementType::F32), loops.rate);
  ValueMap map;
  for (Value *scale : loops.scales) {
    for (const Carried reference : loops.references)
      scale = recompute(b, scale, *reference.loop, map);
    rate = b.mul(rate, scale);
  }
  return rate;
}

Rescaling fixReference(const RescaledSums &loops) {
  const Carried last = loops.references.back();
  Maths b = Builder::after(last.loop);
  Value *rate = rateOf(b, loops);
  Rescaling rescaling{loops, last.result()};
  rescaling.infinity = b.mul(rate, INFINITY);
  // Without a product, the sums are as small as the reference, and cheap to save as they are.
  rescaling.isNormalised = loops.total && holdsProduct(*last.loop) && mayIgnoreEmptyRows(loops);
  for (const Carried sum : loops.sums) rescaling.sums.push_back(sum.result());
  if (!rescaling.isNormalised) return rescaling;

  Value *total = rescaling.sums[*loops.total];
  rescaling.reference =
      named(b.add(last.result(), b.div(b.apply(Log, {total}), rate)), last.result()->name);
  Value *share = b.where(b.apply(Eq, {total, 0}), 0, b.div(1, total));
  for (Value *&sum : rescaling.sums)
    sum = sum == total ? b.number(total->type, 1) : named(b.mul(sum, share), sum->name);
  return rescaling;
}

} // namespace

std::vector<Rescaling> addFixedReferences(const ir::Kernel &kernel) {
  std::vector<Rescaling> rescalings;
  llvm::SmallPtrSet<const Op *, 4> taken;
  const auto isTaken = [&](const Op *loop) {
    return llvm::any_of(taken, [&](const Op *other) { return other->contains(loop); });
  };
  for (Op *op : ir::collect(kernel.body)) {
    if (!ir::isLoop(*op) || isTaken(op)) continue;
    const std::optional<RescaledSums> loops = findRescaledSums(*op);
    const auto writes = [](Carried reference) { return !writesIn(reference.body()).empty(); };
    if (!loops || llvm::any_of(loops->references, writes)) continue;
    for (const Carried reference : loops->references) taken.insert(reference.loop);
    rescalings.push_back(fixReference(*loops));
  }
  return rescalings;
}

void makePlainSums(const Rescaling &rescaling) {
  const RescaledSums &loops = rescaling.loops;
  const Carried first = loops.references.front(), last = loops.references.back();
  Op *end = (rescaling.isNormalised ? rescaling.sums.back() : rescaling.infinity)->def();
  const auto isLater = [&](ir::Use use) {
    for (const Op *op = last.loop; op != end->next(); op = op->next())
      if (op->contains(use.op)) return false;
    return true;
  };
  llvm::SmallVector<llvm::SmallVector<ir::Use>> laterUses;
  for (const Value *result : last.loop->results())
    llvm::copy_if(result->uses(), std::back_inserter(laterUses.emplace_back()), isLater);
  const auto replace = [&](Carried carried, Value *value) {
    for (const ir::Use use : laterUses[carried.index]) use.op->setOperand(use.index, value);
  };

  Maths b = Builder::after(end);
  Value *reference = standIn(b, rescaling.reference, nullptr), *fixed = reference,
        *isEmpty = nullptr;
  replace(last, reference);
  if (rescaling.isNormalised) {
    isEmpty = b.apply(Eq, {b.apply(Abs, {reference}), INFINITY});
    fixed = standIn(b, named(b.where(isEmpty, rescaling.infinity, reference), reference->name),
                    nullptr);
  }

  // A sum that starts at `c` stands for `c * exp(m0)`, so the first reference has a gradient.
  ValueMap map;
  for (const Carried carried : loops.references) {
    Op *copy = b.clone(*carried.loop, map);
    const Carried own{copy, carried.index};
    own.argument()->replaceUsesWith(fixed);
    map.at(updatedValue(carried))->replaceUsesWith(fixed);
    own.setInitial(fixed);
  }
  for (const Value *fade : loops.fades) {
    Value *copy = map.at(fade);
    copy->replaceUsesWith(Builder(copy->def()).number(copy->type, 1));
  }
  Op *start = map.at(first.result())->def();
  for (const Carried sum : loops.firstSums) {
    if (isZero(sum.initial())) continue;
    Maths before(start);
    Value *drop = before.mul(before.sub(first.initial(), fixed), rateOf(before, loops));
    Carried{start, sum.index}.setInitial(before.mul(sum.initial(), before.apply(Exp, {drop})));
  }
  for (auto [sum, value] : llvm::zip(loops.sums, rescaling.sums)) {
    Value *plain = map.at(sum.result());
    // An empty row's result may be NaN, which must not reach the keys through `delta`.
    if (isEmpty && ir::constantNumber(value)) plain = b.where(isEmpty, 0, plain);
    replace(sum, standIn(b, value, plain));
  }
}

} // namespace tkc::grad
