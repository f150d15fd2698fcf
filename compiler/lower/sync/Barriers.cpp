// A barrier goes before an op that touches a buffer or a tensor which another thread of its role
// may have touched since the last one, if either writes. Channels have their own order, unless the
// warps run in step: then a release counts as a read of the ring, and an acquire as a write.
#include "analysis/Effects.h"
#include "lower/async/Channels.h"
#include "lower/sync/Derivations.h"

namespace tkc::passes {
namespace {

using enum OpKind;

struct Contact {
  const Op *op = nullptr;     ///< A tensor's access, or null.
  bool thisIteration = true;  ///< Its indices still have the values that it used.
  int64_t begin = 0, end = 0; ///< Bytes of shared memory.
  bool writes = false;
  bool lasts = true;        ///< False for an acquire: the ring's own wait orders what it fills.
  bool accumulates = false; ///< Any two such commute.

  bool operator==(const Contact &) const = default;
};
using Contacts = llvm::SmallVector<Contact>;

bool conflict(const Contact &earlier, const Contact &later) {
  if (!earlier.op || !later.op)
    return (earlier.writes || later.writes) && !(earlier.accumulates && later.accumulates) &&
           earlier.begin < later.end && later.begin < earlier.end;
  const Op &a = *earlier.op, &b = *later.op;
  if (a.operand(0) != b.operand(0) || !mayConflict(a, b)) return false;
  return !sameThreadsTouch(a, b) ||
         !(earlier.thisIteration ||
           (a.parent() == b.parent() && neverReturns(a) && neverReturns(b)));
}

class BarrierPlacer {
public:
  BarrierPlacer(const GridContext &grid, Role role) : grid_(grid), role_(role) {}

  void visit(const Block &block, Contacts &open) {
    constexpr size_t kMostOpen = 128; // Bounds the work; a barrier is always right.
    for (Op *op : block.snapshot()) {
      if (op->is(Task) && ir::roleOf(*op) != role_) continue;

      if (op->is(Barrier) && op->has(Attr::Threads) && ir::roleOf(*op) == role_) open.clear();
      // What conflicts with anything inside a loop or branch is settled once, outside.
      Contacts now;
      ir::walk(*op, [&](const Op &each) { collect(each, now); });
      if ((open.size() > kMostOpen && !op->is(Mma) && !now.empty()) ||
          llvm::any_of(now, [&](const Contact &later) {
            return llvm::any_of(open,
                                [&](const Contact &earlier) { return conflict(earlier, later); });
          })) {
        roleBarrier(grid_, Builder(op), role_);
        open.clear();
      }
      if (op->blocks().empty())
        merge(open, now);
      else if (!now.empty())
        visitNested(*op, open);
    }
  }

private:
  void visitNested(const Op &op, Contacts &open) {
    if (!ir::isLoop(op)) {
      const Contacts before = std::exchange(open, {});
      for (const Block *branch : op.blocks()) {
        Contacts inside = before;
        visit(*branch, inside);
        merge(open, inside);
      }
      return;
    }
    // Starting from the last visit's answer keeps deep nests from taking exponential time.
    merge(open, settled_[&op]);
    for (size_t known = SIZE_MAX; known != open.size();) {
      known = open.size();
      Contacts inside = open;
      for (const Block *block : op.blocks()) {
        visit(*block, inside);
        Contacts left = inside;
        // Different items never touch the same elements.
        if (op.has(Attr::Items))
          llvm::erase_if(left, [](const Contact &contact) { return contact.op; });
        for (Contact &contact : left) contact.thisIteration = false;
        merge(open, left);
      }
    }
    settled_[&op] = open;
  }

  static void merge(Contacts &into, const Contacts &more) {
    for (const Contact &contact : more)
      if (contact.lasts && !llvm::is_contained(into, contact)) into.push_back(contact);
  }

  void collect(const Op &op, Contacts &contacts) const {
    if (ir::isTask(role_) && ir::roleOf(op) != role_) return;
    // A store is only staged if the item does not touch its elements again.
    if (touchesWrittenElements(op) && !op.has(Attr::Staged)) contacts.push_back({&op});
    if ((op.is(Acquire) || op.is(Release)) && runsInStep(grid_))
      for (const ir::Use use : op.operand(0)->uses()) {
        if (!use.op->is(Alloc)) continue;
        const int64_t begin = use.op->integer(Attr::Offset),
                      stages = op.operand(0)->def()->integer(Attr::Stages);
        contacts.push_back({nullptr, false, begin, begin + stages * ir::slotBytes(use.op->result()),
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
          alloc->has(Attr::ForIssuer);
      if (!alloc->has(Attr::Outgoing) && !handedOver)
        contacts.push_back({nullptr, false, begin, begin + ir::slotBytes(alloc->result()),
                            op.is(Write) || op.is(Accumulate), true, op.is(Accumulate)});
    }
  }

  const GridContext &grid_;
  Role role_;
  llvm::DenseMap<const Op *, Contacts> settled_; ///< What may be open round each loop.
};

/// Each warp has outgoing buffers of its own, so it meets only itself: once one of its lanes has
/// waited for a buffer, before that lane sends it, and on both sides of a read by all of them.
void orderOutgoing(const GridContext &grid) {
  bool waited = false, written = false;
  for (Op *op : ir::collect(grid.body())) {
    const bool outgoing =
        (op->is(Write) || op->is(Read)) && ir::allocOf(op->operand(0))->has(Attr::Outgoing);
    if (outgoing && op->is(Write)) {
      if (std::exchange(waited, false)) Builder(op).create(Barrier);
      written = true;
    }
    const bool reads = outgoing && op->is(Read);
    if ((reads || op->is(TmaStore)) && std::exchange(written, false)) Builder(op).create(Barrier);
    if (reads) Builder::after(op).create(Barrier);
    waited |= op->is(TmaWait);
  }
}

} // namespace

void placeBarriers(const GridContext &grid) {
  orderOutgoing(grid);
  // Each thread has waited only for its own copies.
  for (Op *wait : ir::collect(grid.body(), CopyWait))
    roleBarrier(grid, Builder::after(wait), Role::Math);
  for (const Role role : mathRoles(grid.schedule).members()) {
    Contacts open;
    BarrierPlacer(grid, role).visit(grid.body(), open);
  }
}

} // namespace tkc::passes
