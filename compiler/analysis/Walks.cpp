#include "analysis/Walks.h"

#include "llvm/ADT/Sequence.h"

namespace tkc::passes {
namespace {

std::optional<int64_t> distanceBetween(Value *from, Value *to) {
  if (from == to) return 0;
  if (from->type != to->type || from->type.isTile()) return std::nullopt;
  AffineForms forms;
  return forms.of(to)->distanceFrom(*forms.of(from));
}

} // namespace

std::optional<Walk> walkOf(const Op &access, size_t axis) {
  const ir::AxisIndex index = Access::of(access).axes[axis];
  const std::optional<Affine> form = AffineForms().of(index.index);
  if (!form) return std::nullopt;
  Walk walk{*form, index.dim};
  walk.start.coordinates.clear();
  for (auto [dim, step] : llvm::enumerate(form->coordinates)) {
    if (step == 0) continue;
    if (step < 0 || walk.dim >= 0) return std::nullopt;
    walk.dim = static_cast<int>(dim);
    walk.step = step;
  }
  if (walk.dim >= 0) walk.length = ir::accessShape(access)[walk.dim];
  return walk;
}

std::optional<Walks> walksOf(const Op &access) {
  Walks walks;
  for (const size_t axis : llvm::seq(access.integers(Attr::Dims).size())) {
    const std::optional<Walk> walk = walkOf(access, axis);
    if (!walk) return std::nullopt;
    walks.push_back(*walk);
  }
  for (auto [dim, extent] : llvm::enumerate(ir::accessShape(access)))
    if (extent > 1 && std::ranges::count(walks, static_cast<int>(dim), &Walk::dim) != 1)
      return std::nullopt;
  return walks;
}

Ints turnGathersIntoSpans(Builder &builder, const Op &access, Access &place) {
  Ints steps(place.axes.size(), 1);
  for (auto [number, axis] : llvm::enumerate(place.axes)) {
    if (!axis.gathers()) continue;
    const Walk walk = *walkOf(access, number);
    axis.index = firstElement(builder, axis.index);
    axis.dim = walk.dim;
    steps[number] = walk.step;
  }
  return steps;
}

bool differOnlyAlong(const Op &a, const Op &b, int axis) {
  if (a.operand(0) != b.operand(0) || ir::accessShape(a) != ir::accessShape(b)) return false;
  const Access first = Access::of(a), second = Access::of(b);
  for (auto [each, x, y] : llvm::enumerate(first.axes, second.axes))
    if (std::tie(x.dim, x.offset, x.begin, x.end) != std::tie(y.dim, y.offset, y.begin, y.end) ||
        (static_cast<int>(each) != axis && distanceBetween(x.index, y.index) != 0))
      return false;
  return first.mask == second.mask;
}

std::optional<int64_t> shiftAlong(const Op &a, const Op &b, size_t axis) {
  if (!differOnlyAlong(a, b, static_cast<int>(axis))) return std::nullopt;
  const ir::AxisIndex from = Access::of(a).axes[axis], to = Access::of(b).axes[axis];
  return from.dim < 0 ? std::nullopt : distanceBetween(from.index, to.index);
}

bool slides(const Op &access) {
  const Op *loop = enclosingLoop(access);
  if (!loop || !loop->is(OpKind::For)) return false;
  AffineForms forms;
  return llvm::all_of(Access::of(access).axes, [&](const ir::AxisIndex &axis) {
    const std::optional<int64_t> stride =
        axis.gathers() ? std::nullopt : forms.strideIn(*loop, axis.index, loop->body().argument(0));
    return stride && std::abs(*stride) < (axis.dim < 0 ? 1 : ir::accessShape(access)[axis.dim]);
  });
}

} // namespace tkc::passes
