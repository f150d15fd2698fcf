#include "grad/Inequalities.h"

namespace tkc::grad {
namespace {

void addLess(Inequalities &found, Value *low, Value *high, bool strictly) {
  AffineForms forms;
  for (Value *small : termsOf(low, Max))
    for (Value *large : termsOf(high, Min)) {
      const std::optional<Affine> a = forms.of(small), b = forms.of(large);
      if (a && b)
        found.forms.push_back(plus(plus(*a, *b, -1), {strictly}));
      else
        found.isWhole = false;
    }
}

void addCondition(Inequalities &found, Value *condition, bool value) {
  const Op *op = condition->def();
  // The checker makes `a or b` on scalars a branch that gives a constant on one side.
  const bool isShortCut = op && op->is(If) && op->results().size() == 1 &&
                          ir::constantInt(op->body(value).back()->operand(0)) == !value;
  if (isShortCut) {
    addCondition(found, op->operand(0), value);
    addCondition(found, op->body(!value).back()->operand(0), value);
  } else if (op &&
             (op->is(value ? And : Or) || op->is(Broadcast) || op->is(Splat) || op->is(Not))) {
    for (Value *operand : op->operands()) addCondition(found, operand, value != op->is(Not));
  } else if (op && op->kind >= Lt && op->kind <= Ge &&
             op->operand(0)->type.element == ElementType::I32) {
    const bool isLess = (op->is(Lt) || op->is(Le)) == value;
    addLess(found, op->operand(!isLess), op->operand(isLess), (op->is(Lt) || op->is(Gt)) == value);
  } else {
    found.isWhole = false;
  }
}

} // namespace

Inequalities Inequalities::of(Value *condition, bool value) {
  Inequalities found;
  addCondition(found, condition, value);
  return found;
}

bool Inequalities::imply(const Affine &goal, const Shape &shape) const {
  return llvm::any_of(forms, [&](const Affine &known) {
    Affine excess = plus(goal, known, -1);
    for (auto [factor, extent] : llvm::zip(excess.coordinates, shape))
      excess.constant += std::max<int64_t>(factor, 0) * (extent - 1);
    return excess.terms.empty() && excess.constant <= 0;
  });
}

} // namespace tkc::grad
