// Gives every tile a layout, and each op its operands in the layouts that it needs.
//
// Where two disagree, a free tile is rebuilt, an operand of an MMA goes to shared memory, and
// anything else gets a `convert`. Padding is masked before a reduction.
//
// Needs: tiled MMAs. Ensures: every tile has a layout.
#include "analysis/Effects.h"
#include "analysis/Liveness.h"
#include "layout/Algebra.h"
#include "lower/Lowerings.h"
#include "lower/place/Gathers.h"
#include "lower/place/LayoutSolver.h"
#include "lower/place/RunLengths.h"
#include "lower/place/Sorts.h"
#include "targets/Fragments.h"
#include "transform/Staging.h"

#include <fmt/format.h>

#include <cmath>

namespace tkc::passes {
namespace {

using enum OpKind;
using ir::MmaOp;

double identityOf(OpKind combine) {
  // Casts saturate, so infinities serve for integers too.
  return combine == Max ? -INFINITY : combine == Min ? INFINITY : combine == And ? 1 : 0;
}

/// The contiguous dim of the shared tile that `tile` is computed from, element by element.
std::optional<int> sourceDim(const Value *tile, int depth = 0) {
  constexpr int kDeepest = 6;
  const Op *op = tile->def();
  if (op && op->is(Read)) return op->operand(0)->type.sharedLayout->inner;
  if (op && op->has(ir::kElementwise) && depth < kDeepest)
    for (const Value *operand : op->operands())
      if (const std::optional<int> dim = sourceDim(operand, depth + 1)) return dim;
  return std::nullopt;
}

class Assigner {
public:
  explicit Assigner(const GridContext &grid) : grid_(grid) {
    const LayoutSolver solver(grid);
    ops_ = ir::collect(grid.body());
    const auto assign = [&](Value *value) {
      if (value->type.isTile() && !solver.isFree(value))
        value->type = value->type.withLayout(solver.layoutOf(value));
    };
    for (const Op *op : ops_) {
      llvm::for_each(op->results(), assign);
      for (const Block *block : op->blocks()) llvm::for_each(block->arguments(), assign);
    }
  }

  void run() {
    for (Op *op : ops_)
      if (op->results().empty() || !isFree(op->result())) satisfy(*op);
  }

private:
  static bool isFree(const Value *value) { return value->type.isTile() && !value->type.layout; }

  /// `tile` in `layout`. The copy is made where the tile is, so all uses can share it.
  Value *require(Value *tile, const Layout &layout) {
    if (!tile->type.isTile() || (!isFree(tile) && *tile->type.layout == layout)) return tile;
    if (const Op *convert = tile->definedBy(Convert); convert && produced_.contains(convert))
      if (*convert->operand(0)->type.layout == layout) return convert->operand(0);
    for (Value *copy : copies_.lookup(tile))
      if (copy->type.layout && *copy->type.layout == layout) return copy;
    Value *copy = nullptr;
    // Less moves before it is stretched, and whole registers change their order for free.
    const bool packsBytes = tile->definedBy(Cast) && bitWidth(tile->type.element) <= 8 &&
                            bitWidth(tile->def()->operand(0)->type.element) == 32 &&
                            !isFree(tile) && sameThreads(*tile->type.layout, layout);
    if (isFree(tile) || tile->definedBy(Broadcast) || packsBytes) {
      ir::ValueMap map;
      Op *rebuilt = Builder(tile->def()).clone(*tile->def(), map);
      copy = rebuilt->result();
      copy->type = tile->type.withLayout(layout);
      satisfy(*rebuilt);
    } else {
      copy = afterDefinition(tile).value(Convert, tile, tile->type.withLayout(layout));
      copy->name = tile->name;
    }
    copies_[tile].push_back(copy);
    return copy;
  }

  void require(Op &op, size_t index, const Layout &layout) {
    op.setOperand(index, require(op.operand(index), layout));
  }

  void requireAll(Op &op, const Layout &layout) {
    for (size_t i = 0; i < op.operands().size(); ++i) require(op, i, layout);
  }

