// A channel: a ring of slots in shared or tensor memory, from one role to others.
//
//   empty -acquire-> the producer's -commit-> full -receive-> the consumers' -release-> empty
//
// Each slot has a `full` and an `empty` mbarrier, and each role keeps its own place in the ring.
#pragma once

#include "ir/Lowered.h"

namespace tkc::ir {

struct ChannelOp {
  /// The bytes of one slot's two mbarriers.
  static constexpr int64_t kBarrierBytes = 16;

  const Op &op;

  /// The channel of an acquire, commit, receive, release or the like.
  static ChannelOp of(const Op &step) { return {*step.operand(0)->def()}; }

  Role producer() const { return RoleSet(op.integer(Attr::From)).members().front(); }
  RoleSet consumers() const { return RoleSet(op.integer(Attr::To)); }
  bool hasEnd(Role role) const { return producer() == role || consumers().contains(role); }
  /// Whether a loader, or math warps in its place, fill it from tensors.
  bool loads() const { return op.integer(Attr::From) == RoleSet(Role::Loader).bits; }

  /// The depth of the ring. Until memory is allocated, it is the least that the program needs, and
  /// {max_stages} is the most that would help. That is {pinned_by} a loop's site if a hint gave it.
  int64_t stages() const { return op.integer(Attr::Stages); }
  /// Whether it is filled outside every loop of an item.
  bool perItem() const { return op.has(Attr::PerItem); }
  /// Whether it is filled one time, so that its slot need not be released.
  bool filledOnce() const { return op.has(Attr::Once); }
  /// Whether one warp of the producer commits for all.
  bool hasLeader() const { return op.has(Attr::Leader); }
  /// The CTAs that fill each other's slots, and so hear of each other's releases.
  int64_t ctas() const { return op.integer(Attr::Multicast, 1); }
  /// Whether the first CTA of a pair has the issuer, and the barriers, for both.
  bool paired() const { return op.has(Attr::Pair); }
  bool inTensorMemory() const { return op.has(Attr::Columns); }
  /// The columns that its two slots have in common, from the start of one slot to the next, and in
  /// all.
  int64_t overlap() const { return op.integer(Attr::Overlap); }
  int64_t slotStep() const { return op.integer(Attr::Columns) - overlap(); }
  int64_t allColumns() const { return stages() * slotStep() + overlap(); }
  /// The channel whose columns it uses: the one that it borrows them from, or else itself.
  const Op &columnsOwner() const { return op.operands().empty() ? op : *op.operand(0)->def(); }
  /// The groups of math warps that each have barriers of their own; 1 if they share them.
  int64_t groups() const { return op.integer(Attr::Groups, 1); }
  /// What each stage's mbarriers take, for all groups.
  int64_t barrierBytes() const { return groups() * kBarrierBytes; }
  /// Whether it carries scalars, by `relay`.
  bool relays() const;

  /// Once a grid is synchronised, a ring without {arrivals} is ordered by the CTA's barrier.
  bool hasBarriers() const { return op.has(Attr::Arrivals); }
  int64_t fullArrivals() const { return op.integers(Attr::Arrivals)[0]; }
  int64_t emptyArrivals() const { return op.integers(Attr::Arrivals)[1]; }
  /// Whether a release may arrive from another CTA or from an MMA, after the producer has ended.
  /// The producer must then drain the ring.
  bool releasedRemotely() const;
};

inline bool isChannelStep(const Op &op) {
  return op.is(OpKind::Acquire) || op.is(OpKind::Commit) || op.is(OpKind::Receive) ||
         op.is(OpKind::Release);
}

/// The slot through which an address in a channel's buffer was reached; null if there is none.
Value *slotOf(const Value *address);

} // namespace tkc::ir
