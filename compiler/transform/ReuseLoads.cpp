// Drops a load whose elements the item has just loaded or stored.
//
//   t[i] = x            t[i] = x
//   y = t[i]      =>    y = where(i is inside t, x, 0)
//
// No tile is kept across a loop or branch for this, since the registers may be needed there.
//
// Needs: simplified indices, so that equal places have equal values. Ensures: nothing more.
#include "transform/Masks.h"
#include "transform/Transforms.h"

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

/// The hints that say how a load runs.
constexpr std::array kManners = {HintKind::Bulk, HintKind::Prefetch, HintKind::Task};

bool runsAsAsked(const Op &earlier, const Op &load) {
  // A statement's hints are meant for its data, though they reach the loads of its indices too.
  if (load.result()->type.element == ElementType::I32) return true;
  return llvm::all_of(kManners, [&](HintKind kind) {
    return !load.hint(kind) || (earlier.is(Load) && hinted(earlier, kind) == hinted(load, kind));
  });
}

Value *knownTile(Op &load, llvm::ArrayRef<Op *> earlier) {
  const Access access = Access::of(load);
  for (const Op *op : earlier) {
    if (!samePlace(*op, load) || !runsAsAsked(*op, load)) continue;
    if (op->is(Load) && Access::of(*op).data == access.data) return op->result();
    if (Builder b(&load); op->is(Store) && hasPlainIndices(access))
      return withFill(b, load, Access::of(*op).data);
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
