#include "ir/verify/Hazards.h"

#include "ir/Mma.h"
#include "layout/Algebra.h"

#include "llvm/ADT/STLExtras.h"

namespace tkc::ir {
namespace {

/// Whether the op reaches shared memory through the async proxy, which ordinary writes do not.
bool usesAsyncProxy(const Op &op) {
  return llvm::is_contained({OpKind::Mma, OpKind::Issue, OpKind::TmaLoad, OpKind::TmaStore},
                            op.kind);
}

bool addsBlindly(const Op &op) {
  return op.is(OpKind::Atomic) && op.results().empty() && combineOf(op) == OpKind::Add;
}

/// Whether both are parts of operands, in different columns of each slab.
bool areOtherParts(const Footprint &a, const Footprint &b) {
  const llvm::ArrayRef<int64_t> x = partOf(a.address), y = partOf(b.address);
  return !x.empty() && !y.empty() && a.begin == b.begin &&
         a.address->def()->integer(Attr::Stride) == b.address->def()->integer(Attr::Stride) &&
         (x[1] <= y[0] || y[1] <= x[0]);
}

bool needsBarrier(const Event &earlier, const Event &later) {
  const Op &a = *earlier.op, &b = *later.op;
  if (a.operand(0) != b.operand(0) || (a.is(OpKind::Load) && b.is(OpKind::Load)) ||
      (addsBlindly(a) && addsBlindly(b)))
    return false;
  for (auto [x, y] : llvm::zip(earlier.box, later.box))
    if (x.second <= y.first || y.second <= x.first) return false;
  // An update in place passes through the buffer of the one warp that loaded each element.
  if (a.is(OpKind::Load) && b.has(Attr::Staged) && a.parent() == b.parent() &&
      accessLayout(a) == exclusive(accessLayout(a)))
    return false;
  const bool sameThreads =
      earlier.box == later.box && a.integers(Attr::Dims) == b.integers(Attr::Dims) &&
      accessLayout(a) == accessLayout(b) && accessLayout(a) == exclusive(accessLayout(a));
  return !sameThreads;
}

} // namespace

void Knowledge::learn(const Knowledge &other) {
  for (int role = 0; role < kRoles; ++role) {
    done[role] = std::max(done[role], other.done[role]);
    fenced[role] = std::max(fenced[role], other.fenced[role]);
  }
}

const char *Hazards::conflict(const Actor &actor, const Use &earlier, const Use &later) {
  const Footprint &a = earlier.footprint, &b = later.footprint;
  if (!(earlier.writes || later.writes) || a.address->type.kind != b.address->type.kind ||
      a.end <= b.begin || b.end <= a.begin || areOtherParts(a, b))
    return nullptr;
  if (earlier.op->is(OpKind::Accumulate) && later.op->is(OpKind::Accumulate) &&
      a.address == b.address)
    return nullptr;
  const bool sameRole = earlier.role == later.role;
  // The issuer's MMAs run in order, and each warp has its own lanes of tensor memory.
  if (sameRole && (later.role == Role::Issuer || b.address->type.isTmem())) return nullptr;
  if (sameRole && earlier.writes && later.writes && a.slot != kNoSlot && a.slot == b.slot &&
      channelOf(a.address) == channelOf(b.address))
    return nullptr; // They are parts of one fill.
  if (earlier.queue) return "touches memory that an MMA or a copy may still be using";

  const RoleState &state = of(actor);
  const bool inWarp = sameRole && allocOf(b.address)->has(Attr::Outgoing) &&
                      allocOf(a.address)->has(Attr::Outgoing);
  const int other = static_cast<int>(earlier.role);
  if ((inWarp ? state.doneInWarp : state.known.done[other]) < earlier.time)
    return "races with an earlier access, since no barrier or channel orders the two";
  if (earlier.writes && !later.writes && b.address->type.isShared() && usesAsyncProxy(*later.op) &&
      !usesAsyncProxy(*earlier.op) &&
      (inWarp ? state.fencedInWarp : state.known.fenced[other]) < earlier.time)
    return "reads an ordinary write with no proxy fence between";
  return nullptr;
}

const char *Hazards::touch(const Actor &actor, const Op &op, const Footprint &footprint,
                           bool writes, std::optional<Queue> queue) {
  RoleState &state = of(actor);
  const Use use{&op,
                actor.role,
                footprint,
                ++state.now,
                writes,
                queue,
                queue ? state.closed[static_cast<int>(*queue)] : 0};
  for (const Use &earlier : uses_)
    if (const char *problem = conflict(actor, earlier, use)) return problem;
  // Whatever conflicts with a use that this one replaces also conflicts with this one.
  llvm::erase_if(uses_, [&](const Use &earlier) {
    const Footprint &old = earlier.footprint;
    if (earlier.queue || old.address->type.kind != footprint.address->type.kind ||
        old.begin < footprint.begin || old.end > footprint.end ||
        (!partOf(footprint.address).empty() && old.address != footprint.address))
      return false;
    if (!writes) return !earlier.writes && earlier.role == actor.role;
    return !earlier.writes || earlier.op == &op || old.slot != footprint.slot ||
           old.slot == kNoSlot;
  });
  uses_.push_back(use);
  return nullptr;
}

const char *Hazards::touchTensor(const Actor &actor, const Event &event) {
  constexpr size_t kMostRemembered = 64;
  if (event.box.empty()) return nullptr;
  RoleState &state = of(actor);
  for (const TensorUse &earlier : tensorUses_)
    if (earlier.role == actor.role &&
        state.known.done[static_cast<int>(actor.role)] < earlier.time &&
        needsBarrier(*earlier.event, event))
      return "touches elements that another thread may be using, with no barrier between";
  if (tensorUses_.size() == kMostRemembered) tensorUses_.pop_front();
  tensorUses_.push_back({&event, actor.role, ++state.now});
  return nullptr;
}

void Hazards::startItem(const Actor &actor) {
  llvm::erase_if(tensorUses_, [&](const TensorUse &use) { return use.role == actor.role; });
}

void Hazards::barrier(const Actor &actor, bool acrossWarps) {
  RoleState &state = of(actor);
  const Knowledge all = arrive(actor);
  if (acrossWarps || actor.warps == 1) state.known = all;
}

void Hazards::fence(const Actor &actor) {
  RoleState &state = of(actor);
  state.lastFence = state.now;
  state.fencedInWarp = state.doneInWarp;
  state.known.learn({{}, state.known.done});
}

Knowledge Hazards::arrive(const Actor &actor) {
  RoleState &state = of(actor);
  state.doneInWarp = state.now;
  state.fencedInWarp = std::max(state.fencedInWarp, state.lastFence);
  Knowledge own;
  own.done[static_cast<int>(actor.role)] = state.now;
  own.fenced[static_cast<int>(actor.role)] = state.lastFence;
  own.learn(state.known);
  return own;
}

void Hazards::wait(const Actor &actor, Queue queue, int64_t pending) {
  RoleState &state = of(actor);
  int64_t &ended = state.ended[static_cast<int>(queue)];
  ended = std::max(ended, state.closed[static_cast<int>(queue)] - pending);
  for (Use &use : uses_) {
    if (use.role != actor.role || use.queue != queue || use.group >= ended) continue;
    use.queue.reset();
    use.time = ++state.now;
  }
}

const Op *Hazards::running(const Actor &actor, const Op *channel, int64_t slot) const {
  for (const Use &use : uses_)
    if (use.queue && use.role == actor.role &&
        (!channel || (channelOf(use.footprint.address) == channel && use.footprint.slot == slot)))
      return use.op;
  return nullptr;
}

} // namespace tkc::ir
