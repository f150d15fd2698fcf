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

bool haveSameRows(const GridContext &grid, const Op &a, const Op &b) {
  const Access first = Access::of(a), second = Access::of(b);
  if (first.tensor != second.tensor || first.mask != second.mask ||
      ir::accessShape(a) != ir::accessShape(b))
    return false;
  const int unit = grid.facts(first.tensor).unitAxis;
  for (auto [axis, x, y] : llvm::enumerate(first.axes, second.axes))
    if (std::tie(x.dim, x.offset, x.begin, x.end) != std::tie(y.dim, y.offset, y.begin, y.end) ||
        (x.index != y.index && static_cast<int>(axis) != unit))
      return false;
  return true;
}

std::optional<int64_t> shiftBetween(const GridContext &grid, const Op &a, const Op &b) {
  if (!haveSameRows(grid, a, b)) return std::nullopt;
  const std::optional<Affine> from = startOfSpan(grid, a), to = startOfSpan(grid, b);
  return from && to ? to->distanceFrom(*from) : std::nullopt;
}

} // namespace tkc::passes
