#include "grad/Ownership.h"

#include "analysis/Walks.h"
#include "grad/Positions.h"

#include <numeric>
#include <set>

namespace tkc::grad {
namespace {

/// Whether the ranges together run from 0 to at least `extent`.
bool partsSpan(const Partition &partition, Value *extent) {
  const Op *range = partition.outer.range();
  return partition.limit && range && isZero(range->operand(0)) &&
         isAtLeast(partition.limit, extent) &&
         llvm::any_of(termsOf(range->operand(1), Max), [&](const Value *stop) {
           const Op *count = stop->definedBy(TripCount);
           return count && isZero(count->operand(0)) &&
                  isSame(count->operand(1), partition.limit) &&
                  isSame(count->operand(2), partition.width);
         });
}

/// The elements from a constant index, if the axis has one.
std::optional<std::pair<int64_t, int64_t>> constantRun(const Op &write, size_t axis) {
  const ir::AxisIndex index = Access::of(write).axes[axis];
  const std::optional<int64_t> first = ir::constantInt(index.index);
  if (!first || index.gathers() || index.windowed()) return std::nullopt;
  return std::pair(*first, *first + (index.dim < 0 ? 1 : ir::accessShape(write)[index.dim]));
}

/// The places `residue + period * i`, for each integer `i`.
struct Lattice {
  int64_t period, residue;
};

/// The narrowest that holds all the places along an axis. A period of 0 is one place.
Lattice latticeOf(const Op &access, size_t axis) {
  const std::optional<Walk> walk = walkOf(access, axis);
  if (!walk || Access::of(access).axes[axis].windowed()) return {1, 0};
  int64_t period = walk->length > 1 ? walk->step : 0;
  for (const auto &term : walk->start.terms) period = std::gcd(period, term.second);
  return {period, period > 0 ? llvm::mod(walk->start.constant, period) : walk->start.constant};
}

/// A variable that steps along two axes reaches only their diagonal.
bool movesAlongOneAxis(const Op &write, Variable variable) {
  return llvm::count_if(Access::of(write).axes, [&](const ir::AxisIndex &each) {
           return llvm::is_contained(argumentsBehind(each.index), variable.index());
         }) == 1;
}

/// Whether the write reaches each place of its lattice that lies inside the tensor.
bool coversLattice(const Op &write, size_t axis, const Variables &variables) {
  const Lattice lattice = latticeOf(write, axis);
  const std::optional<Walk> walk = walkOf(write, axis);
  const Access access = Access::of(write);
  if (!walk || access.axes[axis].windowed() || lattice.period == 0 ||
      (walk->length > 1 && walk->step != lattice.period))
    return false;
  const auto runsThrough = [&](const Affine &first, const Affine &places) {
    const Affine end = plus(first, places, lattice.period);
    return isNeverNegative(plus({lattice.residue}, first, -1)) &&
           isNeverNegative(plus(end, formOf(access.extent(axis)), -1));
  };
  if (walk->start.terms.empty()) return runsThrough(walk->start, {walk->length});
  return llvm::any_of(variables, [&](Variable variable) {
    Affine first = walk->start;
    const int64_t stride = first.terms.lookup(variable.index());
    first.terms.erase(variable.index());
    const Op *range = variable.range();
    if (!range || variable.size() != walk->length || stride != lattice.period * walk->length ||
        !argumentsBehind(first).empty() || !argumentsBehind(variable.count()).empty())
      return false;
    if (!movesAlongOneAxis(write, variable)) return false;
    if (isZero(range->operand(0)) && isZero(plus(first, {lattice.residue}, -1)))
      return spansInSteps(range->operand(1), lattice.period, access.extent(axis));
    return runsThrough(first, plus(formOf(range->operand(1)), formOf(range->operand(0)), -1));
  });
}

bool coversAxis(const Op &write, size_t axis, const Variables &variables) {
  const Access access = Access::of(write);
  Value *extent = access.extent(axis);
  if (const auto run = constantRun(write, axis))
    return run->first <= 0 && ir::constantInt(extent).value_or(INT64_MAX) <= run->second;
  if (latticeOf(write, axis).period == 1 && coversLattice(write, axis, variables)) return true;
  return !access.axes[axis].windowed() && llvm::any_of(variables, [&](Variable variable) {
    const std::optional<Affine> shift = shiftOf(write, axis, variable);
    if (!shift) return false;
    if (const std::optional<Partition> partition = partitionOf(variable, variables))
      return isZero(*shift) && partsSpan(*partition, extent);
    return isZero(*shift) && tilesSpanExtent(variable, extent) &&
           movesAlongOneAxis(write, variable);
  });
}

/// Whether each covers a lattice of the same periods, and every residue occurs.
bool interleave(llvm::ArrayRef<Op *> writes) {
  std::optional<Ints> common;
  std::set<Ints> distinct;
  for (const Op *write : writes) {
    const Variables variables = *variablesRound(*write);
    Ints periods, residues;
    for (const size_t axis : llvm::seq(Access::of(*write).axes.size())) {
      const bool isWhole = coversAxis(*write, axis, variables);
      if (!isWhole && !coversLattice(*write, axis, variables)) return false;
      const Lattice lattice = isWhole ? Lattice{1, 0} : latticeOf(*write, axis);
      periods.push_back(std::min<int64_t>(lattice.period, std::ssize(writes) + 1));
      residues.push_back(lattice.residue);
    }
    if (common.value_or(periods) != periods) return false;
    common = periods;
    distinct.insert(residues);
  }
  return common && std::ssize(distinct) == product(*common);
}

} // namespace

std::optional<Partition> partitionOf(Variable inner, llvm::ArrayRef<Variable> variables) {
  const Op *start = inner.range() ? inner.range()->operand(0)->definedBy(Mul) : nullptr;
  if (!start) return std::nullopt;
  const Values stops = termsOf(inner.range()->operand(1), Min);
  Value *width = start->operand(1), *limit = stops.size() == 2 ? stops[1] : nullptr;
  const auto *outer =
      llvm::find_if(variables, [&](Variable each) { return each.index() == start->operand(0); });
  if (outer == variables.end() || !argumentsBehind(width).empty() ||
      (limit && !argumentsBehind(limit).empty()) ||
      ir::constantInt(width).value_or(1) % inner.size() != 0)
    return std::nullopt;
  const Op *next = stops[0]->definedBy(Mul);
  const bool endsAtNext =
      next && isSame(next->operand(1), width)
          ? formOf(next->operand(0)).distanceFrom(formOf(outer->index())) == 1
          : isZero(plus(plus(formOf(stops[0]), formOf(start->result()), -1), formOf(width), -1));
  return endsAtNext ? std::optional(Partition{*outer, width, limit}) : std::nullopt;
}

bool staysInside(const Op &write) {
  const Access access = Access::of(write);
  const Variables variables = variablesRound(write).value_or(Variables());
  return llvm::all_of(llvm::seq(access.axes.size()), [&](size_t axis) {
    Value *extent = access.extent(axis);
    if (const auto run = constantRun(write, axis))
      return run->first >= 0 && run->second <= ir::constantInt(extent).value_or(0);
    return !access.axes[axis].windowed() && llvm::any_of(variables, [&](Variable variable) {
      const std::optional<Affine> shift = shiftOf(write, axis, variable);
      const Op *range = variable.range();
      return shift && isZero(*shift) && variable.size() == 1 && range &&
             isZero(range->operand(0)) && isAtLeast(extent, range->operand(1));
    });
  });
}

bool isExclusive(const Op &write) {
  const std::optional<Variables> variables = variablesRound(write);
  return variables && isExclusive(write, *variables);
}

bool isExclusive(const Op &write, llvm::ArrayRef<Variable> variables) {
  const Access access = Access::of(write);
  const std::optional<Walks> walks = walksOf(write);
  if (!walks) return false;
  // The variables whose values follow from which element is written.
  llvm::SmallPtrSet<Value *, 8> known;
  const auto areKnown = [&](llvm::ArrayRef<Value *> arguments) {
    return llvm::all_of(arguments, [&](Value *each) { return known.contains(each); });
  };
  for (const Variable variable : variables)
    if (ir::constantInt(variable.count()) == 1) known.insert(variable.index());
  for (size_t round = 0; round < variables.size(); ++round)
    for (const Variable variable : variables)
      for (auto [axis, index, walk] : llvm::enumerate(access.axes, *walks)) {
        if (index.index->type.element != ElementType::I32 ||
            (index.windowed() && !areKnown(argumentsBehind(index.offset))))
          continue;
        const std::optional<Affine> shift = shiftOf(write, axis, variable);
        const std::optional<Partition> partition = partitionOf(variable, variables);
        if (shift && partition && areKnown(argumentsBehind(*shift)))
          known.insert(partition->outer.index());
        Affine rest = walk.start;
        const int64_t stride = std::abs(rest.terms.lookup(variable.index()));
        rest.terms.erase(variable.index());
        if (stride >= walk.reach() && areKnown(argumentsBehind(rest)))
          known.insert(variable.index());
      }
  return known.size() == variables.size();
}

bool areApart(const Op &a, const Op &b) {
  return llvm::any_of(llvm::seq(Access::of(a).axes.size()), [&](size_t axis) {
    const Lattice x = latticeOf(a, axis), y = latticeOf(b, axis);
    const int64_t period = std::gcd(x.period, y.period);
    if (period > 1 && (x.residue - y.residue) % period != 0) return true;
    const auto first = constantRun(a, axis), second = constantRun(b, axis);
    return first && second && (first->second <= second->first || second->second <= first->first);
  });
}

bool coverTensor(llvm::ArrayRef<Op *> writes) {
  if (llvm::any_of(
          writes, [](const Op *write) { return write->has(Attr::Masked) || write->enclosing(If); }))
    return false;
  if (interleave(writes)) return true;
  // Each covers all axes but one, and along that one their runs join up.
  std::optional<size_t> shared;
  std::vector<std::pair<int64_t, int64_t>> runs;
  for (const Op *write : writes) {
    const Access access = Access::of(*write);
    for (size_t axis = 0; axis < access.axes.size(); ++axis) {
      if (coversAxis(*write, axis, *variablesRound(*write))) continue;
      const auto run = constantRun(*write, axis);
      if (!run || shared.value_or(axis) != axis) return false;
      shared = axis;
      runs.push_back(*run);
    }
  }
  if (runs.size() < writes.size()) return true;
  llvm::sort(runs);
  int64_t reached = 0;
  for (const auto &[first, end] : runs)
    if (first <= reached) reached = std::max(reached, end);
  return shared &&
         ir::constantInt(Access::of(*writes[0]).extent(*shared)).value_or(INT64_MAX) <= reached;
}

std::vector<Op *> writesOf(const Value *tensor) {
  std::vector<Op *> writes = writesIn(*tensor->block());
  llvm::erase_if(writes, [&](const Op *write) { return write->operand(0) != tensor; });
  return writes;
}

bool isRead(const Value *tensor) {
  return llvm::any_of(tensor->uses(), [](ir::Use use) { return use.op->is(Load); });
}

bool isWrittenAllOver(const Value *tensor) {
  const std::vector<Op *> writes = writesOf(tensor);
  return llvm::all_of(writes, [](const Op *write) { return isExclusive(*write); }) &&
         coverTensor(writes);
}

} // namespace tkc::grad
