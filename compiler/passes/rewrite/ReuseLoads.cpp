// Drops a load whose elements the item has just loaded or stored.
//
//   t[i] = x            t[i] = x
//   y = t[i]      =>    y = where(i is inside t, x, 0)
//
// No tile is kept across a loop or branch for this, since the registers may be needed there.
#include "passes/Passes.h"

#include "llvm/ADT/DenseMap.h"

namespace tkc::passes {
namespace {

using enum OpKind;

/// For each tensor, the latest accesses whose tiles still stand in it.
using Known = llvm::DenseMap<const Value *, llvm::SmallVector<Op *>>;

bool samePlace(const Op &a, const Op &b) {
  const Access first = Access::of(a), second = Access::of(b);
  const auto parts = [](const ir::AxisIndex &axis) {
    return std::tie(axis.index, axis.dim, axis.offset, axis.begin, axis.end);
  };
  return ir::accessShape(a) == ir::accessShape(b) && first.mask == second.mask &&
         llvm::equal(first.axes, second.axes,
                     [&](const auto &x, const auto &y) { return parts(x) == parts(y); });
}

bool hasPlainIndices(const Access &access) {
  return llvm::all_of(access.axes, [](const ir::AxisIndex &axis) {
    return axis.index->type == Type::scalar(ElementType::I32);
  });
}

/// What `load` reads, where `stored` was written.
Value *readBack(Op &load, Value *stored) {
  Builder b(&load);
  const Access access = Access::of(load);
  const Shape &shape = stored->type.shape;
  Value *inside = access.mask;
  for (auto [index, axis] : llvm::enumerate(access.axes)) {
    Shape line(shape.size(), 1);
    if (axis.dim >= 0) line[axis.dim] = shape[axis.dim];
    // No element's index overflows from there.
    Value *at = b.broadcast(b.elementwise(Min, {axis.index, b.i32(kOutside)}), line);
    if (axis.dim >= 0) at = b.elementwise(Add, {at, b.iota(line, axis.dim)});
    for (const auto &[compare, bound] : {std::pair(Ge, axis.windowed() ? axis.begin : b.i32(0)),
                                         {Lt, axis.windowed() ? axis.end : access.extent(index)}}) {
      Value *test = b.broadcast(b.elementwise(compare, {at, b.broadcast(bound, line)}), shape);
      inside = inside ? b.elementwise(And, {inside, test}) : test;
    }
  }
  Value *fill = access.data ? access.data : b.constant(stored->type.element, 0);
  return b.elementwise(Select, {inside, stored, b.broadcast(fill, shape)});
}

/// The hints that say how a load runs.
constexpr std::array kManners = {HintKind::Bulk, HintKind::Prefetch, HintKind::Task};

bool runsAsAsked(const Op &earlier, const Op &load) {
  return llvm::all_of(kManners, [&](HintKind kind) {
    return !load.hint(kind) || (earlier.is(Load) && hinted(earlier, kind) == hinted(load, kind));
  });
}

Value *knownTile(Op &load, llvm::ArrayRef<Op *> earlier) {
  const Access access = Access::of(load);
  for (const Op *op : earlier) {
    if (!samePlace(*op, load) || !runsAsAsked(*op, load)) continue;
    if (op->is(Load) && Access::of(*op).data == access.data) return op->result();
    if (op->is(Store) && hasPlainIndices(access)) return readBack(load, Access::of(*op).data);
  }
  return nullptr;
}

/// Returns whether it dropped any.
bool reuseIn(const Block &block) {
  constexpr size_t kMostKnown = 16; // Bounds the work, and how long a tile is kept.
  Known known;
  bool dropped = false;
  for (Op *op : block.snapshot()) {
    for (const Block *inner : op->blocks()) dropped |= reuseIn(*inner);
    if (!op->blocks().empty() && !op->is(Scan)) known.clear();
    if (!ir::isAccess(*op)) continue;
    llvm::SmallVector<Op *> &earlier = known[op->operand(0)];
    if (!op->is(Load)) earlier.clear();
    if (op->is(Atomic) || ir::accessShape(*op).empty()) continue;

    if (Value *tile = op->is(Load) ? knownTile(*op, earlier) : nullptr) {
      op->replaceWith(tile);
      dropped = true;
      continue;
    }
    if (earlier.size() == kMostKnown) earlier.erase(earlier.begin());
    earlier.push_back(op);
  }
  return dropped;
}

} // namespace

void reuseLoads(GridContext &grid) {
  if (reuseIn(grid.body())) simplify(grid);
}

} // namespace tkc::passes
