// Routes through shared memory whatever must cross threads: conversions, the changes of shape that
// no layout rule covers, and reductions and scans across warps. One line of a tile crosses lanes by
// shuffles, and crosses warps by itself. Afterwards every change of shape is only a renaming of
// registers. `synchronize` adds the barriers.
//
// Needs: layouts. Ensures: no op but a read or a write moves data between warps.
#include "analysis/Liveness.h"
#include "layout/Algebra.h"
#include "lower/Lowerings.h"
#include "lower/place/LayoutSolver.h"
#include "transform/Staging.h"

#include "llvm/ADT/SmallVectorExtras.h"

#include <fmt/format.h>

namespace tkc::passes {
namespace {

using enum OpKind;

int64_t cyclesToMove(const Type &tile, const SharedLayout &memory, bool matrices) {
  const SharedRegion region{tile.shape, Ints(tile.rank(), 0), Ints(tile.rank(), 1)};
  const SharedAccess access = planReorderedAccess(*tile.layout, memory, region, matrices);
  return tile.layout->registers() / access.width * bankCycles(access, memory, region);
}

/// The layout for `written` in which it and `read` keep the banks least busy.
SharedLayout scratchFor(const GridContext &grid, const Type &written, const Type &read) {
  SharedLayout best = denseLayout(written.element, written.shape);
  int64_t least = INT64_MAX;
  for (int inner = written.rank() - 1; inner >= 0; --inner) {
    if (written.shape[inner] == 1) continue;
    const auto memory = SharedLayout::forTile(written.shape, ir::heldBits(written.element), inner);
    const int64_t cycles = cyclesToMove(written, memory, grid.target->hasStoreMatrix) +
                           cyclesToMove(read, memory, true);
    if (cycles < least) best = memory;
    least = std::min(least, cycles);
  }
  return best;
}

Value *convertThroughShared(const GridContext &grid, Builder &b, Value *tile, const Type &to) {
  return readShared(b, stage(b, tile, scratchFor(grid, tile->type, to)), to);
}

Value *reshapeThroughShared(Builder &b, Value *tile, const Type &to) {
  // With the same last extent the rows are the same, and so may be swizzled.
  const auto layoutOf = [&](const Type &type) {
    if (tile->type.shape.back() != to.shape.back()) return denseLayout(type.element, type.shape);
    return SharedLayout::forTile(type.shape, ir::heldBits(type.element), type.rank() - 1);
  };
  Value *shared = stage(b, tile, layoutOf(tile->type));
  return readShared(b, subview(b, shared, 0, Type::shared(to.element, layoutOf(to))), to);
}

/// The layout in which to read `parts` values along `axis`, whose reduction has layout `result`.
/// Where they are many, lanes share the work.
Layout layoutForPartials(const Layout &result, int axis, int64_t parts) {
  constexpr int64_t kRun = 4, kFew = 16;
  int64_t lanes = 1;
  if (parts > kFew && result.lane() == Digits{Digit::copies(kLanes)})
    while (lanes < kLanes && parts % (2 * lanes * kRun) == 0) lanes *= 2;
  if (lanes == 1) return grown(result, axis, parts);
  Digits reg = result.reg();
  reg.insert(reg.begin(), {kRun, axis, 1});
  const Digits lane = {{lanes, axis, kRun}, Digit::copies(kLanes / lanes)};
  return grown(Layout(result.rank(), reg, lane, result.warp()), axis, parts);
}

/// One line along `axis` for each of the warps that hold different ones.
Type partsInWarps(const Type &tile, int axis) {
  Type parts = tile.withLayout(partlyReduced(*tile.layout, axis, true));
  parts.shape[axis] = parts.layout->covered(axis);
  return parts;
}

class Exchanger {
public:
  explicit Exchanger(const GridContext &grid) : grid_(grid) {}

