#include "lower/place/LayoutSolver.h"

#include "analysis/Runs.h"
#include "analysis/Walks.h"
#include "layout/Algebra.h"
#include "lower/place/RunLengths.h"
#include "lower/place/Sorts.h"
#include "targets/Fragments.h"

#include <deque>
#include <numeric>

namespace tkc::passes {
namespace {

using enum OpKind;
using ir::MmaOp;

bool changesShape(const Op &op) {
  return llvm::is_contained({Broadcast, Reshape, Permute, Slice, Insert, Reduce, Convert, Repack},
                            op.kind);
}

/// The layout of the same registers, once the last extent has changed with the elements' width.
/// None if the parts of a wider element do not lie side by side in one thread.
std::optional<Layout> repacked(const Layout &layout, int64_t from, int64_t to) {
  const int last = layout.rank() - 1;
  if (from > to && registerRun(layout, last) < from / to) return std::nullopt;
  Digits reg = layout.reg(), lane = layout.lane(), warp = layout.warp();
  if (registerRun(layout, last) == 1) reg.insert(reg.begin(), {1, last, 1});
  for (Digit &digit : llvm::concat<Digit>(reg, lane, warp))
    if (digit.dim == last) {
      int64_t &scaled = &digit == &reg.front() ? digit.size : digit.stride;
      scaled = scaled * to / from;
    }
  return Layout(layout.rank(), reg, lane, warp);
}

/// A sum over an accumulator's rows leaves every warp with all of its columns. Unless it is
/// stretched over them again, it takes fewer registers in a layout of its own.
bool isWideTotal(const Op &op, const Layout &operand) {
  constexpr int64_t kMostRegisters = 16;
  return op.is(Reduce) && enclosingLoop(op) && containsOp(enclosingLoop(op)->body(), Mma) &&
         reduced(operand, static_cast<int>(op.integer(Attr::Axis))).registers() > kMostRegisters;
}

Layout layoutForMemory(const GridContext &grid, const Op &access, const Shape &shape, int64_t run) {
  return coalesced(shape, grid.contiguousDim(access), run, grid.schedule.warps,
                   grid.schedule.sharesRows);
}

/// If `changes` reduce each tile that is loaded down its columns only, warps take different
/// columns, and so need not meet.
std::optional<Layout> layoutForColumns(const GridContext &grid, const Op &access, int64_t run,
                                       llvm::ArrayRef<const Op *> changes) {
  const Shape &shape = ir::accessShape(access);
  const int inner = grid.contiguousDim(access);
  std::optional<int> dim;
  for (const Op *op : changes) {
    if (!op->is(Reduce) || op->operand(0)->type.shape != shape) continue;
    const int axis = static_cast<int>(op->integer(Attr::Axis));
    if (axis == inner || dim.value_or(axis) != axis) return std::nullopt;
    if (enclosingLoop(*op) == enclosingLoop(access)) dim = axis;
  }
  if (!dim || grid.schedule.multiplies()) return std::nullopt;
  const Layout usual = layoutForMemory(grid, access, shape, run),
               layout = forLines(shape, *dim, inner, run, grid.schedule.warps);
  return crossesWarps(usual, *dim) && !crossesWarps(layout, *dim) &&
                 layout.registers() <= usual.registers()
             ? std::optional(layout)
             : std::nullopt;
}

/// A load that three or more of `accesses` overlap, as the taps of a filter do, and the dim across
/// whose rows they lie apart.
std::pair<const Op *, int> findWindow(const GridContext &grid,
                                      llvm::ArrayRef<const Op *> accesses) {
  constexpr int64_t kLeastTaps = 3;
  std::pair<const Op *, int> window = {nullptr, -1};
  int64_t mostTaps = kLeastTaps - 1;
  llvm::SmallPtrSet<const Value *, 4> tensors;
  for (const Op *load : accesses) {
    if (!load->is(Load) || !tensors.insert(load->operand(0)).second) continue;
    for (auto [axis, dim] : llvm::enumerate(load->integers(Attr::Dims))) {
      if (dim < 0 || dim == grid.contiguousDim(*load)) continue;
      const int64_t taps = llvm::count_if(accesses, [&](const Op *other) {
        const std::optional<int64_t> shift = shiftAlong(*load, *other, axis);
        return shift && std::abs(*shift) < ir::accessShape(*load)[dim];
      });
      if (taps > mostTaps) window = {load, static_cast<int>(dim)}, mostTaps = taps;
    }
  }
  return window;
}

/// Each thread takes several neighbouring rows of a window, which `share-vectors` then loads once.
std::optional<Layout> layoutForWindows(const GridContext &grid, int64_t run,
                                       llvm::ArrayRef<const Op *> accesses) {
  constexpr int64_t kEnoughRows = 4, kLeastRunBits = 64;
  if (grid.schedule.multiplies()) return std::nullopt;
  const auto [load, dim] = findWindow(grid, accesses);
  if (!load) return std::nullopt;
  Shape shape = ir::accessShape(*load);
  const int64_t held = layoutForMemory(grid, *load, shape, run).registers();
  if (held < kEnoughRows * run && run * bitWidth(load->result()->type.element) > kLeastRunBits)
    run /= 2;
  const int64_t rows = std::gcd(held / run, shape[dim]);
  shape[dim] /= rows;
  const Layout layout = inRuns(layoutForMemory(grid, *load, shape, run), dim, rows);
  return rows > 1 && layout.registers() <= held ? std::optional(layout) : std::nullopt;
}

/// If one of `changes` cuts the tile's rows into long parts, each thread takes the same columns of
/// every part, so that the parts can meet without an exchange.
Layout layoutForParts(const GridContext &grid, const Op &access, int64_t run,
                      llvm::ArrayRef<const Op *> changes) {
  constexpr int64_t kLeastPartBits = 256;
  Shape shape = ir::accessShape(access);
  const int inner = grid.contiguousDim(access);
  const int64_t whole = shape[inner];
  for (const Op *op : changes) {
    if ((!op->is(Slice) && !op->is(Insert)) || op->operand(0)->type.shape != shape) continue;
    const int64_t part = (op->is(Slice) ? op->result() : op->operand(1))->type.shape[inner];
    if (part == whole || whole % part != 0 || op->integers(Attr::Steps)[inner] != 1 ||
        op->integers(Attr::Starts)[inner] % part != 0 ||
        part * bitWidth(access.operand(0)->type.element) < kLeastPartBits)
      continue;
    shape[inner] = part;
    const Layout layout = layoutForMemory(grid, access, shape, run);
    if (layout.covered(inner) == part) return grown(layout, inner, whole);
    break;
  }
  return layoutForMemory(grid, access, ir::accessShape(access), run);
}

/// Of a slice's result, or an insert's part.
std::optional<Layout> partLayout(const Op &op, Layout whole, const Shape &part) {
  Ints starts(op.integers(Attr::Starts));
  for (const int64_t dim : lineDims(op, whole)) {
    whole = reduced(whole, static_cast<int>(dim));
    starts[dim] = 0;
  }
  return sliced(whole, starts, op.integers(Attr::Steps), part);
}

/// As `grown`, but with no more padding than a slowest digit of registers needs.
Layout lengthened(const Layout &layout, int dim, int64_t extent) {
  Digits reg = layout.reg();
  for (Digit &digit : reg)
    if (digit.dim == dim && digit.size * digit.stride == layout.covered(dim) &&
        extent % layout.covered(dim) != 0) {
      digit.size = std::max(digit.size, ceilDiv(extent, digit.stride));
      return {layout.rank(), reg, layout.lane(), layout.warp()};
    }
  return grown(layout, dim, extent);
}

int loopDepth(const Op *op) {
  int depth = 0;
  while ((op = enclosingLoop(*op))) ++depth;
  return depth;
}

} // namespace

TileClasses::TileClasses(const Block &block) {
  ir::walk(block, [&](Op &op) { visit(op); });
}

const Value *TileClasses::leader(const Value *tile) const {
  const Value *root = tile;
  while (const Value *parent = parents_.lookup(root)) root = parent;
  while (tile != root) tile = std::exchange(parents_[tile], root);
  return root;
}

void TileClasses::join(const Value *a, const Value *b) {
  if (!a->type.isTile() || !b->type.isTile() || isFree(a) || isFree(b)) return;
  if (leader(a) != leader(b)) parents_[leader(b)] = leader(a);
}

void TileClasses::visit(Op &op) {
  constexpr int kDeepestFree = 256; // Rebuilding recurses.
  if (op.results().size() == 1 && op.result()->type.isTile() &&
      (op.has(ir::kElementwise) || addsUnitDims(op) ||
       llvm::is_contained({Splat, Iota, Undefined, Read, Broadcast, Permute}, op.kind))) {
    int depth = 0;
    for (const Value *operand : op.operands())
      if (operand->type.isTile())
        depth = std::max(depth, freeDepth_.lookup_or(operand, kDeepestFree) + 1);
    if (depth < kDeepestFree) freeDepth_[op.result()] = depth;
  }

  if (op.has(ir::kElementwise) || op.is(Lookup)) {
    for (const Value *operand : op.operands()) join(op.result(), operand);
  } else if (op.is(Insert) || op.is(SumShares)) {
    join(op.result(), op.operand(0));
  } else if (op.is(Mma)) {
    if (const Value *accumulator = MmaOp{op}.accumulator()) join(op.result(), accumulator);
  } else if (ir::isLoop(op)) {
    for (const Carried carried : Carried::all(op)) {
      join(carried.result(), carried.initial());
      for (const Block *block : op.blocks())
        join(carried.result(), block->argument(carried.position()));
    }
  } else if (op.is(Yield) && !op.parentOp()->is(Scan)) {
    for (auto [result, yielded] : llvm::zip(op.parentOp()->results(), op.operands()))
      join(result, yielded);
  }
}

Value *shapeOperand(const Op &op) { return op.operand(op.is(Insert) ? 1 : 0); }

Ints lineDims(const Op &op, const Layout &whole) {
  const Shape &large = op.operand(0)->type.shape,
              &small = (op.is(Slice) ? op.result() : op.operand(1))->type.shape;
  Ints dims;
  for (int dim = 0; dim < whole.rank(); ++dim) {
    if (small[dim] == large[dim]) continue;
    if (small[dim] == 1 && (crossesLanes(whole, dim) || crossesWarps(whole, dim)))
      dims.push_back(dim);
    else if (op.is(Insert) && small[dim] > 1)
      return {};
  }
  return dims;
}

std::optional<Layout> forward(const Op &op, const Layout &operand) {
  const Shape &from = shapeOperand(op)->type.shape, &to = op.result()->type.shape;
  switch (op.kind) {
  case Convert: return operand;
  case Reduce: return reduced(operand, static_cast<int>(op.integer(Attr::Axis)));
  case Permute: return permuted(operand, op.integers(Attr::Axes));
  case Reshape: return reshaped(operand, from, to);
  case Repack: return repacked(operand, from.back(), to.back());
  case Slice: return partLayout(op, operand, to);
  case Insert: {
    for (const auto extend : {dealtOut, lengthened}) {
      Layout whole = operand;
      for (int dim = 0; dim < whole.rank(); ++dim)
        whole = (from[dim] == 1 ? extend : lengthened)(whole, dim, to[dim]);
      if (backward(op, whole) == operand) return whole;
    }
    return std::nullopt;
  }
  default: return std::nullopt;
  }
}

std::optional<Layout> backward(const Op &op, const Layout &result) {
  const Shape &from = shapeOperand(op)->type.shape, &to = op.result()->type.shape;
  switch (op.kind) {
  case Convert: return result;
  case Broadcast: {
    Layout operand = result;
    for (int dim = 0; dim < result.rank(); ++dim)
      if (from[dim] == 1) operand = reduced(operand, dim);
    return operand;
  }
  case Permute: {
    Ints inverse(from.size());
    for (auto [dim, axis] : llvm::enumerate(op.integers(Attr::Axes)))
      inverse[axis] = static_cast<int64_t>(dim);
    return permuted(result, inverse);
  }
  case Reshape: return reshaped(result, to, from);
  case Repack: return repacked(result, to.back(), from.back());
  case Insert: return partLayout(op, result, from);
  default: return std::nullopt;
  }
}

Layout resultLayout(const GridContext &grid, const MmaOp &mma) {
  Layout layout = accumulatorLayout(grid.mma(), mma.tiling());
  if (mma.op.has(Attr::Interleaved)) layout = withRowsInterleaved(layout);
  return mma.swapped() ? permuted(layout, {1, 0}) : layout;
}

llvm::SmallVector<MmaTiling, 2> operandTilings(const GridContext &grid, const MmaOp &mma) {
  const MmaTiling own = mma.tiling();
  const int64_t depth = mma.depth(MmaOp::kLeft), groups = grid.groups();
  const ElementType element = mma.operand(MmaOp::kLeft)->type.element;
  if (depth % mma.stepDepth() != 0) return {};
  if (!grid.schedule.tensorMemory) return {own};
  llvm::SmallVector<MmaTiling, 2> tilings;
  if (!grid.schedule.operandsInColumns || (own.rows < grid.mma().rows && bitWidth(element) != 16))
    return tilings;
  for (int64_t parts = 1; parts <= groups; ++parts) {
    if (groups % parts != 0) continue;
    const MmaTiling tiling = tileProduct(grid.mma(), element, mma.extent(MmaOp::kLeft), depth,
                                         parts, groups / parts, groups);
    if (tiling.rows == own.rows && tiling.allRows() == own.allRows() &&
        tiling.allColumns() == depth)
      tilings.insert(parts == own.rowParts ? tilings.begin() : tilings.end(), tiling);
  }
  return tilings;
}

Layout operandLayout(const GridContext &grid, const MmaOp &mma, const MmaTiling &tiling) {
  Layout layout =
      grid.schedule.tensorMemory
          ? accumulatorLayout(grid.mma(), tiling)
          : leftOperandLayout(grid.mma(), tiling, mma.operand(MmaOp::kLeft)->type.element,
                              mma.depth(MmaOp::kLeft));
  if (mma.op.has(Attr::Interleaved)) layout = withRowsInterleaved(layout);
  return mma.depthDim(MmaOp::kLeft) == 1 ? layout : permuted(layout, {1, 0});
}

Layout memoryLayout(const GridContext &grid, const Shape &shape, ElementType element, int inner) {
  return coalesced(shape, inner < 0 ? lastLongDim(shape) : inner, vectorOf(element),
                   grid.schedule.warps, grid.schedule.sharesRows);
}

Layout accessLayout(const GridContext &grid, const Op &access) {
  return layoutForMemory(grid, access, ir::accessShape(access), bestRun(grid, &access));
}

Layout scanLayout(const GridContext &grid, const Op &scan) {
  const Shape &shape = scan.operand(0)->type.shape;
  const int axis = static_cast<int>(scan.integer(Attr::Axis));
  const Op *narrowest = nullptr;
  const auto bits = [](const Op *access) { return bitWidth(access->operand(0)->type.element); };
  for (const Op *op : ir::collect(grid.body()))
    if (ir::isAccess(*op) && ir::accessShape(*op) == shape &&
        (!narrowest || bits(op) < bits(narrowest)))
      narrowest = op;
  // Where memory has no say, the longest runs take the fewest shuffles.
  if (!narrowest || grid.schedule.multiplies())
    return forLines(shape, axis, axis, shape[axis], grid.schedule.warps);
  // Along a row, each run costs shuffles for each of the scan's tiles.
  const int inner = grid.contiguousDim(*narrowest);
  const int64_t run =
      inner == axis ? vectorOf(narrowest->operand(0)->type.element) * std::ssize(scan.operands())
                    : bestRun(grid, narrowest);
  return forLines(shape, axis, inner, run, grid.schedule.warps);
}

LayoutSolver::LayoutSolver(const GridContext &grid) : grid_(grid), classes_(grid.body()) {
  std::vector<Op *> ops = ir::collect(grid.body());
  for (const Op *op : ops) {
    if (!changesShape(*op) || isFree(shapeOperand(*op))) continue;
    edges_[classes_.leader(op->result())].push_back(op);
    edges_[classes_.leader(shapeOperand(*op))].push_back(op);
  }
  std::ranges::stable_sort(ops,
                           [](const Op *a, const Op *b) { return loopDepth(a) > loopDepth(b); });

  // Every result is fixed before any spreads, so that no class loses its own MMA's layout.
  llvm::SmallVector<const Op *> first;
  for (Op *op : ops)
    if (op->is(Mma) && !isSet(op->result())) {
      layouts_[classes_.leader(op->result())] = std::make_shared<Layout>(resultLayout(grid, {*op}));
      first.push_back(op);
    }
  for (const Op *op : first) {
    const Layout layout = layoutOf(op->result());
    layouts_.erase(classes_.leader(op->result()));
    anchor(op->result(), layout);
  }
  for (Op *op : ops)
    if (op->is(Mma))
      for (const MmaTiling &tiling : operandTilings(grid, {*op}))
        anchor(op->operand(MmaOp::kLeft), operandLayout(grid, {*op}, tiling));
  for (const Op *op : ops)
    if (op->is(Scan)) {
      const Layout layout = scanLayout(grid, *op);
      for (const Value *tile : llvm::concat<Value *const>(op->results(), op->operands()))
        anchor(tile, layout);
    }
  for (const Op *op : ops)
    if (op->is(Sort)) {
      const SortNetwork network = networkOf(grid, *op);
      anchor(op->operand(0), network.unsorted);
      anchor(op->result(), sortedLayout(network, *op));
    }
  seedFromMemory(ops);
}

void LayoutSolver::anchor(const Value *tile, const Layout &layout) {
  std::deque<const Value *> open;
  const auto offer = [&](const Value *to, const std::optional<Layout> &offered) {
    if (!offered || !to->type.isTile() || isFree(to) || isSet(to)) return;
    layouts_[classes_.leader(to)] = std::make_shared<Layout>(*offered);
    open.push_back(classes_.leader(to));
  };
  offer(tile, layout);
  for (; !open.empty(); open.pop_front())
    for (const Op *op : edges_.lookup(open.front())) {
      const Value *operand = shapeOperand(*op), *result = op->result();
      if (!isSet(result) && isWideTotal(*op, layoutOf(operand))) continue;
      if (!isSet(result))
        offer(result, forward(*op, layoutOf(operand)));
      else if (!isSet(operand))
        offer(operand, backward(*op, layoutOf(result)));
    }
}

Layout LayoutSolver::layoutForSeed(const Value *tile, const Op &access) const {
  const llvm::SmallVector<const Op *, 2> changes = edges_.lookup(classes_.leader(tile));
  const auto accesses = accesses_.lookup(classes_.leader(tile));
  const int64_t run = bestRun(grid_, accesses);
  if (const std::optional<Layout> layout = layoutForWindows(grid_, run, accesses)) return *layout;
  return layoutForColumns(grid_, access, run, changes)
      .value_or(layoutForParts(grid_, access, run, changes));
}

/// A reshape that gave its result no layout passes through shared memory, where any will do. So
/// each thread takes whole short lines of the dims that are reduced, and needs no shuffle.
Layout LayoutSolver::layoutForSeed(const Value *tile) const {
  constexpr int64_t kMostHeld = 64;
  const Type &type = tile->type;
  Shape left = type.shape;
  for (const Value *reducedTile = tile; tile->definedBy(Reshape) && !grid_.schedule.multiplies();) {
    const auto changes = edges_.lookup(classes_.leader(reducedTile));
    const auto *reduce = llvm::find_if(changes, [&](const Op *op) {
      return op->is(Reduce) && op->operand(0)->type.shape == left &&
             op->result()->type.shape != left;
    });
    if (reduce == changes.end()) break;
    reducedTile = (*reduce)->result();
    const int64_t lines = reducedTile->type.elements();
    if (type.elements() / lines > kMostHeld || 2 * lines < grid_.schedule.warps * kLanes) break;
    left = reducedTile->type.shape;
  }
  if (left == type.shape) return memoryLayout(grid_, type.shape, type.element);
  Layout layout = coalesced(left, lastLongDim(left), 1, grid_.schedule.warps);
  for (int dim = type.rank() - 1; dim >= 0; --dim)
    if (left[dim] == 1) layout = grown(layout, dim, type.shape[dim]);
  return layout;
}

void LayoutSolver::seedFromMemory(llvm::ArrayRef<Op *> ops) {
  struct Seed {
    const Value *tile;
    const Op *access;

    /// Large tiles decide for small ones, and narrow types need the longest runs.
    auto rank() const {
      return std::tuple(-tile->type.elements(), !access, access ? bitWidth(tile->type.element) : 0);
    }
  };
  std::vector<Seed> seeds;
  for (const Op *op : ops) {
    if (ir::isAccess(*op))
      seeds.push_back({op->is(Load) ? op->result() : op->operands().back(), op});
    for (const Value *result : op->results()) seeds.push_back({result, nullptr});
  }
  llvm::erase_if(seeds, [&](Seed seed) { return !seed.tile->type.isTile() || isFree(seed.tile); });
  std::ranges::stable_sort(seeds, [](Seed a, Seed b) { return a.rank() < b.rank(); });
  for (const auto [tile, access] : seeds)
    if (access) accesses_[classes_.leader(tile)].push_back(access);
  for (const auto [tile, access] : seeds) {
    if (!isSet(tile)) anchor(tile, access ? layoutForSeed(tile, *access) : layoutForSeed(tile));
    if (!access) continue;
    // Its indices and its mask follow.
    for (const Value *operand : access->operands()) anchor(operand, layoutOf(tile));
  }
}

} // namespace tkc::passes
