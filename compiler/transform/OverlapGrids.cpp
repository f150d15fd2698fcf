// Lets a grid that multiplies run beside the one before it, which loads from other ranks. Each of
// its items then waits only for the items that write what it reads.
//
//   grid r, m, k { t[r, m, k] = x[r, m, k] }      grid r, m, k { ...; count_item counters[r, m] }
//                                             =>
//   grid r, i, n { for j { t[r, i, j] @ w } }     grid r, i, n { await_count counters[r, i]; ... }
//
// A variable of the first grid gets counters of its own if it places every store along some axis,
// and each reader knows its place on that axis when its item starts. The other variables, `k` here,
// are counted: a counter is complete when all their values have run.
//
// Needs: hoisted ranges, and meetings. Ensures: every item of the first grid is counted once.
#include "analysis/Affine.h"
#include "analysis/Peers.h"
#include "analysis/Slice.h"
#include "transform/Hoist.h"
#include "transform/Transforms.h"

#include <fmt/format.h>

namespace tkc::passes {
namespace {

using enum OpKind;

/// Along `axis`, the item whose variable is v writes within `length` from `step * v + offset`.
struct Placement {
  size_t axis;
  int64_t step, offset, length;

  bool operator==(const Placement &) const = default;
};

int64_t lengthAlong(const Op &access, size_t axis) {
  const int dim = Access::of(access).axes[axis].dim;
  return dim < 0 ? 1 : ir::accessShape(access)[dim];
}

class GridOverlapper {
public:
  GridOverlapper(const GridContext &reader, const GridContext &writer)
      : reader_(reader), writer_(writer), writes_(tensorUsesIn(*writer.kernel, *writer.op)) {}

  bool loadsFromPeers() const {
    return !containsOp(writer_.body(), Mma) &&
           llvm::any_of(writes_, [](const TensorUse &use) { return use.remote && !use.writes; });
  }

  Obstacle analyse() {
    if (!countsOnHost(writer_)) return "the earlier grid's items are known only on the device";
    for (const TensorUse &use : tensorUsesIn(*reader_.kernel, *reader_.op)) {
      if (llvm::none_of(writes_, [&](const TensorUse &other) { return use.conflictsWith(other); }))
        continue;
      if (use.writes || !isWithin(*use.op, reader_.item()))
        return {"it writes a tensor that the earlier grid uses", "write to another tensor"};
      loads_.push_back(use.op);
    }
    if (loads_.empty()) return "it reads nothing that the earlier grid writes";
    for (Op *variable : writer_.variables()) {
      const bool located = llvm::all_of(
          loads_, [&](const Op *load) { return placementFor(*load, *variable).has_value(); });
      (located ? separate_ : counted_).push_back(variable);
    }
    if (!separate_.empty()) return {};
    return {"each of its items may read what any item of the earlier grid writes",
            "index the tensor between them with the grids' variables, along some axis"};
  }

  void apply() const {
    Builder host = writer_.host();
    const auto itemsOf = [&](llvm::ArrayRef<Op *> variables) {
      Value *items = host.i32(1);
      for (const Op *variable : variables)
        items =
            host.wrapping(Mul, {items, host.elementwise(Max, {variable->operand(0), host.i32(0)})});
      return items;
    };
    Value *counters =
        host.create(Temp, itemsOf(separate_), Type::tensor(ElementType::I32, {Type::kDynamic}))
            ->set(Attr::Bits, 0)
            .result();
    counters->name = loads_.front()->operand(0)->name + "_counts";
    Value *complete = itemsOf(counted_);

    Builder end(writer_.item().back());
    end.location = writer_.op->location;
    Value *position = end.i32(0);
    for (const Op *variable : separate_)
      position = appendDigit(end, position, *variable, variable->body().argument(0));
    end.create(CountItem, {counters, position});

    Builder start(reader_.item().front());
    for (const Op *load : loads_) await(start, *load, counters, complete);
  }

private:
  /// Counters lie in the row-major order of their variables.
  static Value *appendDigit(Builder &b, Value *position, const Op &variable, Value *index) {
    return b.wrapping(Add, {b.wrapping(Mul, {position, variable.operand(0)}), index});
  }

  static std::optional<Placement> placementOf(const Op &store, const Op &variable, size_t axis) {
    const ir::AxisIndex at = Access::of(store).axes[axis];
    if (at.gathers() || at.windowed()) return std::nullopt;
    const Affine form = *AffineForms().of(at.index);
    const int64_t step = form.terms.lookup(variable.body().argument(0));
    if (form.terms.size() != 1 || step <= 0) return std::nullopt;
    return Placement{axis, step, form.constant, lengthAlong(store, axis)};
  }