  void visit(Op &op) {
    if (op.is(Reduce)) return reduceAcrossWarps(op);
    if (op.is(Scan)) return scanAcrossWarps(op);
    if (!llvm::is_contained({Convert, Reshape, Slice, Insert}, op.kind)) return;
    Value *tile = shapeOperand(op);
    const Type &to = op.result()->type;
    const Layout &from = *tile->type.layout;
    if (op.is(Convert) && from == *to.layout) return op.replaceWith(tile);
    const bool takesLines =
        op.is(Slice) && !lineDims(op, from).empty() && forward(op, from) == *to.layout;
    if (takesLines && !staged_.contains(tile)) return takeLines(op);
    if (op.is(Insert) && !lineDims(op, *to.layout).empty() && backward(op, *to.layout) == from)
      return putLines(op);
    if (op.is(Convert) ? sameThreads(from, *to.layout)
                       : backward(op, *to.layout) == from ||
                             (!op.is(Insert) && !takesLines && forward(op, from) == *to.layout))
      return;

    // An MMA's result that is only stored goes this way so that the store is fast.
    const bool stored =
        op.is(Convert) && grid_.schedule.multiplies() &&
        llvm::all_of(op.result()->uses(), [](ir::Use use) { return use.op->is(Store); });
    if (tileBytes(tile->type) > 1024 && !stored && !takesLines)
      grid_
          .remark(op, "exchange",
                  fmt::format("`{}` crosses threads through shared memory, from {} to {}",
                              describe(tile), from.str(), to.layout->str()))
          .help("transpose, slice or reshape a tile as it is loaded or stored, where that is free");
    Builder b(&op);
    const llvm::ArrayRef<int64_t> starts = op.integers(Attr::Starts),
                                  steps = op.integers(Attr::Steps);
    if (op.is(Reshape)) return op.replaceWith(reshapeThroughShared(b, tile, to));
    if (op.is(Insert)) {
      Value *shared = holding(b, op.operand(0));
      writeShared(b, shared, tile, starts, steps);
      Value *whole = readShared(b, shared, to);
      assembled_.insert(whole);
      return op.replaceWith(whole);
    }
    op.replaceWith(readRuns(b, stagedOnce(op, tile, to), to, starts, steps));
  }

private:
  /// A buffer that holds `tile`, for `reader` and for any later ones.
  Value *stagedOnce(const Op &reader, Value *tile, const Type &read) {
    Value *&shared = staged_[tile];
    if (!shared) {
      Builder once = afterDefinition(tile);
      once.location = reader.location;
      shared = stage(once, tile, scratchFor(grid_, tile->type, read));
    }
    return shared;
  }

  /// Reads vectors, in whichever registers `to` wants their elements.
  Value *readRuns(Builder &b, Value *shared, const Type &to, llvm::ArrayRef<int64_t> starts,
                  llvm::ArrayRef<int64_t> steps) const {
    const Layout runs = withRunFirst(*to.layout, shared->type.sharedLayout->inner);
    if (runs == *to.layout || grid_.schedule.multiplies())
      return readShared(b, shared, to, starts, steps);
    return b.value(Convert, readShared(b, shared, to.withLayout(runs), starts, steps), to);
  }

  /// The line at `offset` along `axis`, or that of each warp if they hold different ones.
  static Value *lineOfEachWarp(Builder &b, Value *tile, int axis, int64_t offset) {
    const Type parts = partsInWarps(tile->type, axis);
    if (parts.layout->covered(axis) == tile->type.layout->covered(axis)) return tile;
    return b.create(Shuffle, tile, parts)->set(Attr::Axis, axis).set(Attr::Offset, offset).result();
  }

  /// Gives every warp the line that one of them has among `parts`.
  Value *readPart(Builder &b, const Op &reader, Value *parts, int axis, int64_t part) {
    Type line = parts->type.withLayout(reduced(*parts->type.layout, axis));
    line.shape[axis] = 1;
    Ints at(line.rank(), 0);
    at[axis] = part;
    return readShared(b, stagedOnce(reader, parts, line), line, at);
  }

