// Puts outside the variables that decide where a gradient goes, so that the rest sum in registers.
// Three rewrites first make those variables fewer.
//
//   A quotient   h: dk[h // c]               =>   g, h in range(g * c, g * c + c): dk[g]
//   A shift      l, r: dx[l + r] += dy[l]    =>   l, r: dx[l] += dy[l - r]
//   A bound      m, n up to m.end: dk[n]     =>   n, m from n.start: dk[n]
//
// Where one does not apply, the variable concerned stays outside, and atomics add up its parts.
#include "analysis/Ranges.h"
#include "grad/Inequalities.h"
#include "grad/Ownership.h"
#include "grad/Points.h"

namespace tkc::grad {
namespace {

/// `share in tiles(K, 4096), k in tiles(share.start, min(share.end, K), 64)` is `k in tiles(K,
/// 64)`, if nothing else depends on `share`.
void joinPartition(Points &points, Variable inner) {
  const std::optional<Partition> partition = partitionOf(inner, points.inner);
  const Op *range = partition ? partition->outer.range() : nullptr;
  if (!range || !partition->limit || !isZero(range->operand(0)) ||
      !isSame(range->operand(1), partition->limit) ||
      ir::constantInt(partition->width) != partition->outer.size())
    return;
  Value *start = inner.range()->operand(0);
  const auto isPosition = [&](ir::Use use) {
    return use.op->is(Add) &&
           formOf(use.op->operand(1 - use.index)).terms.lookup(inner.index()) == inner.size();
  };
  const auto makesRange = [&](ir::Use use) {
    return use.op == inner.range() ||
           (use.op->results().size() == 1 &&
            use.op->result() == termsOf(inner.range()->operand(1), Min)[0] &&
            use.op->result()->uses().size() == 1);
  };
  if (partition->outer.index()->uses().size() > 1 || inner.index()->uses().size() != 1 ||
      !inner.index()->uses()[0].op->is(Mul) ||
      inner.index()->uses()[0].op->result()->uses().size() > 1 ||
      !llvm::all_of(start->uses(), [&](ir::Use use) { return makesRange(use) || isPosition(use); }))
    return;
  Maths b = points.builder();
  start->replaceUsesWith(b.i32(0));
  setRange(b, inner, 0, partition->limit);
  llvm::erase(points.inner, partition->outer);
}

Variable divide(Points &points, const Owner &owner, Value *extent) {
  const Variable whole = owner.variable;
  Maths b = points.builder();
  Value *limit = boundsOf(b, whole).second;
  // A width of 0 is a fault in the forward kernel, unless there are no items.
  Value *width = b.max(owner.divisor, 1);
  Op *groups = b.create(
      Parallel, b.apply(TripCount, {0, b.max(extent, b.apply(TripCount, {0, limit, width})), 1}));
  Value *group = groups->body().addArgument(extent->type);
  Builder(groups->body()).yield();
  for (const ir::Use use : llvm::to_vector(whole.index()->uses()))
    if (use.op->is(FloorDiv) && use.index == 0 && isSame(use.op->operand(1), owner.divisor)) {
      named(group, use.op->result()->name);
      use.op->replaceWith(group);
    }
  groups->set(Attr::Variable, named(group, whole.name() + "_group")->name);
  b = points.builder();
  Value *first = b.mul(group, width);
  movePosition(b, whole, first);
  setRange(b, whole, first, b.min(b.add(first, width), limit));
  points.inner.insert(llvm::find(points.inner, whole), {groups});
  return {groups};
}

bool isElementwise(const Points &points, Variable variable) {
  if (variable.size() == 1) return true;
  const Dims dims(*points.grid);
  return seesOnlyPositions(points, dims, variable) &&
         isSumOverElements(points, dims, *dims.walkedBy(variable));
}

/// Whether no reshape merges the dims that it walks, and only additions depend on them.
bool hasOwnDims(const Points &points, Variable variable) {
  const Dims dims(*points.grid);
  return !dims.isMerged(*dims.walkedBy(variable)) && !containsOp(*points.body, Store);
}

bool boundsAnother(const Points &points, Variable variable) {
  return llvm::any_of(points.inner, [&](Variable other) {
    return llvm::is_contained(argumentsBehind(other.count()), variable.index());
  });
}

bool absorbShift(Points &points, const Op &write, const Owner &owner, Value *extent) {
  const Variable variable = owner.variable;
  if (!mayShift(points, write, variable)) return false;
  Maths b = points.builder();
  movePosition(b, variable, emit(b, plus({}, owner.shift, -1)));
  setRange(b, variable, 0, extent);
  return true;
}

/// The `select` whose -inf reaches `exponent`, if there is one.
Op *gateOf(const Value *exponent) {
  Op *op = exponent->def();
  if (op && op->is(Select) && ir::constantNumber(op->operand(2)) == -INFINITY) return op;
  const bool passes =
      op && (op->is(Add) || op->is(Sub) || (op->is(Mul) && scalarOf(op->operand(1))));
  return passes ? gateOf(op->operand(0)) : nullptr;
}

/// Makes the elements outside `[first, end)` add nothing. A mask of scores takes this one in.
void maskOutside(const Points &points, Variable variable, Value *first, Value *end) {
  const Dims dims(*points.grid);
  const std::optional<Dims::Class> walked = dims.walkedBy(variable);
  const auto insideOf = [&](Maths &b, const Value *tile) {
    const int dim = dims.find(tile, walked);
    Shape line(tile->type.rank(), 1);
    line[dim] = variable.size();
    Value *positions =
        b.add(b.add(first, b.mul(variable.index(), variable.size())), b.iota(line, dim));
    return b.apply(And, {b.apply(Ge, {positions, first}), b.apply(Lt, {positions, end})});
  };
  llvm::SmallPtrSet<const Op *, 4> masked;
  const auto isMasked = [&](const Op &op) { return masked.contains(&op); };
  for (Op *op : ir::collect(*points.body)) {
    Op *gate = op->is(Exp) || op->is(Exp2) ? gateOf(op->operand(0)) : nullptr;
    if (gate && dims.find(gate->result(), walked) >= 0) {
      Maths b(gate);
      gate->setOperand(0, b.apply(And, {gate->operand(0), insideOf(b, gate->result())}));
      masked.insert(op);
    }
    const size_t index = isWrite(*op) ? op->operands().size() - 1 : 0;
    const bool addsUp = (op->is(Reduce) || op->is(Matmul)) && dims.find(op->result(), walked) < 0;
    if ((!addsUp && !isWrite(*op)) || dims.find(op->operand(index), walked) < 0 ||
        isZeroWith(addsUp ? op->result() : op->operand(index), isMasked))
      continue;
    Maths b(op);
    op->setOperand(index, b.where(insideOf(b, op->operand(index)), op->operand(index), 0));
  }
}

/// Whether masks of scores let nothing through at `stop` or later.
bool isMaskedFrom(const Points &points, Variable variable, const Affine &stop) {
  const Dims dims(*points.grid);
  const auto masksEnough = [&](const Op &op) {
    const Op *gate = op.is(Exp) || op.is(Exp2) ? gateOf(op.operand(0)) : nullptr;
    const int dim = gate ? dims.find(gate->result(), dims.walkedBy(variable)) : -1;
    if (dim < 0) return false;
    Affine next = plus(formOf(variable.range()->operand(0)), {1});
    next.terms[variable.index()] = variable.size();
    next.coordinates.assign(gate->result()->type.rank(), 0);
    next.coordinates[dim] = 1;
    return Inequalities::of(gate->operand(0), true)
        .imply(plus(next, stop, -1), gate->result()->type.shape);
  };
  return llvm::all_of(writesIn(*points.body),
                      [&](const Op *write) { return isZeroWith(movedTile(*write), masksEnough); });
}

/// `factor * index + rest` of an inner variable, as one term of a bound.
struct BoundTerm {
  Variable variable;
  int64_t factor;
  Affine rest;
  bool isLower;
};

/// Sorts the terms of a variable's bounds by whether they move with `summed`.
struct SortedBounds {
  std::vector<BoundTerm> moving;
  Values fixedStarts, fixedStops;
  bool isAligned = true, startsAtZero = false, isAffine = true;

