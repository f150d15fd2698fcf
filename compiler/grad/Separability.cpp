// When a variable's tiles may be cut, merged or shifted.
//
//   atomic_add(db[n, k], dc[m, n].T @ a[m, k])      any tiles of m, n and k give the same sums
//   atomic_add(dx[m, n], softmax(x[m, n], 1))       those of m do, but not those of n
#include "analysis/Ranges.h"
#include "analysis/Walks.h"
#include "grad/Points.h"

namespace tkc::grad {
namespace {

/// Whether its result is a sum of parts, if the operands for which `isPartial` holds are.
bool isLinearIn(const Op &op, llvm::function_ref<bool(const Value *)> isPartial) {
  const auto isPartOrZero = [&](const Value *value) { return isPartial(value) || isZero(value); };
  switch (op.kind) {
  case Add:
  case Sub: return llvm::all_of(op.operands(), isPartOrZero);
  case Select: return llvm::all_of(op.operands().drop_front(), isPartOrZero);
  case Mul:
  case Matmul: return llvm::count_if(op.operands(), isPartial) == 1;
  case Reduce: return ir::combineOf(op) == Add;
  case Cast: return isFloat(op.result()->type.element);
  default:
    return llvm::is_contained({Neg, Splat, Extract, Broadcast, Reshape, Permute, Slice}, op.kind);
  }
}

/// Whether each position has a period of the axis to itself, in which the access takes one place,
/// and those periods span the tensor.
bool stepsThroughAxis(const Op &access, size_t axis, Variable variable) {
  const std::optional<Walk> walk = walkOf(access, axis);
  const Op *range = variable.range();
  if (!walk || walk->step == 1 || !range || !isZero(range->operand(0)) ||
      walk->length != variable.size() ||
      walk->start.terms.lookup(variable.index()) != walk->step * walk->length)
    return false;
  Wide least = walk->start.constant, most = least;
  for (const auto &[scalar, factor] : walk->start.terms) {
    if (scalar == variable.index()) continue;
    const Range own = Ranges().of(scalar);
    least += std::min(own.least * factor, own.most * factor);
    most += std::max(own.least * factor, own.most * factor);
  }
  return least >= 0 && most < walk->step &&
         spansInSteps(range->operand(1), walk->step, Access::of(access).extent(axis));
}

bool endsWithVariable(const Op &access, Variable variable, bool padded) {
  const Access place = Access::of(access);
  return llvm::any_of(llvm::seq(place.axes.size()), [&](size_t axis) {
    if (place.axes[axis].windowed()) return false;
    if (place.axes[axis].gathers()) return stepsThroughAxis(access, axis, variable);
    const std::optional<Affine> shift = shiftOf(access, axis, variable);
    return shift && isZero(*shift) &&
           (padded ? tilesSpanExtent : spansExtent)(variable, place.extent(axis));
  });
}

using Assumed = llvm::SmallPtrSet<const Value *, 2>;

bool isZeroWithin(const Value *value, llvm::function_ref<bool(const Op &)> isSource,
                  const Assumed &assumed, int &budget) {
  const Op *op = value->def();
  if (isZero(value)) return true;
  if (!op) return assumed.contains(value);
  if (--budget < 0) return false;
  if (op->is(For)) { // By induction.
    const Carried carried{value->def(), value->index()};
    Assumed more = assumed;
    more.insert(carried.argument());
    return isZeroWithin(carried.initial(), isSource, assumed, budget) &&
           isZeroWithin(carried.next(), isSource, more, budget);
  }
  if (isSource(*op)) return true;
  llvm::SmallPtrSet<const Value *, 2> zeros;
  for (const Value *operand : op->operands())
    if (isFloat(operand->type.element) && isZeroWithin(operand, isSource, assumed, budget))
      zeros.insert(operand);
  const auto vanishes = [&](const Value *operand) { return zeros.contains(operand); };
  return !zeros.empty() && (op->is(Mul) || op->is(Matmul) || isLinearIn(*op, vanishes));
}

} // namespace

bool isSumOverElements(const Points &points, const Dims &dims, Dims::Class walked) {
  if (!dims.isSeparable(walked)) return false;
  llvm::DenseSet<const Value *> partials;
  const auto isPartial = [&](const Value *value) { return partials.contains(value); };
  const auto spans = [&](const Value *value) { return dims.spans(value, walked); };
  for (const Op *op : ir::collect(*points.body)) {
    if (isWrite(*op)) {
      if (!spans(movedTile(*op)) && !(op->is(Atomic) && isPartial(movedTile(*op)))) return false;
      continue;
    }
    for (const Value *result : op->results())
      if (const int dim = dims.find(result, walked); dim >= 0)
        for (int other = dim + 1; other < result->type.rank(); ++other)
          if (dims.of(result, other) == walked) return false;
    const bool addsUp =
        (op->is(Reduce) || op->is(Matmul)) && spans(op->operand(0)) && !spans(op->result());
    const bool takesParts = llvm::any_of(op->operands(), isPartial);
    if (takesParts && (addsUp || !isLinearIn(*op, isPartial) || spans(op->result()))) return false;
    if (takesParts || addsUp) partials.insert(op->result());
  }
  return true;
}

bool hasTiedTiles(const Points &points, const Dims &dims) {
  return llvm::any_of(llvm::concat<const Variable>(points.outer, points.inner),
                      [&](Variable variable) {
                        const std::optional<Dims::Class> walked = dims.walkedBy(variable);
                        return walked && !dims.isSeparable(*walked);
                      });
}

bool seesOnlyPositions(const Points &points, const Dims &dims, Variable variable) {
  const std::optional<Dims::Class> walked = dims.walkedBy(variable);
  if (!walked) return false;
  AffineForms forms;
  // The index and a coordinate along the class may be used only together, as a position.
  const auto isPosition = [&](Value *value, int64_t otherwise) {
    const std::optional<Affine> form = forms.of(value);
    if (!form) return true; // What it was made from has been looked at.
    const int dim = dims.find(value, walked);
    const int64_t along = value->type.isScalar() ? otherwise : dim < 0 ? 0 : form->coordinates[dim];
    return form->terms.lookup(variable.index()) == along * variable.size();
  };
  for (const Op *op : ir::collect(points.grid->body())) {
    Values operands(op->operands());
    if (ir::isAccess(*op))
      for (const ir::AxisIndex &axis : Access::of(*op).axes) {
        if (!isPosition(axis.index, axis.dim >= 0 && dims.of(movedTile(*op), axis.dim) == walked))
          return false;
        operands.erase(llvm::find(operands, axis.index));
      }
    if (op->results().size() == 1 && isInteger(op->result()->type.element))
      if (const std::optional<Affine> form = forms.of(op->result());
          form && !form->terms.contains(op->result()))
        continue;
    for (Value *operand : operands)
      if (!operand->type.isTensor() && isInteger(operand->type.element) && !isPosition(operand, 0))
        return false;
  }
  return true;
}

bool isZeroWith(const Value *value, llvm::function_ref<bool(const Op &)> isSource) {
  int budget = 1024;
  return isZeroWithin(value, isSource, {}, budget);
}

bool vanishesOutside(const Value *value, Variable variable, bool padded) {
  return isZeroWith(value, [&](const Op &op) {
    return op.is(Load) && !Access::of(op).data && endsWithVariable(op, variable, padded);
  });
}

bool clipsOutside(const Op &write, Variable variable) {
  return endsWithVariable(write, variable, false);
}

} // namespace tkc::grad