  /// Slices the other dims in registers, so that only the lines cross threads.
  void takeLines(Op &op) {
    Builder b(&op);
    Value *tile = op.operand(0);
    const Ints dims = lineDims(op, *tile->type.layout);
    Ints starts(op.integers(Attr::Starts));
    Shape shape = op.result()->type.shape;
    Ints steps(op.integers(Attr::Steps));
    for (const int64_t dim : dims)
      starts[dim] = 0, steps[dim] = 1, shape[dim] = tile->type.shape[dim];
    tile = sliceInRegisters(b, tile, starts, shape, steps);
    for (const int64_t dim : dims) {
      const int axis = static_cast<int>(dim);
      const int64_t offset = op.integers(Attr::Starts)[dim];
      const Layout layout = *tile->type.layout;
      tile = lineOfEachWarp(b, tile, axis, offset);
      if (crossesWarps(layout, axis))
        tile = readPart(b, op, tile, axis, partHolding(layout, axis, offset));
    }
    op.replaceWith(tile);
  }

  /// Every thread has a copy of the part, and takes it if it holds that place.
  static void putLines(Op &op) {
    Builder b(&op);
    const Type &type = op.result()->type, indices = type.withElement(ElementType::I32);
    Value *whole = b.value(Broadcast, op.operand(1), type), *here = nullptr;
    if (op.operand(0)->definedBy(Undefined)) return op.replaceWith(whole);
    for (auto [dim, start] : llvm::enumerate(op.integers(Attr::Starts))) {
      if (op.operand(1)->type.shape[dim] == type.shape[dim]) continue;
      Value *test = b.elementwise(Eq, {coordinates(b, type, static_cast<int>(dim)),
                                       b.number(indices, static_cast<double>(start))});
      here = here ? b.elementwise(And, {here, test}) : test;
    }
    op.replaceWith(b.elementwise(Select, {here, whole, op.operand(0)}));
  }

  /// A buffer that holds `whole` and may be overwritten. A chain of inserts shares one.
  Value *holding(Builder &b, Value *whole) {
    if (assembled_.contains(whole) && whole->uses().size() == 1 && whole->block() == &b.block())
      return whole->def()->operand(0);
    const SharedLayout memory = scratchFor(grid_, whole->type, whole->type);
    // A later insert may be made in registers, so even an undefined tile is written.
    return stage(b, whole->definedBy(Undefined) ? b.number(whole->type, 0) : whole, memory);
  }

  void reduceAcrossWarps(Op &op) {
    const int axis = static_cast<int>(op.integer(Attr::Axis));
    const Type &to = op.result()->type;
    const Type parts = partsInWarps(op.operand(0)->type, axis);
    if (parts.shape[axis] == 1 || to.shape[axis] != 1) return;
    Builder b(&op);
    Op *inWarps = b.create(Reduce, op.operand(0), parts);
    inWarps->attrs = op.attrs;
    const Layout layout = layoutForPartials(*to.layout, axis, parts.shape[axis]);
    constexpr int64_t kMostRead = 32;
    if (layout.registers() > kMostRead && !grid_.schedule.multiplies())
      return shareOutTotals(op, inWarps->result());
    Value *all = convertThroughShared(grid_, b, inWarps->result(), parts.withLayout(layout));
    op.setOperand(0, all);
    all->def()->set(Attr::Partial, 1);
  }

  /// Where the results are many, each thread adds up only some of them, and passes those on.
  void shareOutTotals(Op &op, Value *parts) {
    const int axis = static_cast<int>(op.integer(Attr::Axis));
    const Type &to = op.result()->type;
    const Layout layout = memoryLayout(grid_, to.shape, to.element);
    const Type all = parts->type.withLayout(grown(layout, axis, parts->type.shape[axis]));
    Builder b(&op);
    Op *totals =
        b.create(Reduce, convertThroughShared(grid_, b, parts, all), to.withLayout(layout));
    totals->attrs = op.attrs;
    op.replaceWith(convertThroughShared(grid_, b, totals->result(), to));
  }

