#include "grad/Ownership.h"

#include "grad/Positions.h"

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

bool coversAxis(const Op &write, size_t axis, const Variables &variables) {
  const Access access = Access::of(write);
  Value *extent = access.extent(axis);
  if (const auto run = constantRun(write, axis))
    return run->first <= 0 && ir::constantInt(extent).value_or(INT64_MAX) <= run->second;
  return !access.axes[axis].windowed() && llvm::any_of(variables, [&](Variable variable) {
    const std::optional<Affine> shift = shiftOf(write, axis, variable);
    if (!shift) return false;
    if (const std::optional<Partition> partition = partitionOf(variable, variables))
      return isZero(*shift) && partsSpan(*partition, extent);
    // A variable that steps along two axes reaches only their diagonal.
    const auto movesWith = [&](const ir::AxisIndex &each) {
      return llvm::is_contained(argumentsBehind(each.index), variable.index());
    };
    return isZero(*shift) && tilesSpanExtent(variable, extent) &&
           llvm::count_if(access.axes, movesWith) == 1;
  });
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
  const Access access = Access::of(write);
  if (!variables || access.gathers()) return false;
  // The variables whose values follow from which element is written.
  llvm::SmallPtrSet<Value *, 8> known;
  const auto areKnown = [&](llvm::ArrayRef<Value *> arguments) {
    return llvm::all_of(arguments, [&](Value *each) { return known.contains(each); });
  };
  for (const Variable variable : *variables)
    if (ir::constantInt(variable.count()) == 1) known.insert(variable.index());
  for (size_t round = 0; round < variables->size(); ++round)
    for (const Variable variable : *variables)
      for (auto [axis, index] : llvm::enumerate(access.axes)) {
        if (!isPlainIndex(index) || (index.windowed() && !areKnown(argumentsBehind(index.offset))))
          continue;
        const std::optional<Affine> shift = shiftOf(write, axis, variable);
        const std::optional<Partition> partition = partitionOf(variable, *variables);
        if (shift && partition && areKnown(argumentsBehind(*shift)))
          known.insert(partition->outer.index());
        Affine rest = formOf(index.index);
        const int64_t stride = std::abs(rest.terms.lookup(variable.index()));
        rest.terms.erase(variable.index());
        if (stride >= (index.dim < 0 ? 1 : ir::accessShape(write)[index.dim]) &&
            areKnown(argumentsBehind(rest)))
          known.insert(variable.index());
      }
  return known.size() == variables->size();
}

bool areApart(const Op &a, const Op &b) {
  return llvm::any_of(llvm::seq(Access::of(a).axes.size()), [&](size_t axis) {
    const auto first = constantRun(a, axis), second = constantRun(b, axis);
    return first && second && (first->second <= second->first || second->second <= first->first);
  });
}

bool coverTensor(llvm::ArrayRef<Op *> writes) {
  // Each covers all axes but one, and along that one their runs join up.
  std::optional<size_t> shared;
  std::vector<std::pair<int64_t, int64_t>> runs;
  for (const Op *write : writes) {
    const Access access = Access::of(*write);
    if (access.mask || write->enclosing(If)) return false;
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
