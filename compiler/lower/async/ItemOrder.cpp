#include "lower/async/ItemOrder.h"

namespace tkc::passes {
namespace {

using enum OpKind;

/// The shares of L2 that a band's data, and an operand that is to stay there, may take. An H100
/// keeps much of its L2 twice, once in each half, and results pass through it too.
constexpr double kBandShare = 0.4, kResidentShare = 0.2;

Value *real(Builder &b, double number) { return b.number(Type::scalar(ElementType::F32), number); }

/// The bytes of the streams that depend on any of `wanted`, with their point indices fixed.
Value *footprint(Builder &b, const GridContext &grid, Origins::Set wanted) {
  Value *total = real(b, 1);
  for (const auto &[tensor, stream] : findStreams(grid)) {
    if (!(stream.variables & wanted)) continue;
    Value *bytes = real(b, bitWidth(tensor->type.element) / 8.0);
    for (const int64_t axis : stream.axes)
      bytes = b.elementwise(Mul, {bytes, b.cast(tensor->def()->operand(axis), ElementType::F32)});
    total = b.elementwise(Add, {total, bytes});
  }
  return total;
}

} // namespace

Streams findStreams(const GridContext &grid) {
  const Origins origins(grid);
  Streams streams;
  for (const Op *op : ir::collect(grid.item())) {
    if (!enclosingLoop(*op) || !(op->is(TmaLoad) || op->is(Copy) || op->is(Load) || op->is(Atomic)))
      continue;
    const Op *map = op->operand(0)->definedBy(TensorMap);
    Value *tensor = map ? map->operand(0) : op->operand(0);
    Stream &stream = streams[tensor];
    stream.axes.clear();
    const llvm::ArrayRef<int64_t> box =
        map ? map->integers(Attr::Box) : llvm::ArrayRef(ir::accessShape(*op));
    stream.iterationBytes +=
        product(box) * op->integer(Attr::Multicast, 1) * ir::heldBits(tensor->type.element) / 8;
    if (map) {
      for (auto [axis, side] : llvm::zip(map->integers(Attr::Axes), box))
        if (side > 1) stream.axes.push_back(axis);
      for (const Value *coordinate : ir::TmaOp{*op}.coordinates())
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

Value *bandHeight(const GridContext &grid, Builder &b) {
  const Schedule &schedule = grid.schedule;
  const auto l2Share = [&](double part) {
    return real(b, static_cast<double>(grid.target->l2Bytes) * part);
  };
  switch (schedule.bands) {
  case Schedule::Bands::None: return nullptr;
  case Schedule::Bands::Fixed: return b.i32(schedule.bandHeight);
  case Schedule::Bands::FitL2: {
    Value *fit = b.elementwise(Div, {l2Share(kBandShare), footprint(b, grid, Origins::kVariables)});
    return b.elementwise(Max, {b.cast(fit, ElementType::I32), b.i32(1)});
  }
  case Schedule::Bands::FixedUnlessSmall: break;
  }
  // If one whole operand stays in L2, rows are best, since they write memory in order.
  Value *small = b.elementwise(
      Le, {footprint(b, grid, Origins::variable(schedule.bandVariable)), l2Share(kResidentShare)});
  // So they are if they are short. A wave then holds whole rows, where it would cut a band.
  Value *columns = grid.variables()[schedule.bandVariable]->operand(0);
  small = b.elementwise(
      Or, {small, b.elementwise(Le, {columns, b.number(columns->type, static_cast<double>(
                                                                          schedule.bandHeight))})});
  return b.elementwise(Select, {small, b.i32(1), b.i32(schedule.bandHeight)});
}

} // namespace tkc::passes
