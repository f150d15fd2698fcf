#include "lower/place/RunLengths.h"

#include "analysis/Affine.h"
#include "analysis/Runs.h"
#include "analysis/Slice.h"

#include <cmath>

namespace tkc::passes {
namespace {

using enum OpKind;

constexpr double kLineBytes = 128;

/// How many elements apart in memory two neighbours in the tile's rows lie; 0 if that is anywhere.
int64_t spacingOf(const GridContext &grid, const Op &op) {
  const Access access = Access::of(op);
  const int unit = grid.facts(access.tensor).unitAxis, dim = grid.contiguousDim(op);
  if (unit < 0 || access.axes[unit].dim == dim) return 1;
  Value *index = access.axes[unit].index;
  const Shape &extents = access.tensor->type.shape;
  if (constantAlong(index, dim))
    return unit > 0 && access.axes[unit - 1].dim == dim ? std::max<int64_t>(extents[unit], 0) : 0;
  if (const std::optional<Affine> form = AffineForms().of(index))
    return std::abs(form->coordinates[dim]);
  // What follows from coordinates alone, as a clamped or a mirrored index does, mostly runs on.
  return backwardSlice(
             index, [](const Value *value) { return value->type.isTile(); },
             [](const Op &step) { return step.has(ir::kPure); })
      .has_value();
}

/// An estimate of the SM's cycles, for one element in each lane. It issues four instructions in a
/// cycle, and L1 serves one cache line.
double cyclesOf(const GridContext &grid, const Op &access, int64_t run) {
  constexpr double kIssue = 0.75; // With the access's bounds test.
  constexpr double kExchange = 1; // Through shared memory.
  const ElementType element = access.operand(0)->type.element;
  const auto lines = [&](int64_t spacing) {
    const double bytes = static_cast<double>(kLanes * spacing * ir::heldBits(element)) / 8;
    return std::clamp<double>(bytes / kLineBytes, 1, kLanes);
  };
  if (!movesElements(grid, access)) {
    const int64_t width = std::min(run, vectorOf(element));
    return (kIssue + lines(run)) / static_cast<double>(width);
  }
  const int64_t spacing = spacingOf(grid, access);
  const double direct = kIssue + lines(run * spacing);
  return access.is(Load) ? direct : std::min(direct, kIssue + lines(spacing) + kExchange);
}

} // namespace

bool movesElements(const GridContext &grid, const Op &op) {
  const Access access = Access::of(op);
  const Type &tensor = access.tensor->type;
  const ir::TensorFacts facts = grid.facts(access.tensor);
  const bool oddRows = facts.unitAxis < 0 || (!facts.aligned && tensor.rank() > 1 &&
                                              tensor.shape[facts.unitAxis] % 2 != 0);
  if (grid.schedule.multiplies()) return oddRows && !op.is(Load);
  if (mergesAxes(op)) return false;
  if (facts.unitAxis >= 0 && access.axes[facts.unitAxis].dim < 0) return spacingOf(grid, op) > 0;
  if (oddRows || widestMove(grid, op) == 1) return true;
  // A load that starts within a vector is cut from aligned ones.
  return !op.is(Load) && startInVector(grid, op, vectorOf(tensor.element)).value_or(0) != 0;
}

int64_t bestRun(const GridContext &grid, llvm::ArrayRef<const Op *> accesses) {
  const int64_t vector = vectorOf(accesses.front()->operand(0)->type.element);
  if (grid.schedule.multiplies()) return movesElements(grid, *accesses.front()) ? 1 : vector;
  if (llvm::none_of(accesses, [&](const Op *op) { return movesElements(grid, *op); }))
    return vector;
  int64_t best = 1;
  double least = HUGE_VAL;
  for (int64_t run = 1; run <= vector; run *= 2) {
    double cycles = 0;
    for (const Op *access : accesses) cycles += cyclesOf(grid, *access, run);
    if (cycles < least) best = run;
    least = std::min(least, cycles);
  }
  return best;
}

} // namespace tkc::passes
