#include "passes/analysis/Bulk.h"

#include "targets/TensorInstruction.h"

namespace tkc::passes {
namespace {

using enum OpKind;

constexpr int64_t kMostBoxSide = 256, kMostRank = 5, kAlignmentBits = 128;
/// A window whose end is known only on the device is clipped by an axis of this extent, and two
/// more axes bring the address back, wrapping round in 64 bits.
constexpr int64_t kRaggedExtent = 1 << 30, kRaggedAxes = 2;

bool isRagged(const ir::AxisIndex &axis) { return axis.windowed() && axis.dim >= 0; }

} // namespace

int rowDim(const SharedLayout &memory) {
  for (int dim = 0; dim < static_cast<int>(memory.shape.size()); ++dim)
    if (dim != memory.inner && memory.shape[dim] == memory.rows()) return dim;
  return -1;
}

int64_t boxRows(const SharedLayout &memory, int64_t parts) {
  const int64_t rows = memory.rows();
  if (rowDim(memory) < 0) {
    for (auto [dim, extent] : llvm::enumerate(memory.shape))
      if (static_cast<int>(dim) != memory.inner && extent > kMostBoxSide) return 0;
    return parts == 1 ? rows : 0;
  }
  if (parts == 1 && rows <= kMostBoxSide) return rows;
  for (int64_t side = kMostBoxSide; side > 0; side -= 8)
    if (rows % (side * parts) == 0) return side;
  return 0;
}

bool isScales(const GridContext &grid, const Op &load) {
  const ir::Parameter *parameter = grid.kernel->parameterOf(load.operand(0));
  return load.has(Attr::Packed) && parameter && parameter->blocked;
}

Obstacle whyNotBulk(const GridContext &grid, const Op &op, const SharedLayout &memory) {
  const Access access = Access::of(op);
  const ir::TensorFacts tensor = grid.facts(access.tensor);
  const int bits = bitWidth(access.tensor->type.element);
  if (!grid.target->hasTma) return "this GPU has no TMA";
  if (op.has(Attr::Packed)) return {}; // It was made so only after this test.
  if (hinted(op, HintKind::Bulk) == 0) return {"a hint says not to", "remove `bulk = False`"};
  if (access.mask || access.gathers())
    return {"it is masked or gathered", "index with spans, and cut the tensor with a `view`"};
  if (bits != memory.elementBits)
    return {"TMA does not move its type", "keep the tensor in a number type of 8 bits or more"};
  // A vector would make the whole kernel depend on its length's alignment, so it must ask.
  const bool asks = op.is(Load) && hinted(op, HintKind::Bulk) == 1;
  if ((memory.rows() == 1 && !asks) || memory.shape[memory.inner] == 1)
    return {"it is a vector", "reshape the tensor, so that a tile has several rows"};
  if (tensor.unitAxis < 0 || access.axes[tensor.unitAxis].dim != memory.inner)
    return {"the tile does not run along a contiguous axis of the tensor",
            "pass a contiguous tensor, and index its last axis with a span"};
  if (!tensor.aligned)
    return {"the tensor's address, strides and rows are not multiples of 16 bytes",
            "pad its last axis to a multiple of 16 bytes"};
  if (memory.panelWidth() * bits % kAlignmentBits != 0 || memory.panelWidth() > kMostBoxSide ||
      boxRows(memory, 1) == 0)
    return {"the tile does not divide into boxes",
            "give it rows of a multiple of 32 bytes, and a multiple of 8 of them"};

  Facts facts;
  const ir::AxisIndex &inner = access.axes[tensor.unitAxis];
  if (inner.windowed() || facts.of(inner.index).divisor * bits % kAlignmentBits != 0)
    return {"its rows may not start and end on multiples of 16 bytes",
            "start at a known multiple of 16 bytes along the last axis, as after `require N % 8 == "
            "0`, with no `view` on it"};
  const int64_t ragged = llvm::count_if(access.axes, isRagged);
  if (ragged > 1 || static_cast<int64_t>(access.axes.size()) + ragged * kRaggedAxes > kMostRank)
    return {"the tensor has too many axes", "merge axes, and cut only one with a `view`"};
  return {};
}

Value *bulkStoreGuard(Builder &b, const Op &store) {
  Facts facts;
  Value *guard = nullptr;
  const auto demand = [&](OpKind compare, Value *index, Value *bound) {
    Value *test = b.elementwise(compare, {index, bound});
    guard = guard ? b.elementwise(And, {guard, test}) : test;
  };
  for (const ir::AxisIndex &axis : Access::of(store).axes) {
    if (axis.dim < 0) continue;
    const Fact start = facts.of(axis.index);
    if (start.least < (axis.windowed() ? facts.of(axis.begin).most : 0))
      demand(Ge, axis.index, axis.windowed() ? axis.begin : b.i32(0));
    if (start.most + ir::accessShape(store)[axis.dim] - 1 > INT32_MAX)
      demand(Le, axis.index, b.i32(kOutside));
  }
  return guard;
}

/// The i32 coordinate of an axis that the tile does not walk. TMA faults on a negative store.
Value *BulkAccess::pointIndex(Builder &b, size_t axis, bool stores) {
  const ir::AxisIndex &at = access_.axes[axis];
  const Fact fact = facts_.of(at.index);
  if (!at.windowed() && fact.most <= INT32_MAX && fact.least >= (stores ? 0 : INT32_MIN))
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

BulkAccess::BulkAccess(const GridContext &grid, Builder &b, const Op &op,
                       const SharedLayout &memory, int64_t rows)
    : access_(Access::of(op)), scales_(isScales(grid, op)) {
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
    origin_.push_back(b.elementwise(Sub, {b.i32(kRaggedExtent), rowsLeft}));
    appended = {b.elementwise(Add, {at.offset, at.end}), b.i32(kRaggedExtent)};
    if (facts_.of(at.index).least < facts_.of(at.begin).most)
      guard_ = b.elementwise(Ge, {at.index, at.begin});
  }
  llvm::append_range(origin_, appended);
  map_ = map->set(Attr::Axes, axes_)
             .set(Attr::Box, box)
             .set(Attr::Swizzle, memory.panelBytes)
             .result();
  map_->name = access_.tensor->name + "_map";

  // An empty tensor's map describes some other memory, which must not be touched.
  Value *empty = host.constant(ElementType::Bool, 0);
  for (Value *extent : access_.tensor->def()->operands())
    empty = host.elementwise(Or, {empty, host.elementwise(Eq, {extent, host.i32(0)})});
  empty->name = access_.tensor->name + "_empty";
  origin_[0] = b.elementwise(Select, {empty, b.i32(kOutside), origin_[0]});
}

Values BulkAccess::inUnitsOfMap(Builder &b, Values coordinates) const {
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

Values BulkAccess::shifted(Builder &b, Values coordinates, int dim, Value *distance) const {
  for (auto [axis, coordinate] : llvm::zip(axes_, coordinates))
    if (dim >= 0 && access_.axes[axis].dim == dim)
      coordinate = b.elementwise(Add, {coordinate, distance});
  return coordinates;
}

} // namespace tkc::passes