  /// The ops by which a reader can work out `index` as its item starts.
  std::optional<BackwardSlice> earlySlice(Value *index) const {
    const Op &item = *reader_.variables().back();
    std::optional<BackwardSlice> slice = backwardSlice(item, index, [](const Op &op) {
      return (op.has(ir::kElementwise) || op.is(Const)) && op.result()->type.isScalar();
    });
    const auto isVariable = [&](const Value *value) { return value->block() == &item.body(); };
    return slice && llvm::all_of(slice->arguments, isVariable) ? slice : std::nullopt;
  }

  /// One that holds for every write to the tensor that `load` reads.
  std::optional<Placement> placementFor(const Op &load, const Op &variable) const {
    const Access access = Access::of(load);
    for (const auto [axis, at] : llvm::enumerate(access.axes)) {
      if (at.gathers() || at.windowed() || !earlySlice(at.index)) continue;
      llvm::SmallVector<std::optional<Placement>> placements;
      for (const TensorUse &use : writes_)
        if (use.writes && use.tensor == access.tensor)
          placements.push_back(placementOf(*use.op, variable, axis));
      if (placements.front() && llvm::all_equal(placements)) return placements.front();
    }
    return std::nullopt;
  }

  /// The first and the last value of `variable` whose items may write what `load` reads.
  std::pair<Value *, Value *> writersOf(Builder &b, const Op &load, const Op &variable) const {
    using enum ElementType;
    const auto [axis, step, offset, length] = *placementFor(load, variable);
    Value *index = Access::of(load).axes[axis].index;
    ir::ValueMap map;
    earlySlice(index)->cloneFor(b, map);
    Value *start = b.cast(ir::lookup(map, index), I64);
    Value *count = b.cast(variable.operand(0), I64);
    // How many of its values place their stores before `start + distance`.
    const auto valuesBefore = [&](int64_t distance) {
      Value *reach = b.wrapping(Add, {start, b.constant(I64, distance - offset)});
      Value *values = b.elementwise(CeilDiv, {reach, b.constant(I64, step)});
      return b.cast(b.elementwise(Max, {b.elementwise(Min, {values, count}), b.constant(I64, 0)}),
                    I32);
    };
    Value *first = valuesBefore(1 - length);
    return {first, b.wrapping(Sub, {valuesBefore(lengthAlong(load, axis)), b.i32(1)})};
  }

  /// It waits for all counters from the first that it needs to the last.
  void await(Builder &b, const Op &load, Value *counters, Value *complete) const {
    b.location = load.location;
    Value *first = b.i32(0), *last = first, *needsAny = b.constant(ElementType::Bool, 1);
    for (const Op *variable : separate_) {
      const auto [least, most] = writersOf(b, load, *variable);
      first = appendDigit(b, first, *variable, least);
      last = appendDigit(b, last, *variable, most);
      needsAny = b.elementwise(And, {needsAny, b.elementwise(Le, {least, most})});
    }
    Value *end = b.elementwise(Select, {needsAny, b.wrapping(Add, {last, b.i32(1)}), first});
    b.create(AwaitCount, {counters, first, end, complete, load.operand(0)});
  }

  const GridContext &reader_, &writer_;
  const llvm::SmallVector<TensorUse> writes_; ///< All that the writer does, its loads too.
  llvm::SmallVector<Op *> loads_;             ///< The reader's, of what the writer writes.
  llvm::SmallVector<Op *> separate_, counted_;
};

} // namespace

void overlapGrids(GridContext &grid) {
  GridContext writer = grid;
  writer.op = neighbourBefore(*grid.op);
  if (!writer.op || !grid.kernel->reachesPeers() || !containsOp(grid.body(), Mma)) return;
  GridOverlapper overlapper(grid, writer);
  if (!overlapper.loadsFromPeers()) return;
  const Obstacle obstacle = grid.target->hasEarlyLaunch
                                ? overlapper.analyse()
                                : "this GPU starts no kernel before the previous one has ended";
  if (!obstacle) return overlapper.apply();
  grid.remark(*grid.op, "not-beside",
              fmt::format("this grid waits for all of the one that loads from other ranks: {}",
                          obstacle.why))
      .help(obstacle.fix);
}

} // namespace tkc::passes