  /// `tile` in any layout.
  Value *settle(Value *tile, int inner = -1) {
    if (!isFree(tile)) return tile;
    return require(tile, memoryLayout(grid_, tile->type.shape, tile->type.element, inner));
  }

  /// `result` can only be made in `layout`, whatever its users expect.
  void produce(Value *result, const Layout &layout) {
    if (*result->type.layout == layout) return;
    Value *converted = afterDefinition(result).value(Convert, result, result->type);
    converted->name = result->name;
    result->replaceUsesIf(converted, [&](ir::Use use) { return use.op != converted->def(); });
    result->type = result->type.withLayout(layout);
    produced_.insert(converted->def());
  }

  void satisfy(Op &op) {
    if (op.has(ir::kElementwise) || op.is(Lookup)) {
      if (op.result()->type.isTile()) requireAll(op, *op.result()->type.layout);
      return;
    }
    switch (op.kind) {
    case Broadcast:
    case Permute:
    case Reshape:
    case Slice:
    case Insert:
    case Convert: return satisfyShape(op);
    case Repack: return satisfyRepack(op);
    case SumShares: return require(op, 0, *op.result()->type.layout);
    case Extract:
      return require(op, 0, replicated(op.operand(0)->type.shape, grid_.schedule.warps));
    case Reduce: return satisfyReduce(op);
    case Sort: return satisfySort(op);
    case Scan: return satisfyScan(op);
    case Load:
    case Store:
    case Atomic: return satisfyAccess(op);
    case Write:
      return op.setOperand(1, settle(op.operand(1), op.operand(0)->type.sharedLayout->inner));
    case Mma: return satisfyProduct({op});
    case For:
    case While:
      for (const Carried carried : Carried::all(op))
        if (const auto layout = carried.result()->type.layout)
          require(op, carried.position(), *layout);
      return;
    case Yield:
      if (op.parentOp()->is(Scan)) return;
      for (const Value *result : op.parentOp()->results())
        if (result->type.layout) require(op, result->index(), *result->type.layout);
      return;
    default: return;
    }
  }

  /// One that no rule covers keeps both its layouts, and `exchange` moves the data.
  void satisfyShape(Op &op) {
    const Layout result = *op.result()->type.layout;
    const size_t index = op.is(Insert) ? 1 : 0;
    if (op.is(Insert)) require(op, 0, result);
    const Value *operand = op.operand(index);
    if (!isFree(operand) && !op.is(Insert) && forward(op, *operand->type.layout) == result) return;
    if (const std::optional<Layout> needed = backward(op, result))
      return require(op, index, *needed);
    op.setOperand(index, settle(op.operand(index)));
  }

  /// Any layout of the wider elements will do, so a conversion is on the side of the narrower.
  void satisfyRepack(Op &op) {
    if (const std::optional<Layout> needed = backward(op, *op.result()->type.layout))
      return require(op, 0, *needed);
    op.setOperand(0, settle(op.operand(0)));
    produce(op.result(), *forward(op, *op.operand(0)->type.layout));
  }

  /// `tile`, with `fill` in its padding along `axis`, made before `op`.
  static Value *fillPadding(Op &op, Value *tile, int axis, double fill) {
    const int64_t extent = tile->type.shape[axis];
    if (tile->type.layout->covered(axis) == extent) return tile;
    Builder b(&op);
    Value *index = coordinates(b, tile->type, axis);
    Value *real = b.elementwise(Lt, {index, b.number(index->type, static_cast<double>(extent))});
    return b.elementwise(Select, {real, tile, b.number(tile->type, fill)});
  }