  SortedBounds(Variable variable, llvm::ArrayRef<Variable> summed) : summed_(summed) {
    const int64_t size = variable.size();
    for (Value *term : termsOf(variable.range()->operand(0), Max)) {
      // A start that is rounded down to a whole tile lets in the same tiles as one that is not.
      const Op *whole = term->definedBy(Mul),
               *tiles = whole ? whole->operand(0)->definedBy(FloorDiv) : nullptr;
      const bool isRounded = tiles && ir::constantInt(whole->operand(1)) == size &&
                             ir::constantInt(tiles->operand(1)) == size;
      const Affine form = formOf(term);
      isAligned &= form.constant % size == 0 && llvm::all_of(form.terms, [&](const auto &each) {
                     return each.second % size == 0;
                   });
      for (Value *part : isRounded ? termsOf(tiles->operand(0), Max) : Values{term}) {
        const Affine own = formOf(part);
        startsAtZero |= own.constant >= 0 && llvm::all_of(own.terms, [](const auto &each) {
                          return each.second > 0 && !each.first->def();
                        });
        if (takeMoving(own, true) || isZero(own)) continue;
        isAffine &= !isRounded;
        fixedStarts.push_back(part);
      }
    }
    for (Value *term : termsOf(variable.range()->operand(1), Min))
      if (!takeMoving(formOf(term), false)) fixedStops.push_back(term);
  }

private:
  bool takeMoving(Affine form, bool isLower) {
    const auto moves = [&](Variable other) {
      return llvm::is_contained(argumentsBehind(form), other.index());
    };
    const auto *other = llvm::find_if(summed_, moves);
    if (other == summed_.end()) return false;
    const int64_t factor = form.terms.lookup(other->index());
    form.terms.erase(other->index());
    isAffine &= factor > 0 && llvm::none_of(summed_, moves);
    moving.push_back({*other, factor, form, isLower});
    return true;
  }

