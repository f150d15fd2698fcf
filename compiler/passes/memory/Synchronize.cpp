// Places the math role's barriers and fences, from what each op reads and writes.
//
// A barrier goes before an op that touches a buffer or a tensor which another thread may have
// touched since the last one, if either writes. Each warp's outgoing buffers have their own order,
// and so have channels, unless the warps run in step: then a release counts as a read of the ring.
#include "passes/Passes.h"
#include "passes/analysis/Overlap.h"
#include "passes/layouts/Staging.h"
#include "passes/memory/FenceReleases.h"

namespace tkc::passes {
namespace {

using enum OpKind;

struct Touch {
  const Op *op = nullptr;     ///< A tensor's access, or null.
  bool thisTrip = true;       ///< Its indices still have the values that it used.
  int64_t begin = 0, end = 0; ///< Bytes of shared memory.
  bool writes = false;
  bool lasts = true; ///< What a ring is filled with is ordered by its own wait.

  bool operator==(const Touch &) const = default;
};
using Touches = llvm::SmallVector<Touch>;

bool conflict(const Touch &earlier, const Touch &later) {
  if (!earlier.op || !later.op)
    return (earlier.writes || later.writes) && earlier.begin < later.end &&
           later.begin < earlier.end;
  const Op &a = *earlier.op, &b = *later.op;
  if (a.operand(0) != b.operand(0) || !mayConflict(a, b)) return false;
  return !sameThreadsTouch(a, b) ||
         !(earlier.thisTrip || (a.parent() == b.parent() && neverReturns(a) && neverReturns(b)));
}

class Synchronizer {
public:
  explicit Synchronizer(const GridContext &grid) : grid_(grid) {}

  void visit(const Block &block, Touches &open) {
    constexpr size_t kMostOpen = 128; // Bounds the work; a barrier is always right.
    for (Op *op : block.snapshot()) {
      if (op->is(Barrier) && op->has(Attr::Threads)) open.clear();
      // What conflicts with anything inside a loop or branch is settled once, outside.
      Touches now;
      collect(*op, now);
      for (const Block *inner : op->blocks())
        ir::walk(*inner, [&](const Op &nested) { collect(nested, now); });
      if ((open.size() > kMostOpen && !op->is(Mma) && !now.empty()) ||
          llvm::any_of(now, [&](const Touch &later) {
            return llvm::any_of(open,
                                [&](const Touch &earlier) { return conflict(earlier, later); });
          })) {
        Builder(op).create(Barrier)->set(Attr::Threads, grid_.schedule.warps * kLanes);
        open.clear();
      }
      if (op->blocks().empty())
        merge(open, now);
      else if (!now.empty())
        visitNested(*op, open);
    }
  }

private:
  void visitNested(const Op &op, Touches &open) {
    if (!ir::isLoop(op)) {
      const Touches before = std::exchange(open, {});
      for (const Block *branch : op.blocks()) {
        Touches inside = before;
        visit(*branch, inside);
        merge(open, inside);
      }
      return;
    }
    // Starting from the last visit's answer keeps deep nests from taking exponential time.
    merge(open, settled_[&op]);
    for (size_t known = SIZE_MAX; known != open.size();) {
      known = open.size();
      Touches inside = open;
      for (const Block *block : op.blocks()) {
        visit(*block, inside);
        Touches left = inside;
        // Different items never touch the same elements.
        if (op.has(Attr::Items)) llvm::erase_if(left, [](const Touch &touch) { return touch.op; });
        for (Touch &touch : left) touch.thisTrip = false;
        merge(open, left);
      }
    }
    settled_[&op] = open;
  }

  static void merge(Touches &into, const Touches &more) {
    for (const Touch &touch : more)
      if (touch.lasts && !llvm::is_contained(into, touch)) into.push_back(touch);
  }

  void collect(const Op &op, Touches &touches) const {
    if (ir::isAccess(op) && grid_.writes(op.operand(0))) touches.push_back({&op});
    if ((op.is(Acquire) || op.is(Release)) && !op.operand(0)->def()->has(Attr::Arrivals))
      for (const ir::Use use : op.operand(0)->uses()) {
        if (!use.op->is(Alloc)) continue;
        const int64_t begin = use.op->integer(Attr::Offset),
                      stages = op.operand(0)->def()->integer(Attr::Stages);
        touches.push_back({nullptr, false, begin, begin + stages * slotBytes(use.op->result()),
                           op.is(Acquire), op.is(Release)});
      }
    if (op.is(Slot) || op.is(Subview) || op.is(Issue)) return;
    for (const Value *operand : op.operands()) {
      if (!operand->type.isShared() || ir::channelOf(operand)) continue;
      const Op *alloc = ir::allocOf(operand);
      const int64_t begin = alloc->integer(Attr::Offset);
      const bool handedOver =
          op.is(Write) &&
          llvm::all_of(operand->uses(),
                       [&](ir::Use use) { return use.op == &op || use.op->is(Issue); }) &&
          alloc->has(Attr::Issuer);
      if (!alloc->has(Attr::Bulk) && !handedOver)
        touches.push_back(
            {nullptr, false, begin, begin + slotBytes(alloc->result()), op.is(Write)});
    }
  }

  const GridContext &grid_;
  llvm::DenseMap<const Op *, Touches> settled_; ///< What may be open round each loop.
};

/// The buffers that one task sends together share a fence.
void fenceAfter(Op &write) {
  const Op *channel = ir::channelOf(write.operand(0));
  Op *last = &write;
  if (channel && channel->has(Attr::Warps))
    while (!last->next()->is(Commit) || last->next()->operand(0) != channel->result())
      last = last->next();
  if (!last->is(Fence)) Builder::after(last).create(Fence);
}

} // namespace

void synchronize(GridContext &grid) {
  llvm::SmallPtrSet<const Op *, 8> multiplied;
  for (const Op *product : ir::collect(grid.body(), grid.schedule.tensorMemory ? Issue : Mma))
    for (const Value *operand : product->operands())
      if (operand->type.isShared() && grid.mma().async) multiplied.insert(ir::allocOf(operand));
  for (Op *write : ir::collect(grid.body(), Write))
    if (multiplied.contains(ir::allocOf(write->operand(0)))) fenceAfter(*write);

  Touches open;
  Synchronizer(grid).visit(grid.body(), open);
  fenceReleases(grid);
}

} // namespace tkc::passes