  /// One part along `axis` for each thread, made before `reduce`.
  static Value *reducedInThreads(Op &reduce, Value *tile, int axis) {
    const Layout &layout = *tile->type.layout;
    Type parts = tile->type.withLayout(partlyReduced(layout, axis, false));
    const int64_t held = layout.registers() / parts.layout->registers();
    if (held == 1) return tile;
    // If each thread holds one run, which is all padding or none, the parts can be masked instead.
    const bool inRuns = registerRun(withRunFirst(layout, axis), axis) == held &&
                        tile->type.shape[axis] % held == 0 && tile->type.shape[axis] > held;
    parts.shape[axis] = inRuns ? tile->type.shape[axis] / held : parts.layout->covered(axis);
    if (!inRuns) tile = fillPadding(reduce, tile, axis, identityOf(ir::combineOf(reduce)));
    Op *inThreads = Builder(&reduce).create(Reduce, tile, parts);
    inThreads->attrs = reduce.attrs;
    return inThreads->set(Attr::Axis, axis).result();
  }

  /// Of `reduce`, and of each reduction of the same kind that alone goes on from it.
  static llvm::SmallVector<Op *> chainFrom(Op &reduce) {
    llvm::SmallVector<Op *> chain = {&reduce};
    for (;;) {
      const auto uses = chain.back()->result()->uses();
      if (uses.size() != 1 || !uses[0].op->is(Reduce) ||
          ir::combineOf(*uses[0].op) != ir::combineOf(reduce))
        return chain;
      chain.push_back(uses[0].op);
    }
  }

  void satisfyReduce(Op &op) {
    const auto axisOf = [](const Op *reduce) {
      return static_cast<int>(reduce->integer(Attr::Axis));
    };
    Value *tile = settle(op.operand(0));
    // Over several axes, each thread first finishes its own work on all of them.
    const llvm::SmallVector<Op *> chain = chainFrom(op);
    if (chain.size() > 1 && !grid_.schedule.multiplies()) {
      for (const Op *reduce : chain) tile = reducedInThreads(op, tile, axisOf(reduce));
      op.result()->type = tile->type.withLayout(reduced(*tile->type.layout, axisOf(&op)));
      op.result()->type.shape[axisOf(&op)] = 1;
    }
    op.setOperand(0, fillPadding(op, tile, axisOf(&op), identityOf(ir::combineOf(op))));
    produce(op.result(), reduced(*tile->type.layout, axisOf(&op)));
  }

  /// The sort itself becomes a conversion to the layout that its users expect.
  void satisfySort(Op &op) {
    const SortNetwork network = networkOf(grid_, op);
    Value *keys = fillPadding(op, require(op.operand(0), network.unsorted),
                              static_cast<int>(op.integer(Attr::Axis)), INFINITY);
    op.setOperand(0, runNetwork(network, op, keys));
    op.kind = Convert;
    op.attrs.clear();
    produced_.insert(&op);
  }

  void satisfyScan(Op &op) {
    const Layout layout = scanLayout(grid_, op);
    requireAll(op, layout);
    for (Value *result : op.results()) produce(result, layout);
  }

  /// Whether memory would be touched in pieces so small that an exchange is cheaper.
  bool scatters(const Op &op, const Layout &layout, const Layout &best) const {
    constexpr int64_t kLeastRunBits = 128, kLeastElements = 1024;
    const int inner = grid_.contiguousDim(op);
    // L1 joins a warp's narrow loads, but each of its narrow stores goes to L2 by itself.
    const bool alone = !op.is(Load) && !grid_.schedule.multiplies() && movesElements(grid_, op) &&
                       registerRun(layout, inner) > 1;
    const int64_t run = alone ? 1 : warpRun(layout, inner);
    // With no TMA to store it, a tile that would fill only half of each sector takes the same way.
    const bool staged =
        op.is(Store) &&
        (!grid_.schedule.multiplies() ||
         (grid_.schedule.stagedStores && (!grid_.target->hasTma || Access::of(op).gathers())));
    return product(ir::accessShape(op)) >= kLeastElements && warpRun(best, inner) >= 4 * run &&
           run * bitWidth(op.operand(0)->type.element) < kLeastRunBits * (staged ? 2 : 1);
  }