  /// Each warp scans its own stretch, then takes in the total of the stretches before it.
  void scanAcrossWarps(Op &op) {
    const int axis = static_cast<int>(op.integer(Attr::Axis));
    const Layout layout = *op.result()->type.layout;
    const int64_t stretch =
                      layout.covered(axis) / partsInWarps(op.result()->type, axis).shape[axis],
                  last = ceilDiv(op.result()->type.shape[axis], stretch) - 1;
    if (last == 0) return;
    const bool reverse = op.integer(Attr::Reverse);
    Builder b = Builder::after(&op);
    const Values results(op.results());
    std::vector<llvm::SmallVector<ir::Use>> users;
    Values totals;
    for (Value *result : results) users.emplace_back(result->uses());
    for (Value *result : results)
      totals.push_back(lineOfEachWarp(b, result, axis, reverse ? 0 : stretch - 1));

    // Stretches are counted in the scan's order.
    const auto partAt = [&](int64_t position) { return reverse ? last - position : position; };
    const auto totalsAt = [&](int64_t position) {
      return llvm::map_to_vector<4>(totals, [&](Value *parts) {
        return b.value(Broadcast, readPart(b, op, parts, axis, partAt(position)), parts->type);
      });
    };
    Value *part = coordinates(b, totals.front()->type, axis);
    const auto follows = [&](int64_t position) {
      return b.elementwise(reverse ? Lt : Gt,
                           {part, b.number(part->type, static_cast<double>(partAt(position)))});
    };
    Values before = totalsAt(0);
    for (int64_t position = 1; position < last; ++position)
      before = combineIf(b, follows(position), op.body(), before, totalsAt(position), before);
    for (auto [value, result] : llvm::zip(before, results))
      value = b.value(Broadcast, value, result->type);
    Value *later = b.value(Broadcast, follows(0), op.result()->type.withElement(ElementType::Bool));
    for (auto [uses, value] :
         llvm::zip(users, combineIf(b, later, op.body(), before, results, results)))
      for (const ir::Use use : uses) use.op->setOperand(use.index, value);
  }

  static Values combineIf(Builder &b, Value *condition, const Block &combine, Values earlier,
                          const Values &later, const Values &otherwise) {
    llvm::append_range(earlier, later);
    Values combined = applyToTiles(b, combine, earlier);
    for (auto [value, other] : llvm::zip(combined, otherwise))
      value = b.elementwise(Select, {condition, value, other});
    return combined;
  }

  /// Runs a block of scalar ops on each element of `tiles`.
  static Values applyToTiles(Builder &b, const Block &block, const Values &tiles) {
    ir::ValueMap map;
    for (auto [argument, tile] : llvm::zip(block.arguments(), tiles)) map[argument] = tile;
    const auto widened = [&](const Op &op) {
      Values operands;
      for (Value *scalar : op.operands()) {
        Value *value = ir::lookup(map, scalar);
        const Type type = tiles.front()->type.withElement(scalar->type.element);
        operands.push_back(value->type.isTile() ? value : b.value(Splat, value, type));
      }
      return operands;
    };
    for (const Op &op : block) {
      if (op.is(Yield)) break;
      const Values operands = widened(op);
      Op *copy = b.clone(op, map);
      if (op.is(Const)) continue;
      copy->setOperands(operands);
      copy->result()->type = tiles.front()->type.withElement(op.result()->type.element);
    }
    return widened(*block.back());
  }

  const GridContext &grid_;
  llvm::DenseMap<const Value *, Value *> staged_;
  llvm::SmallPtrSet<const Value *, 4> assembled_;
};

} // namespace

void exchange(GridContext &grid) {
  Exchanger exchanger(grid);
  for (Op *op : ir::collect(grid.body())) exchanger.visit(*op);

  removeDeadCode(grid.body());
}

} // namespace tkc::passes
