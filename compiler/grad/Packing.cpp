// Finds room on a tape for a variable whose count depends on data, as in sequences packed end to
// end.
//
//   grid b in range(B) {                       temp runs: i32[B, 2]      each one's first tile, and
//   its count
//     view out = o[starts[b]:starts[b + 1]]    temp tape: f32[cdiv(T, 64) + B, ...]
//     for n in tiles(out.shape[0], 64) { out[n] = ... } }
//
// Items that store through views do not overlap, so all their tiles fit that room. Each `b` claims
// its run of tiles from a counter, since any order will do.
#include "analysis/Slice.h"
#include "grad/Positions.h"
#include "grad/Tape.h"

namespace tkc::grad {
namespace {

std::vector<Op *> loadsBehind(Value *value, const Op &grid) {
  const BackwardSlice slice = *backwardSlice(grid, value, [](const Op &) { return true; });
  std::vector<Op *> loads;
  llvm::copy_if(slice.ops, std::back_inserter(loads), [](const Op *op) { return op->is(Load); });
  return loads;
}

/// The axis of `op` that `inner` walks through a view, if that is all that `outer` decides of its
/// place.
std::optional<size_t> packedAxis(const Op &op, Variable outer, Variable inner, const Op &grid) {
  const Access access = Access::of(op);
  const auto isOfOuter = [&](Value *value) {
    return llvm::is_contained(argumentsBehind(value), outer.index());
  };
  std::optional<size_t> found;
  for (auto [axis, index] : llvm::enumerate(access.axes)) {
    const std::optional<Affine> shift = index.windowed() ? shiftOf(op, axis, inner) : std::nullopt;
    if (!shift || !isZero(*shift)) {
      if (isOfOuter(index.index) || (index.windowed() && isOfOuter(index.offset)))
        return std::nullopt;
      continue;
    }
    const std::vector<Op *> bounds = loadsBehind(index.end, grid);
    if (isZero(inner.range()->operand(0)) &&
        argumentsBehind(index.end) == argumentsBehind(inner.count()) &&
        llvm::all_of(loadsBehind(inner.count(), grid),
                     [&](Op *load) { return llvm::is_contained(bounds, load); }))
      found = axis;
  }
  return found;
}

} // namespace

std::optional<Packing> packTiles(Maths &host, llvm::ArrayRef<Variable> variables) {
  const auto *inner =
      llvm::find_if(variables, [&](Variable each) { return !hostBound(host, each.count()); });
  if (inner == variables.end() || !inner->range()) return std::nullopt;
  const llvm::SmallVector<Value *> deciding = argumentsBehind(inner->count());
  const auto *outer = llvm::find_if(variables, [&](Variable each) {
    return deciding.size() == 1 && each.index() == deciding[0];
  });
  Value *sequences = outer == variables.end() ? nullptr : onHost(host, outer->count());
  if (!sequences) return std::nullopt;

  const Op &grid = *inner->op->enclosing(Grid);
  for (const Op &op : inner->body().parent()->is(For) ? inner->body() : itemOf(grid)) {
    const bool isOwned = op.is(Store) || (op.is(Load) && mirrorsStore(op));
    const std::optional<size_t> axis =
        isOwned ? packedAxis(op, *outer, *inner, grid) : std::nullopt;
    if (!axis) continue;
    const Access access = Access::of(op);
    Value *room = host.add(host.apply(CeilDiv, {access.extent(*axis), inner->size()}), sequences);
    Value *counter = host.temp("claimed", ElementType::I32, host.i32(1), 0);
    Value *runs = host.temp("runs", ElementType::I32, {sequences, host.i32(2)});

    GridBuilder nest(host);
    Maths &b = nest.b;
    ValueMap map;
    Value *sequence = nest.addLike(Parallel, *outer, map);
    Value *count =
        b.apply(CeilDiv, {recompute(b, access.axes[*axis].end, grid, map), inner->size()});
    Value *first = b.addTo({counter, {{b.i32(0)}}}, count)->addResult(count->type);
    b.store({runs, {{sequence}, {b.i32(0)}}}, named(first, "first"));
    b.store({runs, {{sequence}, {b.i32(1)}}}, count);
    return Packing{size_t(outer - variables.begin()), size_t(inner - variables.begin()), runs,
                   named(room, "room")};
  }
  return std::nullopt;
}

ir::AxisIndex Packing::axisOf(Maths &b, Value *sequence, ir::AxisIndex within, int64_t size) const {
  const auto entry = [&](int64_t column) {
    return b.load({runs, {{sequence}, {b.i32(column)}}}, {});
  };
  // Whatever a faulty program's views were, the window stays within the tape.
  Value *first = b.min(b.max(entry(0), 0), room);
  within.offset = b.mul(first, size);
  within.begin = b.i32(0);
  within.end = b.mul(b.min(b.max(entry(1), 0), b.sub(room, first)), size);
  return within;
}

} // namespace tkc::grad
