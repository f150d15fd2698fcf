#include "lower/place/Sorts.h"

#include "layout/Algebra.h"

namespace tkc::passes {
namespace {

int axisOf(const Op &sort) { return static_cast<int>(sort.integer(Attr::Axis)); }

Layout layoutOfStart(const Layout &layout, const Shape &shape) {
  return *sliced(layout, Ints(shape.size(), 0), Ints(shape.size(), 1), shape);
}

/// The first `length` of each line, which stay in their threads.
Value *startOfLines(Builder &b, Value *keys, int axis, int64_t length) {
  Shape shape = keys->type.shape;
  if (std::exchange(shape[axis], length) == length) return keys;
  Value *start = b.slice(keys, Ints(shape.size(), 0), shape);
  start->type = start->type.withLayout(layoutOfStart(*keys->type.layout, shape));
  return start;
}

/// Each thread has a long run of keys, so the lanes of a warp would meet in a few banks of shared
/// memory. As rows of 128 bytes, the keys get a swizzle that prevents that.
Value *changeLayout(Builder &b, Value *keys, const Layout &layout) {
  constexpr int64_t kRowBits = 1024;
  const Type to = keys->type.withLayout(layout);
  if (keys->type == to) return keys;
  const int64_t row = kRowBits / bitWidth(to.element);
  if (to.shape.back() % row == 0) {
    const Type rows = Type::tile(to.element, {to.elements() / row, row});
    const std::optional<Layout> before = reshaped(*keys->type.layout, to.shape, rows.shape),
                                after = reshaped(layout, to.shape, rows.shape);
    if (before && after) {
      keys = b.value(OpKind::Reshape, keys, rows.withLayout(*before));
      return b.value(OpKind::Reshape, b.value(OpKind::Convert, keys, rows.withLayout(*after)), to);
    }
  }
  return b.value(OpKind::Convert, keys, to);
}

} // namespace

SortNetwork networkOf(const GridContext &grid, const Op &sort) {
  return SortNetwork::plan(sort.operand(0)->type.shape, axisOf(sort),
                           sort.result()->type.shape[axisOf(sort)], grid.schedule.warps);
}

Layout sortedLayout(const SortNetwork &network, const Op &sort) {
  return layoutOfStart(network.phases.back().layout, sort.result()->type.shape);
}

Value *runNetwork(const SortNetwork &network, Op &sort, Value *keys) {
  const int axis = axisOf(sort);
  Builder b(&sort);
  for (const SortNetwork::Phase &phase : network.phases) {
    if (&phase != &network.phases.front())
      keys = changeLayout(b, startOfLines(b, keys, axis, phase.length), phase.layout);
    Type type = keys->type.withLayout(phase.layout);
    type.shape[axis] = phase.length;
    Op *steps = b.create(OpKind::Bitonic, keys, type);
    keys = steps->set(Attr::Axis, axis)
               .set(Attr::Steps, phase.steps)
               .set(Attr::Runs, phase.runs)
               .result();
    keys->name = "keys";
  }
  return startOfLines(b, keys, axis, sort.result()->type.shape[axis]);
}

} // namespace tkc::passes
