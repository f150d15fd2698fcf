#include "grad/Positions.h"

#include "analysis/Ranges.h"

namespace tkc::grad {

Affine plus(Affine a, const Affine &b, int64_t factor) {
  a.constant += factor * b.constant;
  a.coordinates.resize(std::max(a.coordinates.size(), b.coordinates.size()), 0);
  for (auto [own, other] : llvm::zip(a.coordinates, b.coordinates)) own += factor * other;
  for (const auto &[scalar, number] : b.terms) {
    const auto *same =
        llvm::find_if(a.terms, [&](const auto &term) { return isSame(term.first, scalar); });
    a.terms[same == a.terms.end() ? scalar : same->first] += factor * number;
  }
  a.terms.remove_if([](const auto &term) { return term.second == 0; });
  return a;
}

Value *emit(Maths &b, const Affine &form) {
  Value *sum = b.i32(0);
  auto terms = llvm::to_vector(form.terms);
  std::stable_partition(terms.begin(), terms.end(),
                        [](const auto &term) { return term.second > 0; });
  for (const auto &[scalar, factor] : terms) {
    Value *term = b.mul(scalar, std::abs(factor));
    if (!scalar->def()) term->def()->set(Attr::Wrap, 1); // As the checker marks a position.
    sum = b.apply(factor > 0 ? Add : Sub, {sum, term});
  }
  return b.apply(form.constant >= 0 ? Add : Sub, {sum, std::abs(form.constant)});
}

llvm::SmallVector<Value *> argumentsBehind(const Affine &form) {
  return argumentsBehind(llvm::to_vector(llvm::make_first_range(form.terms)));
}

Values termsOf(Value *bound, OpKind kind) {
  const Op *op = bound->definedBy(kind);
  if (!op) return {bound};
  Values terms = termsOf(op->operand(0), kind);
  terms.append(termsOf(op->operand(1), kind));
  return terms;
}

std::optional<Affine> shiftOf(const Op &access, size_t axis, Variable variable) {
  const ir::AxisIndex index = Access::of(access).axes[axis];
  const int64_t size = variable.size();
  if (!isPlainIndex(index) || (index.dim < 0 ? 1 : ir::accessShape(access)[index.dim]) != size)
    return std::nullopt;
  Affine shift = formOf(index.index);
  const int64_t stride = shift.terms.lookup(variable.index());
  if (std::abs(stride) != size) return std::nullopt;
  shift.terms.erase(variable.index());
  if (stride < 0) shift = plus(shift, plus(formOf(variable.count()), {-1}), -size);
  if (variable.range()) shift = plus(shift, formOf(variable.range()->operand(0)), -1);
  if (llvm::is_contained(argumentsBehind(shift), variable.index())) return std::nullopt;
  return shift;
}

bool isNeverNegative(const Affine &form) {
  Ranges ranges;
  return form.constant >= 0 && llvm::all_of(form.terms, [&](const auto &term) {
           return term.second > 0 && ranges.of(term.first).least >= 0;
         });
}

bool isAtLeast(Value *a, Value *b) {
  return llvm::any_of(termsOf(a, Max), [&](Value *term) {
    return isNeverNegative(plus(formOf(term), formOf(b), -1));
  });
}

bool spansInSteps(Value *count, int64_t step, Value *extent) {
  const Op *quotient = count->definedBy(CeilDiv);
  if (quotient && ir::constantInt(quotient->operand(1)) == step)
    return isAtLeast(quotient->operand(0), extent);
  return isNeverNegative(plus(plus({}, formOf(count), step), formOf(extent), -1));
}

bool spansExtent(Variable variable, Value *extent) {
  if (const Op *range = variable.range())
    return isZero(range->operand(0)) && isAtLeast(range->operand(1), extent);
  return spansInSteps(variable.count(), variable.size(), extent);
}

bool tilesSpanExtent(Variable variable, Value *extent) {
  if (spansExtent(variable, extent)) return true;
  const Op *range = variable.range(), *padded = extent->definedBy(Mul);
  if (!range || !isZero(range->operand(0)) || !padded ||
      ir::constantInt(padded->operand(1)) != variable.size())
    return false;
  const Op *tiles = padded->operand(0)->definedBy(CeilDiv);
  return isSame(padded->operand(0), variable.count()) ||
         (tiles && ir::constantInt(tiles->operand(1)) == variable.size() &&
          isAtLeast(range->operand(1), tiles->operand(0)));
}

void movePosition(Maths &b, Variable variable, Value *distance) {
  const auto move = [&](Value *value, llvm::ArrayRef<ir::Use> uses, Value *by) {
    Value *moved = b.add(by, value);
    if (value->def()) moved->name = std::exchange(value->name, {});
    for (const ir::Use use : uses) use.op->setOperand(use.index, moved);
  };
  llvm::SmallVector<ir::Use> others;
  for (const ir::Use use : llvm::to_vector(variable.index()->uses())) {
    const int64_t stride = use.op->is(Mul) ? ir::constantInt(use.op->operand(1)).value_or(0) : 0;
    const int64_t step = stride % variable.size() == 0 ? stride / variable.size() : 0;
    if (step > 0)
      move(use.op->result(), llvm::to_vector(use.op->result()->uses()),
           step == 1 ? distance : b.mul(distance, step));
    else
      others.push_back(use);
  }
  if (others.empty()) return;
  move(variable.index(), others,
       variable.size() == 1 ? distance : b.apply(FloorDiv, {distance, variable.size()}));
}

} // namespace tkc::grad