  void satisfyAccess(Op &op) {
    if (ir::accessShape(op).empty()) return;
    if (op.is(Load) && op.result()->type.isShared()) return layOutGather(grid_, op);
    Layout layout = accessLayout(grid_, op);
    const Value *tile = op.is(Load) ? op.result() : op.operands().back();
    // A constant that is scattered goes by its indices.
    for (const Value *operand : op.operands())
      if (isFree(tile) && operand->type.isTile()) tile = operand;
    if (!isFree(tile)) {
      const Layout own = withRunFirst(*tile->type.layout, grid_.contiguousDim(op));
      if (!scatters(op, own, layout)) layout = own;
    }
    // Copies of memory that changes might differ, and threads must never disagree on a branch.
    if (!op.results().empty() && !isReadOnly(op)) layout = exclusive(layout);
    requireAll(op, layout);
    if (!op.results().empty()) produce(op.result(), layout);
  }

  void satisfyProduct(const MmaOp &mma) {
    const Layout layout = resultLayout(grid_, mma);
    if (mma.accumulator()) require(mma.op, MmaOp::kAccumulator, layout);
    Values operands;
    for (const size_t side : {MmaOp::kLeft, MmaOp::kRight})
      operands.push_back(operandHome(mma, side));
    for (auto [side, operand] : llvm::enumerate(operands)) mma.op.setOperand(side, operand);
    produce(mma.op.result(), layout);
  }

  void remarkRestaged(const MmaOp &mma, const Value &tile, const Shape &padded) const {
    const Obstacle obstacle =
        padded != tile.type.shape
            ? Obstacle("the instructions read past its edge", "give it the extents of the copy")
            : Obstacle("the instructions cannot read it as it lies",
                       "make the axis that the product sums over contiguous, and load no more than "
                       "the operand");
    grid_
        .remark(mma.op, "restaged",
                fmt::format("`{}` is copied within shared memory, to a {}: {}", describe(&tile),
                            Type::tile(tile.type.element, padded).str(), obstacle.why))
        .help(obstacle.fix);
  }

  Value *operandHome(const MmaOp &mma, size_t side) {
    Value *tile = mma.operand(side);
    if (tile->type.isShared()) return tile;
    if (side == MmaOp::kLeft)
      for (const MmaTiling &tiling : operandTilings(grid_, mma))
        if (const Layout layout = operandLayout(grid_, mma, tiling);
            isFree(tile) || sameThreads(*tile->type.layout, layout) ||
            mma.op.has(Attr::Interleaved) ||
            (tile->definedBy(Convert) && !produced_.contains(tile->def())))
          return require(tile, layout);

    const Shape shape = mma.paddedShape(side);
    const int depthDim = mma.depthDim(side);
    for (Value *copy : copies_.lookup(tile))
      if (copy->type.isShared() && copy->type.shape == shape &&
          readsInPlace(*copy->type.sharedLayout, depthDim, mma.instructionExtent(side)))
        return copy;
    if (const Op *read = tile->definedBy(Read); read && read->operand(0)->definedBy(Load))
      remarkRestaged(mma, *tile, shape);
    Builder b = afterDefinition(tile);
    b.location = mma.op.location;
    const ElementType element = tile->type.element;
    // It keeps the order of its source, if the instruction can read that.
    SharedLayout memory =
        SharedLayout::forTile(shape, bitWidth(element), sourceDim(tile).value_or(depthDim));
    if (!isFree(tile) || !readsInPlace(memory, depthDim, mma.instructionExtent(side)))
      memory = SharedLayout::forTile(shape, bitWidth(element), depthDim);
    Value *shared = allocShared(b, element, memory, describe(tile));
    if (shape != tile->type.shape) {
      const Type padded =
          Type::tile(element, shape).withLayout(memoryLayout(grid_, shape, element, memory.inner));
      writeShared(b, shared, b.number(padded, 0));
    }
    writeShared(b, shared, settle(tile, memory.inner));
    copies_[tile].push_back(shared);
    return shared;
  }

  const GridContext &grid_;
  std::vector<Op *> ops_;
  llvm::DenseMap<const Value *, Values> copies_;
  llvm::SmallPtrSet<const Op *, 8> produced_;
};

} // namespace

void inferLayouts(GridContext &grid) {
  Assigner(grid).run();
  removeDeadCode(grid.body());
}

} // namespace tkc::passes
