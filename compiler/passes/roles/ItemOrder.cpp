#include "passes/roles/ItemOrder.h"

#include "passes/analysis/Origins.h"

#include "llvm/ADT/MapVector.h"

#include <bit>
#include <cmath>

namespace tkc::passes {
namespace {

using enum OpKind;

/// What the loops of an item read from, or add to, one tensor.
struct Stream {
  Origins::Set variables = 0;
  int64_t tripBytes = 0;
  Ints axes; ///< Those that its tiles walk.
};
using Streams = llvm::MapVector<Value *, Stream>;

Streams findStreams(const GridContext &grid, const Origins &origins) {
  Streams streams;
  for (const Op *op : ir::collect(grid.item())) {
    if (!enclosingLoop(*op) ||
        !(op->is(BulkLoad) || op->is(Copy) || op->is(Load) || op->is(Atomic)))
      continue;
    const Op *map = op->operand(0)->definedBy(TensorMap);
    Value *tensor = map ? map->operand(0) : op->operand(0);
    Stream &stream = streams[tensor];
    stream.axes.clear();
    const llvm::ArrayRef<int64_t> box =
        map ? map->integers(Attr::Box) : llvm::ArrayRef(ir::accessShape(*op));
    stream.tripBytes +=
        product(box) * op->integer(Attr::Multicast, 1) * ir::heldBits(tensor->type.element) / 8;
    if (map) {
      for (auto [axis, side] : llvm::zip(map->integers(Attr::Axes), box))
        if (side > 1) stream.axes.push_back(axis);
      for (const Value *coordinate : op->operands().drop_front(5))
        stream.variables |= origins.of(coordinate);
      continue;
    }
    for (auto [axis, index] : llvm::enumerate(Access::of(*op).axes)) {
      if (index.dim >= 0) stream.axes.push_back(static_cast<int64_t>(axis));
      stream.variables |= origins.of(index.index);
    }
  }
  return streams;
}

/// +1 if `value` rises with `variable`, -1 if it falls, and 0 if neither is plain.
int trend(const Value *value, const Value *variable, int depth = 0) {
  constexpr int kDeepest = 12;
  const Op *op = value->def();
  if (!op || depth > kDeepest) return value == variable;
  const auto of = [&](size_t index) { return trend(op->operand(index), variable, depth + 1); };
  switch (op->kind) {
  case Add:
  case Min:
  case Max: return std::clamp(of(0) + of(1), -1, 1);
  case Sub: return std::clamp(of(0) - of(1), -1, 1);
  case TripCount: return std::clamp(of(1) - of(0), -1, 1);
  case Mul:
  case FloorDiv:
  case CeilDiv: return ir::constantInt(op->operand(1)).value_or(1) < 0 ? -of(0) : of(0);
  default: return 0;
  }
}

class OrderChooser {
public:
  OrderChooser(const GridContext &grid, size_t first, Builder &setup)
      : grid_(grid), variables_(grid.variables()), first_(first), b_(setup), origins_(grid),
        streams_(findStreams(grid, origins_)) {}

  ItemOrder choose() {
    for (const Op *parallel : variables_)
      order_.descending.push_back(parallel->integer(Attr::Reverse));
    order_.variable = first_;
    if (!longestFirst()) squareUp();
    if (const ir::Hint *hint = grid_.op->hint(HintKind::Descending))
      for (auto [down, value] : llvm::zip(order_.descending, hint->values)) down = value;
    if (const std::optional<int64_t> group = hinted(*grid_.op, HintKind::Group)) {
      if (order_.variable == first_) order_.variable = variables_.size() - 1;
      order_.height = b_.i32(
          ceilDiv(std::min(*group, kOutside), grid_.schedule.clusterBefore(order_.variable)));
    }
    return order_;
  }

private:
  Value *real(double number) { return b_.number(Type::scalar(ElementType::F32), number); }
  double l2Share(double part) const { return static_cast<double>(grid_.target->l2Bytes) * part; }

  /// The bytes of the streams that depend on any of `wanted`, with their point indices fixed.
  Value *footprint(Origins::Set wanted) {
    Value *total = real(1);
    for (const auto &[tensor, stream] : streams_) {
      if (!(stream.variables & wanted)) continue;
      Value *bytes = real(bitWidth(tensor->type.element) / 8.0);
      for (const int64_t axis : stream.axes)
        bytes =
            b_.elementwise(Mul, {bytes, b_.cast(tensor->def()->operand(axis), ElementType::F32)});
      total = b_.elementwise(Add, {total, bytes});
    }
    return total;
  }

  bool longestFirst() {
    for (size_t v = variables_.size(); v-- > first_;)
      for (const Op *loop : ir::collect(grid_.item(), For)) {
        const int direction = trend(loop->operand(0), variables_[v]->body().argument(0));
        if (direction == 0 || !containsOp(loop->body(), grid_.schedule.tensorMemory ? Issue : Mma))
          continue;
        order_.descending[v] = direction > 0;
        order_.variable = v;
        Value *fit = b_.elementwise(Div, {real(l2Share(0.4)), footprint(Origins::kVariables)});
        order_.height = b_.elementwise(Max, {b_.cast(fit, ElementType::I32), b_.i32(1)});
        return true;
      }
    return false;
  }

  void squareUp() {
    for (size_t v = variables_.size(); v-- > first_ + 1;) {
      const Origins::Set across = Origins::variable(v), down = Origins::variable(v - 1);
      double onlyAcross = 0, onlyDown = 0;
      for (const auto &[tensor, stream] : streams_) {
        if ((stream.variables & (across | down)) == across)
          onlyAcross += static_cast<double>(stream.tripBytes);
        if ((stream.variables & (across | down)) == down)
          onlyDown += static_cast<double>(stream.tripBytes);
      }
      if (onlyAcross == 0 || onlyDown == 0) continue;
      const auto resident = static_cast<double>(grid_.target->typicalSms * grid_.schedule.ctas);
      const auto side = std::bit_floor(
          static_cast<uint64_t>(1.4 * std::sqrt(resident * onlyAcross / onlyDown)) + 1);
      order_.variable = v;
      order_.snakes = true;
      // If one whole operand stays in L2, rows are best, since they write memory in order.
      Value *small = b_.elementwise(Le, {footprint(across), real(l2Share(0.2))});
      order_.height = b_.elementwise(
          Select, {small, b_.i32(1),
                   b_.i32(ceilDiv(static_cast<int64_t>(side), grid_.schedule.clusterBefore(v)))});
      return;
    }
  }

  const GridContext &grid_;
  llvm::SmallVector<Op *> variables_;
  size_t first_;
  Builder &b_;
  Origins origins_;
  Streams streams_;
  ItemOrder order_;
};

} // namespace

ItemOrder chooseItemOrder(const GridContext &grid, size_t first, Builder &setup) {
  return OrderChooser(grid, first, setup).choose();
}

} // namespace tkc::passes
