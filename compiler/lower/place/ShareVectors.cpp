// Lets loads that start a few elements apart, as a sliding window's do, share aligned vectors.
//
//   a = x[j]                 a = x[j]
//   b = x[j + 1]      =>     next = x[j + 4]
//   c = x[j + 2]             b = in each run of four, the last three of a, then the first of next
//                            c = the last two of a, then the first two of next
//
// Needs: exchanges, and the grid's variables, whose ranges show divisors. Ensures: nothing more.
#include "analysis/Affine.h"
#include "analysis/Effects.h"
#include "analysis/Runs.h"
#include "layout/Algebra.h"
#include "lower/Lowerings.h"
#include "transform/Staging.h"

#include <numeric>

namespace tkc::passes {
namespace {

using enum OpKind;

/// Loads of the same rows, into the same registers.
struct Windows {
  int dim;
  int64_t width;
  Type runs;          ///< Their type, with `dim` cut into runs of `width`.
  int64_t firstStart; ///< Within its vector.
  llvm::SmallVector<Op *> loads;
  Ints shifts; ///< From the first.
};

std::optional<Windows> windowsFrom(const GridContext &grid, Op &load) {
  constexpr int kMostDims = 4;
  const Type &tile = load.result()->type;
  const Value *tensor = load.operand(0);
  if (!tile.isTile() || tile.rank() == kMostDims || !isReadOnly(load) || load.has(Attr::Masked) ||
      bitWidth(tile.element) < 8 || !(grid.facts(tensor).aligned || tensor->type.rank() == 1))
    return std::nullopt;
  const int dim = grid.contiguousDim(load);
  const int64_t width =
      std::gcd(std::gcd(registerRun(*tile.layout, dim), tile.shape[dim]), vectorOf(tile.element));
  const std::optional<int64_t> start = startInVector(grid, load, width);
  const Access access = Access::of(load);
  const auto variesAlongRows = [&](const ir::AxisIndex &axis) {
    return !constantAlong(axis.index, dim);
  };
  if (width == 1 || !start || access.axes[grid.facts(tensor).unitAxis].dim != dim ||
      llvm::any_of(access.axes, variesAlongRows))
    return std::nullopt;
  Shape shape = tile.shape;
  shape[dim] /= width;
  shape.insert(shape.begin() + dim + 1, width);
  const std::optional<Layout> layout = reshaped(*tile.layout, tile.shape, shape);
  if (!layout) return std::nullopt;
  return Windows{dim,    width,   Type::tile(tile.element, shape).withLayout(*layout),
                 *start, {&load}, {0}};
}

bool joinWindows(const GridContext &grid, Windows &windows, Op &load) {
  const Op &first = *windows.loads.front();
  if (first.parent() != load.parent() || first.result()->type != load.result()->type ||
      !isReadOnly(load) || Access::of(first).data != Access::of(load).data)
    return false;
  const std::optional<int64_t> shift = shiftBetween(grid, first, load);
  if (!shift) return false;
  windows.loads.push_back(&load);
  windows.shifts.push_back(*shift);
  return true;
}

Value *loadFurther(const GridContext &grid, Op &load, int64_t distance) {
  Builder b(&load);
  Access access = Access::of(load);
  Value *&start = access.axes[grid.facts(access.tensor).unitAxis].index;
  start = b.elementwise(Add, {start, b.i32(distance)})->def()->set(Attr::Wrap, 1).result();
  ir::ValueMap map;
  Op *copy = b.clone(load, map);
  access.applyTo(*copy);
  return copy->result();
}

void cutFromVectors(const GridContext &grid, const Windows &windows) {
  const int64_t width = windows.width;
  const Ints ones(windows.runs.rank(), 1);
  const auto placeInRun = [&](int64_t place) {
    Ints starts(windows.runs.rank(), 0);
    starts[windows.dim + 1] = place;
    return starts;
  };
  llvm::DenseMap<int64_t, Value *> vectors; // By their shift.
  for (auto [load, shift] : llvm::zip(windows.loads, windows.shifts)) {
    const auto aligned = [&](int64_t distance) {
      Value *&tile = vectors[shift + distance];
      if (!tile) tile = loadFurther(grid, *load, distance);
      return tile;
    };
    const int64_t start = llvm::mod(windows.firstStart + shift, width);
    if (start == 0) {
      load->replaceWith(aligned(0));
      continue;
    }
    Builder b(load);
    Value *whole = b.value(Undefined, {}, windows.runs);
    const auto fill = [&](Value *tile, int64_t from, int64_t to, int64_t count) {
      Shape shape = windows.runs.shape;
      shape[windows.dim + 1] = count;
      Value *part =
          sliceInRegisters(b, b.value(Reshape, tile, windows.runs), placeInRun(from), shape, ones);
      Op *insert = b.create(Insert, {whole, part}, windows.runs);
      whole = insert->set(Attr::Starts, placeInRun(to)).set(Attr::Steps, ones).result();
    };
    fill(aligned(-start), start, 0, width - start);
    fill(aligned(width - start), 0, width - start, start);
    load->replaceWith(b.value(Reshape, whole, load->result()->type));
  }
}

} // namespace

void shareVectors(GridContext &grid) {
  if (grid.schedule.multiplies()) return;
  constexpr size_t kMostOpen = 32; // Bounds the work.
  llvm::SmallVector<Windows, 0> all;
  for (Op *load : ir::collect(grid.body(), Load)) {
    const auto joins = [&](Windows &windows) { return joinWindows(grid, windows, *load); };
    if (llvm::any_of(llvm::MutableArrayRef(all).take_back(kMostOpen), joins)) continue;
    if (std::optional<Windows> windows = windowsFrom(grid, *load)) all.push_back(*windows);
  }
  for (const Windows &windows : all)
    if (llvm::any_of(windows.shifts, [&](int64_t shift) { return shift % windows.width != 0; }))
      cutFromVectors(grid, windows);
}

} // namespace tkc::passes
