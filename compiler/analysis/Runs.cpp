#include "analysis/Runs.h"

#include "analysis/Affine.h"
#include "analysis/Effects.h"
#include "analysis/Ranges.h"

namespace tkc::passes {
namespace {

std::optional<Affine> startOfSpan(const GridContext &grid, const Op &access) {
  const int unit = grid.facts(access.operand(0)).unitAxis;
  if (unit < 0) return std::nullopt;
  const ir::AxisIndex inner = Access::of(access).axes[unit];
  return inner.dim < 0 || inner.windowed() ? std::nullopt : AffineForms().of(inner.index);
}

} // namespace

int64_t widestMove(const GridContext &grid, const Op &access) {
  const ElementType element = access.operand(0)->type.element;
  if (!access.is(OpKind::Atomic)) return vectorOf(element);
  if (!isBlindAddition(access) || !isFloat(element)) return 1;
  return grid.target->hasVectorAtomics ? vectorOf(element) : element == ElementType::F16 ? 2 : 1;
}

bool mergesAxes(const Op &access) {
  const llvm::ArrayRef<int64_t> dims = access.integers(Attr::Dims);
  return dims.back() >= 0 && llvm::count(dims, dims.back()) > 1;
}

std::optional<int64_t> startInVector(const GridContext &grid, const Op &access, int64_t width) {
  const std::optional<Affine> start = startOfSpan(grid, access);
  if (!start) return std::nullopt;
  Ranges ranges;
  for (const auto &[scalar, factor] : start->terms)
    if (ranges.of(scalar).divisor * factor % width != 0) return std::nullopt;
  return llvm::mod(start->constant, width);
}

bool startsAnywhere(const Op &access, size_t axis, int64_t width) {
  const Affine start = *AffineForms().of(Access::of(access).axes[axis].index);
  Ranges ranges;
  return start.constant % width != 0 || llvm::any_of(start.terms, [&](const auto &term) {
           // The start of a share is a multiple of a length, which is mostly a round number.
           const Op *share = term.first->definedBy(OpKind::Mul);
           return ranges.of(term.first).divisor * term.second % width != 0 &&
                  access.enclosing(OpKind::Grid)->defines(term.first) &&
                  !term.first->definedBy(OpKind::Load) && (!share || enclosingLoop(*share));
         });
}

} // namespace tkc::passes
