#include "lower/async/TmaAccess.h"

#include "analysis/Tma.h"
#include "analysis/Walks.h"
#include "targets/TensorInstruction.h"
#include "targets/Tma.h"

#include "llvm/ADT/SmallVectorExtras.h"

namespace tkc::passes {

using enum OpKind;

Value *tmaStoreGuard(Builder &b, const Op &store) {
  Ranges ranges;
  Value *guard = nullptr;
  const auto demand = [&](OpKind compare, Value *index, Value *bound) {
    Value *test = b.elementwise(compare, {index, bound});
    guard = guard ? b.elementwise(And, {guard, test}) : test;
  };
  for (const ir::AxisIndex &axis : Access::of(store).axes) {
    if (axis.dim < 0) continue;
    const Range start = ranges.of(axis.index);
    if (start.least < (axis.windowed() ? ranges.of(axis.begin).most : 0))
      demand(Ge, axis.index, axis.windowed() ? axis.begin : b.i32(0));
    if (start.most + ir::accessShape(store)[axis.dim] - 1 > INT32_MAX)
      demand(Le, axis.index, b.i32(kOutside));
  }
  return guard;
}

/// The i32 coordinate of an axis that the tile does not walk. TMA faults on a negative store.
Value *TmaAccess::pointIndex(Builder &b, size_t axis, bool stores) {
  const ir::AxisIndex &at = access_.axes[axis];
  const Range range = ranges_.of(at.index);
  if (!at.windowed() && range.most <= INT32_MAX && range.least >= (stores ? 0 : INT32_MIN))
    return b.cast(at.index, ElementType::I32);
  const ElementType wide =
      at.index->type.element == ElementType::I32 ? ElementType::I32 : ElementType::I64;
  Value *index = b.cast(at.index, wide), *position = b.cast(at.index, ElementType::I32);
  Value *begin = at.windowed() ? at.begin : b.i32(0),
        *end = at.windowed() ? at.end : access_.extent(axis);
  Value *inside = b.elementwise(And, {b.elementwise(Ge, {index, b.cast(begin, wide)}),
                                      b.elementwise(Lt, {index, b.cast(end, wide)})});
  if (at.windowed()) position = b.elementwise(Add, {position, at.offset});
  return b.elementwise(Select, {inside, position, b.i32(kOutside)});
}

TmaAccess::TmaAccess(const GridContext &grid, Builder &b, const Op &op, const SharedLayout &memory,
                     int64_t rows)
    : access_(Access::of(op)), scales_(isScales(grid, op)) {
  steps_ = turnGathersIntoSpans(b, op, access_);
  for (size_t axis = access_.axes.size(); axis-- > 0;) axes_.push_back(static_cast<int64_t>(axis));
  // A box is stored innermost axis first, so the axes go in the order of the tile's dims in memory.
  std::ranges::stable_sort(axes_, [&](int64_t x, int64_t y) {
    const auto key = [&](int dim) { return dim == memory.inner ? INT32_MAX : dim; };
    return key(access_.axes[x].dim) > key(access_.axes[y].dim);
  });

  Builder host = grid.host();
  Op *map = host.create(TensorMap, access_.tensor, Type{Type::Kind::TensorMap});
  Ints box;
  Values appended;
  for (const int64_t axis : axes_) {
    const ir::AxisIndex &at = access_.axes[axis];
    box.push_back(at.dim < 0                 ? 1
                  : at.dim == memory.inner   ? memory.panelWidth()
                  : at.dim == rowDim(memory) ? rows
                                             : memory.shape[at.dim]);
    if (!isRagged(at)) {
      origin_.push_back(at.dim < 0 ? pointIndex(b, axis, !op.is(Load)) : at.index);
      continue;
    }
    map->set(Attr::Ragged, static_cast<int64_t>(origin_.size()));
    Value *rowsLeft = b.elementwise(Max, {b.elementwise(Sub, {at.end, at.index}), b.i32(0)});
    origin_.push_back(b.elementwise(Sub, {b.i32(tma::kRaggedExtent), rowsLeft}));
    appended = {b.elementwise(Add, {at.offset, at.end}), b.i32(tma::kRaggedExtent)};
    if (ranges_.of(at.index).least < ranges_.of(at.begin).most)
      guard_ = b.elementwise(Ge, {at.index, at.begin});
  }
  llvm::append_range(origin_, appended);
  map_ = map->set(Attr::Axes, axes_)
             .set(Attr::Box, box)
             .set(Attr::Swizzle, memory.panelBytes)
             .result();
  if (*llvm::max_element(steps_) > 1)
    map->set(Attr::Steps,
             llvm::map_to_vector<4>(axes_, [&](int64_t axis) { return steps_[axis]; }));
  map_->name = access_.tensor->name + "_map";

  // An empty tensor's map describes some other memory, which must not be touched.
  Value *empty = host.constant(ElementType::Bool, 0);
  for (Value *extent : access_.tensor->def()->operands())
    empty = host.elementwise(Or, {empty, host.elementwise(Eq, {extent, host.i32(0)})});
  empty->name = access_.tensor->name + "_empty";
  origin_[0] = b.elementwise(Select, {empty, b.i32(kOutside), origin_[0]});
}

Values TmaAccess::inUnitsOfMap(Builder &b, Values coordinates) const {
  const auto divide = [&](size_t axis, int64_t unit) {
    coordinates[axis] = b.elementwise(FloorDiv, {coordinates[axis], b.i32(unit)});
  };
  if (bitWidth(access_.tensor->type.element) < 8) divide(0, 2);
  if (!scales_) return coordinates;
  divide(0, kAtomScales);
  divide(1, kAtomRows);
  coordinates.insert(coordinates.begin(), b.i32(0));
  return coordinates;
}

Values TmaAccess::shifted(Builder &b, Values coordinates, int dim, Value *distance) const {
  for (auto [axis, coordinate] : llvm::zip(axes_, coordinates))
    if (dim >= 0 && access_.axes[axis].dim == dim)
      coordinate =
          b.elementwise(Add, {coordinate, b.elementwise(Mul, {distance, b.i32(steps_[axis])})});
  return coordinates;
}

} // namespace tkc::passes
