// Turns accesses that take every few elements of a row into accesses of the whole row, which move
// as vectors. The elements are then picked, or interleaved, in registers.
//
//   a = x[2 * j.index]                 both = x[j * 2]
//   b = x[2 * j.index + 1]      =>     a, b = both[0::2], both[1::2]
//
// Needs: simplified indices. Ensures: loads of the same span are equal, for `reuse-loads`.
#include "analysis/Effects.h"
#include "analysis/Runs.h"
#include "analysis/Walks.h"
#include "transform/Transforms.h"

#include "llvm/ADT/SmallSet.h"

namespace tkc::passes {
namespace {

using enum OpKind;

/// An access whose index along the contiguous axis rises by `step` along `dim`.
struct Strided {
  Op *op;
  Affine start;
  int dim;
  int64_t step;

  Shape wideShape() const {
    Shape shape = ir::accessShape(*op);
    shape[dim] *= step;
    return shape;
  }
  /// The attributes of the slice of the wide tile that starts at `offset`.
  std::pair<Ints, Ints> startsAndSteps(int64_t offset) const {
    Ints starts(ir::accessShape(*op).size(), 0), steps(starts.size(), 1);
    starts[dim] = offset;
    steps[dim] = step;
    return {starts, steps};
  }
};

std::optional<Strided> stridedAccess(const GridContext &grid, Op &op) {
  constexpr int64_t kLongestStep = 16, kMostElements = 1 << 15;
  if ((!op.is(Load) && !op.is(Store)) || op.has(Attr::Masked)) return std::nullopt;
  const Access access = Access::of(op);
  const int unit = grid.facts(access.tensor).unitAxis;
  if (unit < 0 || bitWidth(access.tensor->type.element) < 8) return std::nullopt;
  const ir::AxisIndex &inner = access.axes[unit];
  const std::optional<Walk> walk = inner.gathers() && inner.index->type.element == ElementType::I32
                                       ? walkOf(op, unit)
                                       : std::nullopt;
  if (!walk || walk->step < 2 || walk->step > kLongestStep) return std::nullopt;
  Strided strided{&op, walk->start, walk->dim, walk->step};
  if (product(strided.wideShape()) > kMostElements) return std::nullopt;
  // The other axes must pick the rows, and together walk every other dim.
  bool gathersRows = false;
  for (const ir::AxisIndex &axis : access.axes) {
    if (&axis == &inner || (!axis.gathers() && axis.dim != strided.dim)) continue;
    const Op *rows = axis.index->definedBy(Broadcast);
    if (!rows || rows->operand(0)->type.shape[strided.dim] != 1) return std::nullopt;
    gathersRows = true;
  }
  for (auto [dim, extent] : llvm::enumerate(ir::accessShape(op)))
    if (!gathersRows && extent > 1 && static_cast<int>(dim) != strided.dim &&
        access.axisOf(static_cast<int>(dim)) < 0)
      return std::nullopt;
  return strided;
}

/// The whole rows, from `offset` elements before the first that `strided` takes.
Access wholeRows(const GridContext &grid, Builder &b, const Strided &strided, int64_t offset) {
  Access access = Access::of(*strided.op);
  ir::AxisIndex &inner = access.axes[grid.facts(access.tensor).unitAxis];
  inner.index = b.i32(strided.start.constant - offset);
  for (const auto &[scalar, factor] : strided.start.terms)
    inner.index = b.wrapping(Add, {b.wrapping(Mul, {scalar, b.i32(factor)}), inner.index});
  inner.dim = strided.dim;
  for (ir::AxisIndex &axis : access.axes)
    if (axis.gathers())
      axis.index = b.broadcast(axis.index->def()->operand(0), strided.wideShape());
  return access;
}

using Siblings = llvm::SmallVector<Strided, 2>;

bool isSibling(const GridContext &grid, const Strided &a, const Strided &b) {
  return a.op->kind == b.op->kind && a.dim == b.dim && a.step == b.step &&
         differOnlyAlong(*a.op, *b.op, grid.facts(a.op->operand(0)).unitAxis) &&
         b.start.distanceFrom(a.start);
}

/// It pays if at least half of each vector is wanted, and each thread holds whole periods.
bool widenLoads(const GridContext &grid, const Siblings &loads) {
  const Value *tensor = loads.front().op->operand(0);
  const int64_t step = loads.front().step;
  llvm::SmallSet<int64_t, 8> offsets;
  for (const Strided &load : loads) offsets.insert(llvm::mod(load.start.constant, step));
  if (2 * std::ssize(offsets) < step || vectorOf(tensor->type.element) % step != 0 ||
      !(grid.facts(tensor).aligned || tensor->type.rank() == 1) ||
      !llvm::all_of(loads, [](const Strided &load) { return isReadOnly(*load.op); }))
    return false;
  for (const Strided &load : loads) {
    Builder b(load.op);
    const Type &tile = load.op->result()->type;
    const int64_t offset = llvm::mod(load.start.constant, step);
    Op *wide = b.access(Load, wholeRows(grid, b, load, offset),
                        Type::tile(tile.element, load.wideShape()));
    wide->hints = load.op->hints;
    const auto [starts, steps] = load.startsAndSteps(offset);
    load.op->replaceWith(b.slice(wide->result(), starts, tile.shape, steps));
  }
  return true;
}

/// They must write each element of the rows once.
bool widenStores(const GridContext &grid, Siblings stores) {
  const Strided last = stores.back();
  std::ranges::sort(stores, {}, [](const Strided &store) { return store.start.constant; });
  const int64_t least = stores.front().start.constant;
  if (std::ssize(stores) != last.step) return false;
  for (auto [offset, store] : llvm::enumerate(stores))
    if (store.start.constant != least + static_cast<int64_t>(offset)) return false;
  Builder b(last.op);
  Access access = wholeRows(grid, b, last, last.start.constant - least);
  access.data = b.value(Undefined, {}, Type::tile(access.data->type.element, last.wideShape()));
  for (const Strided &store : stores) {
    const auto [starts, steps] = store.startsAndSteps(store.start.constant - least);
    Op *insert = b.create(Insert, {access.data, store.op->operands().back()}, access.data->type);
    access.data = insert->set(Attr::Starts, starts).set(Attr::Steps, steps).result();
  }
  b.access(Store, access);
  for (const Strided &store : stores) store.op->erase();
  return true;
}

bool widenIn(const GridContext &grid, const Block &block) {
  constexpr size_t kMostOpen = 32; // Bounds the work.
  llvm::SmallVector<Siblings, 0> open;
  bool changed = false;
  const auto close = [&](llvm::function_ref<bool(const Op &)> ended) {
    llvm::erase_if(open, [&](const Siblings &siblings) {
      if (!ended(*siblings.front().op)) return false;
      changed |= (siblings.front().op->is(Load) ? widenLoads(grid, siblings)
                                                : widenStores(grid, siblings));
      return true;
    });
  };
  for (Op *op : block.snapshot()) {
    for (const Block *inner : op->blocks()) changed |= widenIn(grid, *inner);
    const std::optional<Strided> strided = stridedAccess(grid, *op);
    auto *siblings = llvm::find_if(open, [&](const Siblings &others) {
      return strided && isSibling(grid, others.front(), *strided);
    });
    if (siblings != open.end()) {
      siblings->push_back(*strided);
      continue;
    }
    // Stores are put off until the last of them, so nothing between may touch their tensor.
    close([&](const Op &first) {
      return open.size() == kMostOpen ||
             (first.is(Store) &&
              (!op->blocks().empty() || llvm::is_contained(op->operands(), first.operand(0))));
    });
    if (strided) open.push_back({*strided});
  }
  close([](const Op &) { return true; });
  return changed;
}

} // namespace

void widenStrides(GridContext &grid) {
  if (!containsOp(grid.body(), Matmul) && widenIn(grid, grid.body())) simplify(grid);
}

} // namespace tkc::passes
