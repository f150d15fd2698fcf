#include "transform/Induction.h"

#include "analysis/Affine.h"
#include "analysis/Ranges.h"
#include "analysis/Slice.h"

namespace tkc::passes {
namespace {

using enum OpKind;

/// `less < greater`, or `less <= greater`.
struct Inequality {
  Value *less, *greater;
  bool strict;
  int64_t closingRate; ///< By how much each iteration narrows the gap.
};

std::optional<Inequality> inequalityOf(const Op &loop, const Counter &counter, Value *comparison) {
  const Op *op = comparison->def();
  if (!op || op->kind < Lt || op->kind > Ge ||
      !llvm::is_contained({ElementType::I32, ElementType::I64}, op->operand(0)->type.element))
    return std::nullopt;
  const bool leftIsLess = op->is(Lt) || op->is(Le);
  Inequality found{op->operand(!leftIsLess), op->operand(leftIsLess), op->is(Lt) || op->is(Gt)};
  AffineForms forms;
  const auto rise = forms.strideIn(loop, found.less, counter.argument, counter.step),
             other = forms.strideIn(loop, found.greater, counter.argument, counter.step);
  if (!rise || !other || std::abs(*rise - *other) > INT32_MAX) return std::nullopt;
  found.closingRate = *rise - *other;
  return found;
}

/// What `value` is in the first iteration; null if that takes more than the counter.
Value *inFirstIteration(Op &loop, const Counter &counter, Value *value) {
  const std::optional<BackwardSlice> slice = backwardSlice(loop, value, isScalarWork);
  if (!slice || slice->arguments.size() > slice->arguments.count(counter.argument)) return nullptr;
  Builder before(&loop);
  ir::ValueMap map = {{counter.argument, counter.initial}};
  slice->cloneFor(before, map);
  return ir::lookup(map, value);
}

} // namespace

Values conjunctsOf(Value *condition) {
  Values parts, open = {condition};
  while (!open.empty()) {
    Value *part = open.pop_back_val();
    if (const Op *both = part->definedBy(And); both && part->uses().size() <= 1)
      open.append({both->operand(1), both->operand(0)});
    else
      parts.push_back(part);
  }
  return parts;
}

Value *iterationsUntilFalse(Op &loop, const Counter &counter, Value *comparison) {
  const std::optional<Inequality> test = inequalityOf(loop, counter, comparison);
  if (!test || test->closingRate <= 0) return nullptr;
  Value *start = inFirstIteration(loop, counter, test->less),
        *stop = inFirstIteration(loop, counter, test->greater);
  if (!start || !stop) return nullptr;
  Builder b(&loop);
  const auto number = [&](int64_t value) {
    return b.constant(start->type.element, static_cast<Bits>(value));
  };
  if (!test->strict) { // One end moves out by 1, if it has the room.
    const Wide limit = Wide{1} << (bitWidth(start->type.element) - 1);
    if (Ranges().of(stop).most < limit - 1)
      stop = b.elementwise(Add, {stop, number(1)});
    else if (Ranges().of(start).least > -limit)
      start = b.elementwise(Sub, {start, number(1)});
    else
      return nullptr;
  }
  if (test->closingRate == 1 && ir::constantInt(start) == 0) return stop;
  return b.elementwise(TripCount, {start, stop, number(test->closingRate)});
}

Value *iterationsUntilFalse(Op &loop, Value *comparison) {
  Builder b(&loop);
  Value *zero = b.number(loop.operand(0)->type, 0);
  Value *count = iterationsUntilFalse(loop, {loop.body().argument(0), zero, 1}, comparison);
  return count && count->type == zero->type ? b.elementwise(Max, {count, zero}) : nullptr;
}

Value *iterationsWhile(Op &loop, Value *condition) {
  Builder b(&loop);
  Value *count = loop.operand(0), *zero = b.number(count->type, 0);
  const Counter counter{loop.body().argument(0), zero, 1};
  for (Value *part : conjunctsOf(condition)) {
    const std::optional<Inequality> test = inequalityOf(loop, counter, part);
    if (test && test->closingRate > 0) {
      Value *own = iterationsUntilFalse(loop, part);
      if (!own) return nullptr;
      count = b.elementwise(Min, {count, own});
    } else if (test || invariantSlice(loop, part, isScalarWork)) { // Once true, it stays true.
      Value *holds = inFirstIteration(loop, counter, part);
      if (!holds) return nullptr;
      count = b.elementwise(Select, {holds, count, zero});
    } else {
      return nullptr;
    }
  }
  return b.elementwise(Max, {count, zero});
}

void countFrom(Op &loop, Value *first) {
  Value *iteration = loop.body().argument(0);
  Value *resumed = Builder(loop.body().front()).elementwise(OpKind::Add, {iteration, first});
  resumed->def()->set(Attr::Exact, 1);
  iteration->replaceUsesIf(resumed, [&](ir::Use use) { return use.op != resumed->def(); });
}

Op *soleBranchOf(const Op &loop) {
  const auto isWork = [](const Op &op) {
    const auto multiplies = [](const Block *block) { return containsOp(*block, Matmul); };
    return !op.is(Yield) && (!isRepeatable(op) || llvm::any_of(op.blocks(), multiplies));
  };
  Op *branch = nullptr;
  for (Op &op : loop.body())
    if (isWork(op) && std::exchange(branch, &op)) return nullptr;
  return branch && branch->is(If) ? branch : nullptr;
}

bool isRemainder(const Op &loop) {
  const Op *rest = loop.is(For) ? loop.operand(0)->definedBy(Sub) : nullptr;
  return rest && llvm::any_of(rest->operand(1)->uses(), [&](ir::Use use) {
           return use.op->is(For) && use.index == 0 && use.op->parent() == loop.parent();
         });
}

} // namespace tkc::passes
