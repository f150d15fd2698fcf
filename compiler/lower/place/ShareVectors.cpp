// Lets loads that start a few elements apart, as a sliding window's do, share aligned vectors.
//
//   a = x[j]                 a = x[j]
//   b = x[j + 1]      =>     next = x[j + 4]
//   c = x[j + 2]             b = in each run of four, the last three of a, then the first of next
//                            c = the last two of a, then the first two of next
//
// Across rows, a thread that holds several neighbouring rows shares those in the same way. The
// assembler drops the loads of the rows that no window takes.
//
// Needs: exchanges, and the grid's variables, whose ranges show divisors. Ensures: nothing more.
#include "analysis/Effects.h"
#include "analysis/Runs.h"
#include "analysis/Walks.h"
#include "layout/Algebra.h"
#include "lower/Lowerings.h"
#include "transform/Staging.h"

#include <numeric>

namespace tkc::passes {
namespace {

using enum OpKind;

/// Of a tile. Cutting a dim into runs takes one more.
constexpr int kMostDims = 4;

/// Loads into the same registers, whose places differ only along one axis.
struct Windows {
  size_t axis;
  int dim;
  int64_t width;
  Type runs; ///< Their type, with `dim` cut into runs of `width`.
  /// Within its vector. None across rows, where a run may start anywhere.
  std::optional<int64_t> firstStart;
  llvm::SmallVector<Op *> loads;
  Ints shifts; ///< From the first.
};

std::optional<Windows> windowsFrom(const GridContext &grid, Op &load, int dim) {
  const Type &tile = load.result()->type;
  if (!tile.isTile() || tile.rank() == kMostDims || dim >= tile.rank() || !isReadOnly(load) ||
      load.has(Attr::Masked) || bitWidth(tile.element) < 8 || mergesAxes(load))
    return std::nullopt;
  const Access access = Access::of(load);
  const int axis = access.axisOf(dim);
  const auto varies = [&](const ir::AxisIndex &each) { return !constantAlong(each.index, dim); };
  if (axis < 0 || llvm::any_of(access.axes, varies)) return std::nullopt;

  int64_t width = std::gcd(registerRun(withRunFirst(*tile.layout, dim), dim), tile.shape[dim]);
  std::optional<int64_t> start;
  if (const ir::TensorFacts facts = grid.facts(access.tensor); axis == facts.unitAxis) {
    width = std::gcd(std::gcd(registerRun(*tile.layout, dim), width), vectorOf(tile.element));
    start = startInVector(grid, load, width);
    if (!start || !(facts.aligned || access.axes.size() == 1)) return std::nullopt;
  }
  Shape shape = tile.shape;
  shape[dim] /= width;
  shape.insert(shape.begin() + dim + 1, width);
  const std::optional<Layout> layout = reshaped(*tile.layout, tile.shape, shape);
  if (width == 1 || !layout) return std::nullopt;
  const Type runs = Type::tile(tile.element, shape).withLayout(*layout);
  return Windows{static_cast<size_t>(axis), dim, width, runs, start, {&load}, {0}};
}

bool joinWindows(Windows &windows, Op &load) {
  const Op &first = *windows.loads.front();
  if (first.parent() != load.parent() || first.result()->type != load.result()->type ||
      !isReadOnly(load) || Access::of(first).data != Access::of(load).data)
    return false;
  const std::optional<int64_t> shift = shiftAlong(first, load, windows.axis);
  if (!shift) return false;
  windows.loads.push_back(&load);
  windows.shifts.push_back(*shift);
  return true;
}

bool gainBySharing(const Windows &windows) {
  return llvm::any_of(windows.shifts, [&](int64_t shift) {
    return shift % windows.width != 0 && (windows.firstStart || std::abs(shift) < windows.width);
  });
}

Value *loadFurther(Op &load, size_t axis, int64_t distance) {
  Builder b(&load);
  Access access = Access::of(load);
  Value *&start = access.axes[axis].index;
  start = b.wrapping(Add, {start, b.i32(distance)});
  ir::ValueMap map;
  Op *copy = b.clone(load, map);
  access.applyTo(*copy);
  return copy->result();
}

void cutFromRuns(const Windows &windows) {
  const int64_t width = windows.width,
                firstStart = windows.firstStart.value_or(-*llvm::min_element(windows.shifts));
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
      if (!tile) tile = loadFurther(*load, windows.axis, distance);
      return tile;
    };
    const int64_t start = llvm::mod(firstStart + shift, width);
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

/// Along `dim`, of the loads for which that is contiguous, or of the others.
void shareAlong(const GridContext &grid, int dim, bool contiguous) {
  constexpr size_t kMostOpen = 32; // Bounds the work.
  llvm::SmallVector<Windows, 0> all;
  for (Op *load : ir::collect(grid.body(), Load)) {
    const auto joins = [&](Windows &windows) { return joinWindows(windows, *load); };
    if ((grid.contiguousDim(*load) == dim) != contiguous ||
        llvm::any_of(llvm::MutableArrayRef(all).take_back(kMostOpen), joins))
      continue;
    if (std::optional<Windows> windows = windowsFrom(grid, *load, dim)) all.push_back(*windows);
  }
  for (const Windows &windows : all)
    if (gainBySharing(windows)) cutFromRuns(windows);
}

} // namespace

void shareVectors(GridContext &grid) {
  if (grid.schedule.multiplies()) return;
  for (const bool contiguous : {true, false})
    for (int dim = 0; dim + 1 < kMostDims; ++dim) shareAlong(grid, dim, contiguous);
}

} // namespace tkc::passes
