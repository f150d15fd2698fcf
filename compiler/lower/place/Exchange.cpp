// Routes through shared memory whatever must cross threads: conversions, the changes of shape that
// no layout rule covers, and reductions and scans across warps. Afterwards every change of shape is
// only a renaming of registers. `synchronize` adds the barriers.
//
// Needs: layouts. Ensures: no op but a read or a write moves data between warps.
#include "analysis/Liveness.h"
#include "layout/Algebra.h"
#include "lower/Lowerings.h"
#include "lower/place/LayoutSolver.h"
#include "transform/Staging.h"

#include <fmt/format.h>

namespace tkc::passes {
namespace {

using enum OpKind;

int64_t cyclesToMove(const Type &tile, const SharedLayout &memory, bool matrices) {
  const SharedRegion region{tile.shape, Ints(tile.rank(), 0), Ints(tile.rank(), 1)};
  const SharedAccess access = planSharedAccess(*tile.layout, memory, region, matrices);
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
    if (op.is(Convert) ? sameThreads(from, *to.layout)
                       : backward(op, *to.layout) == from ||
                             (!op.is(Insert) && forward(op, from) == *to.layout))
      return;

    // An MMA's result that is only stored goes this way so that the store is fast.
    const bool stored =
        op.is(Convert) && grid_.schedule.multiplies() &&
        llvm::all_of(op.result()->uses(), [](ir::Use use) { return use.op->is(Store); });
    if (tileBytes(tile->type) > 1024 && !stored)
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
    Value *&shared = staged_[tile];
    if (!shared) {
      Builder once = afterDefinition(tile);
      once.location = op.location;
      shared = stage(once, tile, scratchFor(grid_, tile->type, to));
    }
    op.replaceWith(readShared(b, shared, to, starts, steps));
  }

private:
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
    Type parts = to.withLayout(partlyReduced(*op.operand(0)->type.layout, axis, true));
    parts.shape[axis] = parts.layout->covered(axis);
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

  /// Each warp scans its own stretch, then takes in the totals of the stretches before it.
  void scanAcrossWarps(Op &op) {
    const int axis = static_cast<int>(op.integer(Attr::Axis));
    const Layout layout = *op.result()->type.layout;
    if (layout.warp().empty() || layout.warp().front().dim != axis) return;
    const int64_t stretch = layout.warp().front().stride, extent = op.result()->type.shape[axis];
    const bool reverse = op.integer(Attr::Reverse);
    Builder b = Builder::after(&op);
    const Values results(op.results());
    std::vector<llvm::SmallVector<ir::Use>> users;
    Values shared, current = results;
    for (Value *result : results) users.emplace_back(result->uses());
    for (Value *result : results)
      shared.push_back(stage(b, result, scratchFor(grid_, result->type, result->type)));

    const Type indices = results.front()->type.withElement(ElementType::I32);
    Value *index = b.create(Iota, {}, indices)->set(Attr::Axis, axis).result();
    const int64_t borders = ceilDiv(extent, stretch) - 1;
    for (int64_t step = 0; step < borders; ++step) { // The nearest total is taken in first.
      const int64_t border = (reverse ? step + 1 : borders - step) * stretch;
      Ints at(layout.rank(), 0);
      at[axis] = reverse ? border : border - 1;
      Values operands;
      for (auto [buffer, result] : llvm::zip(shared, results)) {
        Type line = result->type.withLayout(reduced(layout, axis));
        line.shape[axis] = 1;
        operands.push_back(b.value(Broadcast, readShared(b, buffer, line, at), result->type));
      }
      llvm::append_range(operands, current);
      Value *beyond =
          b.elementwise(reverse ? Lt : Ge, {index, b.number(indices, static_cast<double>(border))});
      const Values combined = applyToTiles(b, op.body(), operands);
      for (auto [value, next] : llvm::zip(current, combined))
        value = b.elementwise(Select, {beyond, next, value});
    }
    for (auto [uses, value] : llvm::zip(users, current))
      for (const ir::Use use : uses) use.op->setOperand(use.index, value);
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
