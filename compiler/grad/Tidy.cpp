// Clears away what differentiating op by op leaves behind.
//
//   atomic_add(dx[m], a)
//   atomic_add(dx[m], f32(0) + b)      =>    atomic_add(dx[m], a + b)
//   tape[m] = c                              if nothing reads `tape`
#include "analysis/Effects.h"
#include "grad/Passes.h"
#include "transform/Transforms.h"

namespace tkc::grad {
namespace {

/// Transposes and reshapes go before a widening, and transposes after sums, so that they meet their
/// inverses and cancel.
Value *reordered(Op &op) {
  Maths b(&op);
  const Op *first = op.operands().empty() ? nullptr : op.operand(0)->def();
  if (!first || op.results().size() != 1 || op.result()->type.element != kGradientType)
    return nullptr;
  if ((op.is(Reshape) || op.is(Permute)) && first->is(Cast)) {
    Op *moved = b.create(op.kind, first->operand(0),
                         op.result()->type.withElement(first->operand(0)->type.element));
    moved->attrs = op.attrs;
    return b.f32(moved->result());
  }
  if ((!op.is(Add) && !op.is(Mul)) || !first->is(Permute)) return nullptr;
  const Op *second = op.operand(1)->def();
  if (!second || !(second->is(Splat) || (second->is(Permute) && second->attrs == first->attrs)))
    return nullptr;
  return b.permute(b.apply(op.kind, {first->operand(0), second->operand(0)}),
                   Ints(first->integers(Attr::Axes)));
}

/// `i * 128 // 32` as `i * 4`, which shows that each `i` has elements of its own.
Value *dividedPosition(Op &op) {
  const Op *position = op.is(FloorDiv) ? op.operand(0)->definedBy(Mul) : nullptr;
  const int64_t size = position ? ir::constantInt(position->operand(1)).value_or(0) : 0;
  const int64_t divisor = position ? ir::constantInt(op.operand(1)).value_or(0) : 0;
  const Value *index = position ? position->operand(0) : nullptr;
  if (size <= 0 || divisor <= 0 || size % divisor != 0 || index->def() || index->index() > 0 ||
      !index->block()->parent()->has(Attr::Span))
    return nullptr;
  return Maths(&op).mul(position->operand(0), size / divisor);
}

Value *simplerThan(Op &op) {
  if (op.is(Add) && isZero(op.operand(0))) return op.operand(1);
  if (op.is(Add) && isZero(op.operand(1))) return op.operand(0);
  const Op *scaled = op.is(Mul) && ir::constantNumber(op.operand(1)) == -1
                         ? op.operand(0)->definedBy(Mul)
                         : nullptr;
  if (scaled && ir::constantNumber(scaled->operand(1)) == -1) return scaled->operand(0);
  const Op *wide = op.is(Cast) ? op.operand(0)->definedBy(Cast) : nullptr;
  if (wide && wide->result()->type.element == ElementType::F32 &&
      isFloat(op.result()->type.element) && wide->operand(0)->type == op.result()->type)
    return wide->operand(0);
  // `where(x != 0, x, 0)`, which is left where a slope was found to be 1.
  const Op *test = op.is(Select) ? op.operand(0)->definedBy(Ne) : nullptr;
  if (test && test->operand(0) == op.operand(1) && isZero(test->operand(1)) &&
      isZero(op.operand(2)))
    return op.operand(1);
  return op.is(FloorDiv) ? dividedPosition(op) : reordered(op);
}

/// Adds what `first` adds in the next addition to the same place, if there is one in its block.
bool mergeAddition(Op &first) {
  for (Op *op = first.next(); op; op = op->next()) {
    const auto observes = [&](ir::Use use) {
      return op->contains(use.op) && !isBlindAddition(*use.op);
    };
    if (llvm::any_of(first.operand(0)->uses(), observes)) return false;
    if (!isBlindAddition(*op) || op->operand(0) != first.operand(0) || !hasSamePlace(first, *op) ||
        op->operands().back()->type.element != kGradientType)
      continue;
    op->setOperand(op->operands().size() - 1,
                   Maths(op).add(first.operands().back(), op->operands().back()));
    return true;
  }
  return false;
}

/// Moves the block of a variable that has one value out of it.
bool inlineVariable(Op &op) {
  const bool isOnlyOne = op.parentOp()->is(Grid) && !containsOp(op.body(), Parallel);
  if (ir::constantInt(op.operand(0)) != 1 || (isOnlyOne && op.body().argument(0)->unused()))
    return false;
  op.body().argument(0)->replaceUsesWith(Builder(&op).i32(0));
  if (isOnlyOne) return true;
  while (op.body().front() != op.body().back()) op.body().front()->moveBefore(&op);
  op.erase();
  return true;
}

bool rewrite(Op &op) {
  if (isBlindAddition(op) && (isZero(op.operands().back()) || mergeAddition(op))) {
    op.erase();
    return true;
  }
  bool changed = false;
  for (Value *result : op.results()) {
    const auto yielded = [&](size_t side) {
      return op.body(side).back()->operand(result->index());
    };
    if (result->unused()) continue;
    Value *simpler = op.is(If) && yielded(0) == yielded(1) ? yielded(0) : simplerThan(op);
    if (!simpler) continue;
    result->replaceUsesWith(named(simpler, result->name));
    changed = true;
  }
  return changed;
}

/// A temp is needed if a grid that writes something needed reads it.
bool dropUnreadTemps(ir::Kernel &kernel) {
  llvm::SmallPtrSet<const Value *, 16> needed;
  const auto isNeeded = [&](const Op *write) {
    return !write->operand(0)->definedBy(Temp) || needed.contains(write->operand(0));
  };
  const std::vector<Op *> grids = gridsOf(kernel);
  bool changed = false;
  for (Op *grid : llvm::reverse(grids)) {
    const std::vector<Op *> writes = writesIn(grid->body());
    if (llvm::none_of(writes, isNeeded)) {
      grid->erase();
      changed = true;
      continue;
    }
    for (const Op *op : ir::collect(grid->body()))
      if (ir::isAccess(*op) && !op->results().empty() && !op->result()->unused())
        needed.insert(op->operand(0));
    for (Op *write : writes)
      if (!isNeeded(write)) write->erase(), changed = true;
  }
  for (Op *temp : ir::collect(kernel.body, Temp))
    if (temp->result()->unused()) temp->erase();
  return changed;
}

} // namespace

void simplifyGrid(Op &op) {
  GridContext grid{&op};
  simplify(grid);
  reuseLoads(grid);
  ir::walk(op.body(), [](Op &inner) { inner.unset(Attr::ReadOnly); });
}

void simplifyKernel(ir::Kernel &kernel) {
  simplifyHost(kernel);
  for (Op *grid : gridsOf(kernel)) simplifyGrid(*grid);
}

void tidy(ir::Kernel &kernel) {
  for (bool changed = true; changed;) {
    simplifyKernel(kernel);
    changed = false;
    for (const Op *grid : gridsOf(kernel)) {
      // Apart, since it erases a terminator that the other list would hold.
      for (Op *variable : ir::collect(grid->body(), Parallel)) changed |= inlineVariable(*variable);
      for (Op *op : ir::collect(grid->body())) changed |= rewrite(*op);
    }
    changed |= dropUnreadTemps(kernel);
  }
}

} // namespace tkc::grad