  llvm::ArrayRef<Variable> summed_;
};

/// Makes the range of `variable` the same for all of `summed`, whose ranges then depend on it.
void turnBoundsRound(Points &points, Variable variable, llvm::ArrayRef<Variable> summed,
                     Value *extent) {
  if (!variable.range()) return;
  const SortedBounds bounds(variable, summed);
  if (bounds.moving.empty() || !bounds.isAffine || !bounds.startsAtZero) return;
  if (!bounds.fixedStarts.empty() && !bounds.isAligned) return;
  if (boundsAnother(points, variable)) return;
  if (!bounds.isAligned && (!isElementwise(points, variable) || !hasOwnDims(points, variable)))
    return;
  const int64_t size = variable.size(), overhang = bounds.isAligned ? 0 : size - 1;
  Maths b = points.builder(), host(points.grid);
  Value *start = variable.range()->operand(0), *stop = nullptr;
  for (Value *fixed : bounds.fixedStops) stop = stop ? b.min(stop, fixed) : fixed;
  if (!stop) {
    stop = hostBound(host, variable.range()->operand(1));
    if (!stop) return;
    stop = b.max(extent, stop);
  }

  // The forward kernel's last tile may reach past its stop, and tiles that start elsewhere overlap
  // it.
  const bool endsAtStop =
      bounds.isAligned || llvm::all_of(bounds.moving, [&](const BoundTerm &term) {
        Affine whole = term.rest;
        whole.terms[term.variable.index()] = term.factor;
        return term.isLower || isMaskedFrom(points, variable, whole);
      });
  if (!bounds.isAligned)
    maskOutside(points, variable, start, b.add(start, b.mul(variable.count(), size)));
  b = points.builder();
  Value *origin = b.i32(0);
  for (Value *fixed : bounds.fixedStarts) origin = b.max(fixed, origin);
  if (!isZero(start)) movePosition(b, variable, b.sub(origin, start));
  setRange(b, variable, origin, b.add(stop, overhang));
  Affine position = formOf(origin);
  position.terms[variable.index()] = size;

  for (const Variable other : summed) {
    Value *first = nullptr, *end = nullptr;
    for (const BoundTerm &term : bounds.moving) {
      if (term.variable != other) continue;
      // A lower term must be below the tile's end, and an upper one above its start.
      const Affine room = plus(plus(position, term.rest, -1), {term.isLower ? size - 1
                                                               : endsAtStop ? 0
                                                                            : -overhang});
      Value *limit = b.add(b.apply(FloorDiv, {emit(b, room), term.factor}), 1);
      if (term.isLower)
        end = b.min(limit, end ? end : other.count());
      else
        first = b.max(limit, first ? first : b.i32(0));
    }
    if (!first && !end) continue;
    Value *from = first ? b.mul(first, other.size()) : b.i32(0);
    Value *to =
        end ? b.mul(end, other.size()) : b.sub(boundsOf(b, other).second, boundsOf(b, other).first);
    if (first) movePosition(b, other, from);
    setRange(b, other, from, to);
  }
}

/// The variables that `values` depend on, and those that the ranges of those depend on.
Variables variablesBehind(Values values, llvm::ArrayRef<Variable> variables) {
  Variables behind;
  for (size_t known = SIZE_MAX; std::exchange(known, behind.size()) != behind.size();) {
    const llvm::SmallVector<Value *> arguments = argumentsBehind(values);
    behind.clear();
    for (const Variable variable : variables)
      if (llvm::is_contained(arguments, variable.index())) {
        behind.push_back(variable);
        values.push_back(variable.count());
      }
  }
  return behind;
}

} // namespace

bool mayShift(const Points &points, const Op &write, Variable variable) {
  return writesIn(*points.body).size() == 1 && vanishesOutside(movedTile(write), variable, true) &&
         !boundsAnother(points, variable) && isElementwise(points, variable);
}

std::optional<Owner> ownerOf(const Op &write, size_t axis, llvm::ArrayRef<Variable> variables) {
  const ir::AxisIndex index = Access::of(write).axes[axis];
  const Op *quotient =
      index.dim < 0 && isPlainIndex(index) ? index.index->definedBy(FloorDiv) : nullptr;
  std::optional<Owner> owner;
  for (const Variable variable : variables) {
    const bool isFromZero = !variable.range() || isZero(variable.range()->operand(0));
    if (quotient && quotient->operand(0) == variable.index() && variable.size() == 1 &&
        isFromZero && !index.windowed() && argumentsBehind(quotient->operand(1)).empty() &&
        Ranges().of(quotient->operand(1)).least >= 0)
      return Owner{variable, {}, quotient->operand(1)};
    // In `x[i + r]`, the variable with a constant count is the shift.
    const std::optional<Affine> shift = shiftOf(write, axis, variable);
    if (shift && strideOf(index, variable) > 0 && (!owner || !ir::constantInt(variable.count())))
      owner = Owner{variable, *shift};
  }
  return owner;
}

void interchange(Points &points, const Op &lead) {
  for (const Variable variable : Variables(points.inner)) joinPartition(points, variable);
  const size_t axes = Access::of(lead).axes.size();
  const auto extentOf = [&](size_t axis) { return Access::of(lead).extent(axis); };
  std::vector<std::pair<Variable, size_t>> owners;
  Values deciding;
  for (size_t axis = 0; axis < axes; ++axis) {
    const ir::AxisIndex index = Access::of(lead).axes[axis];
    const std::optional<Owner> owner = ownerOf(lead, axis, points.inner);
    if (index.windowed()) deciding.append({index.offset, index.begin, index.end});
    // A variable that also picks along another axis stays outside, so its quotient gains nothing.
    const auto picksToo = [&](const ir::AxisIndex &other) {
      return other.index != index.index &&
             llvm::is_contained(argumentsBehind(other.index), owner->variable.index());
    };
    if (!owner || (owner->divisor && llvm::any_of(Access::of(lead).axes, picksToo))) {
      deciding.push_back(index.index);
    } else if (owner->divisor) {
      deciding.push_back(divide(points, *owner, extentOf(axis)).index());
    } else {
      const Op *range = owner->variable.range();
      const bool fits =
          isZero(owner->shift) && (!range || isSame(range->operand(1), extentOf(axis)));
      if (fits || index.windowed() || !absorbShift(points, lead, *owner, extentOf(axis)))
        llvm::append_range(deciding, llvm::make_first_range(owner->shift.terms));
      owners.emplace_back(owner->variable, axis);
    }
  }

  const Variables fixed = variablesBehind(deciding, points.inner);
  Variables summed = points.inner;
  llvm::erase_if(summed, [&](Variable variable) {
    return llvm::is_contained(fixed, variable) ||
           llvm::is_contained(llvm::make_first_range(owners), variable);
  });
  for (const auto &[variable, axis] : owners)
    turnBoundsRound(points, variable, summed, extentOf(axis));

  points.cancelTerms();
  points.outer = variablesBehind(Values(lead.operands().drop_back()), points.inner);
  llvm::erase_if(points.inner,
                 [&](Variable each) { return llvm::is_contained(points.outer, each); });
}

} // namespace tkc::grad
