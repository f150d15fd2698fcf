// What can be seen of a grid's synchronisation without running it: who does each step of a channel,
// how many arrive at each barrier, and where the barriers lie.
#include "ir/verify/Actors.h"
#include "ir/verify/Checks.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

#include <fmt/format.h>

namespace tkc::ir {
namespace {

/// An MMA addresses tensor memory in steps of this many columns.
constexpr int64_t kColumnStep = 4;
/// This many warps reach all its lanes.
constexpr int64_t kGroupWarps = 4;

class RoleChecker {
public:
  explicit RoleChecker(const Op &grid) : grid_(grid), actors_(actorsOf(grid)) {}

  std::optional<Violation> check() {
    checkWarps();
    if (violation_) return violation_;
    for (const Actor &actor : actors_)
      walk(*actor.program, [&](const Op &op) { checkOp(op, actor); });
    const std::vector<Op *> channels = collect(grid_.body(), OpKind::Channel);
    for (const Op *channel : channels) checkArrivals({*channel});
    checkMemory(channels);
    if (grid_.has(Attr::Columns)) checkAllocation();
    return violation_;
  }

private:
  void fail(const Op &op, std::string_view problem) {
    if (!violation_) violation_ = violationAt(op, problem);
  }

  const Actor *find(Role role) const {
    const auto *actor = std::ranges::find(actors_, role, &Actor::role);
    return actor == actors_.end() ? nullptr : actor;
  }

  /// Without a loader, the math warps fill the rings.
  const Actor *producerOf(ChannelOp channel) const {
    const Actor *named = find(channel.producer());
    return named || !channel.loads() ? named : find(Role::Math);
  }

  /// The roles in `owner` share out its warps from the last, as the branches of one `if`.
  void checkShares(const Op &owner, int64_t first, int64_t end) {
    bool shared = false;
    for (const Op &op : owner.body()) {
      if (shared && !op.is(OpKind::RoleBody) && !op.has(kTerminator)) fail(op, "follows a role");
      if (!op.is(OpKind::RoleBody)) continue;
      shared = true;
      const WarpRange warps = WarpRange::of(op);
      if (warps.first + warps.count != std::exchange(end, warps.first))
        fail(op, "has warps that overlap another role's, or leave a gap");
      if (!op.has(Attr::Role)) checkShares(op, warps.first, warps.first + warps.active);
    }
    // A group may keep idle warps, so that a whole warpgroup gives up its registers.
    if (&owner == &grid_ ? shared && end != first : !shared || end < first)
      fail(owner, "has other warps than its roles");
  }

  void checkWarps() {
    const int64_t threads = grid_.integer(Attr::Threads);
    if (threads <= 0 || threads % kLanes != 0) return fail(grid_, "needs whole warps as {threads}");
    if (grid_.has(Attr::LeastCluster) &&
        (grid_.integer(Attr::LeastCluster) != 2 || !grid_.has(Attr::Pair)))
      return fail(grid_, "may have only a pair as its {least_cluster}");
    checkShares(grid_, 0, threads / kLanes);
    for (const Actor &actor : actors_)
      if (find(actor.role) != &actor) fail(*actor.program->parent(), "repeats another role");
  }

  void checkOp(const Op &op, const Actor &actor) {
    const bool relays = op.is(OpKind::Relay), sends = relays && op.operands().size() > 2;
    if (op.is(OpKind::Acquire) || op.is(OpKind::Commit) || op.is(OpKind::Drain) || sends) {
      if (producerOf(ChannelOp::of(op)) != &actor) fail(op, "is not run by its channel's producer");
    } else if (op.is(OpKind::Receive) || op.is(OpKind::Release) || relays) {
      if (!ChannelOp::of(op).consumers().contains(actor.role))
        fail(op, "is not run by a consumer of its channel");
    }
    if (isChannelStep(op) && (roleOf(op) == Role::Issuer) != (actor.role == Role::Issuer))
      fail(op, "names another {role} than the one that runs it");
    if (op.is(OpKind::Slot) && allocOf(op.result())->has(Attr::Outgoing) &&
        actor.warps * op.integer(Attr::Bytes) > slotBytes(allocOf(op.result())->result()))
      fail(op, "gives its warps more than their buffer holds");
    if (op.is(OpKind::Peek) && ChannelOp::of(op).hasBarriers())
      fail(op, "looks at a slot without waiting for it");
    if (op.is(OpKind::TmaLoad) && grid_.has(Attr::LeastCluster) && op.integer(Attr::RankStep) > 1 &&
        !isForWholeCluster(op))
      fail(op, "sends a box to other pairs, which its cluster may lack");
    if (op.is(OpKind::Issue) && actor.role != Role::Issuer) fail(op, "is not run by the issuer");
    if (op.is(OpKind::Write) && op.integer(Attr::Spread) != grid_.integer(Attr::Spread))
      fail(op, "must write to each CTA of its item");
    int64_t threads = actor.warps * kLanes * grid_.integer(Attr::Spread, 1);
    for (const Actor &other : actors_) // Tasks stop together.
      if (op.is(OpKind::Stop) && isTask(other.role) && &other != &actor)
        threads += other.warps * kLanes;
    if (op.integer(Attr::Threads, threads) != threads ||
        (op.is(OpKind::Stop) && !op.has(Attr::Threads)))
      fail(op, fmt::format("counts {} threads, but {} run it", op.integer(Attr::Threads), threads));
    if (op.is(OpKind::Barrier) && op.has(Attr::Threads)) checkBarrier(op, actor);
  }

  /// Whether `op` runs only if `cluster_ctas` equals the grid's {cluster}.
  bool isForWholeCluster(const Op &op) const {
    for (const Op *inner = &op; const Op *outer = inner->parentOp(); inner = outer) {
      const Op *test = outer->is(OpKind::If) ? outer->operand(0)->definedBy(OpKind::Eq) : nullptr;
      if (test && inner->parent() == &outer->body(0) &&
          test->operand(0)->definedBy(OpKind::ClusterCtas) &&
          constantInt(test->operand(1)) == grid_.integer(Attr::Cluster))
        return true;
    }
    return false;
  }

  /// Number 0 is the whole CTA's, and ping-pong takes those from 2.
  void checkBarrier(const Op &barrier, const Actor &actor) {
    if (barrier.integer(Attr::Spread) != grid_.integer(Attr::Spread))
      fail(barrier, "must span each CTA of its item");
    const int64_t own = isTask(actor.role) ? 1 + taskNumber(actor.role) : 1;
    if (!computes(actor.role) || barrier.integer(Attr::Number, 1) != own)
      fail(barrier, "has a {number} that is not its role's");
  }

  void checkArrivals(ChannelOp channel) {
    const Actor *producer = producerOf(channel);
    if (!producer) return fail(channel.op, "comes from a role that the grid lacks");
    const Actor *math = find(Role::Math);
    if (channel.groups() > 1 && (!math || math->warps != channel.groups() * kGroupWarps))
      return fail(channel.op, "has other {groups} than the math role");
    const auto warps = [&](const Actor *actor) {
      return actor->warps / (actor == math ? channel.groups() : 1);
    };
    int64_t releases = 0;
    for (const Role role : channel.consumers().members()) {
      const Actor *consumer = find(role);
      if (!consumer) return fail(channel.op, "goes to a role that the grid lacks");
      const bool servesPair = role == Role::Issuer && channel.paired();
      releases += warps(consumer) * channel.ctas() / (servesPair ? 2 : 1);
    }
    if (channel.ctas() > 1 &&
        channel.ctas() != (channel.inTensorMemory() ? 2 : grid_.integer(Attr::Cluster)))
      return fail(channel.op, "is shared by other CTAs than those of its cluster");
    if (grid_.has(Attr::LeastCluster) && channel.ctas() > 2 &&
        (!channel.paired() || !channel.loads()))
      return fail(channel.op, "counts on a whole cluster, but its grid may run as pairs");
    if (channel.hasEnd(Role::Issuer) && !channel.loads() && !channel.relays() &&
        channel.paired() != grid_.has(Attr::Pair))
      return fail(channel.op, "disagrees with its grid on {pair}");
    if (channel.op.integer(Attr::Offset) % (ChannelOp::kBarrierBytes / 2) != 0)
      return fail(channel.op, "has an {offset} that is not aligned");
    if (!channel.hasBarriers()) {
      if (channel.consumers() != producer->role)
        fail(channel.op, "joins two roles, so it needs {arrivals}");
      return;
    }
    const int64_t senders = channel.paired() && channel.producer() == Role::Math ? 2 : 1;
    const int64_t commits = channel.hasLeader() ? 1 : senders * warps(producer);
    if (channel.fullArrivals() != commits || channel.emptyArrivals() != releases)
      fail(channel.op,
           fmt::format("expects {} and {} arrivals, but {} commit and {} release",
                       channel.fullArrivals(), channel.emptyArrivals(), commits, releases));
  }

  /// The rules of tcgen05.alloc, which writes the columns' address to a word of shared memory.
  void checkAllocation() {
    constexpr int64_t kUnit = 32, kMostShared = 512;
    const int64_t columns = grid_.integer(Attr::Columns);
    if (columns == 0 || columns % kUnit != 0 ||
        (!grid_.has(Attr::Exclusive) && (!llvm::isPowerOf2_64(columns) || columns > kMostShared)))
      fail(grid_, "asks for a number of {columns} that cannot be allocated");
    if (grid_.integer(Attr::Offset) % 4 != 0) fail(grid_, "has an {offset} that is not aligned");
  }

  struct Extent {
    const Op *op;
    int64_t begin, end;
    bool overlaps(const Extent &other) const { return begin < other.end && other.begin < end; }
  };

  /// Buffers may share memory, which the protocol check watches over. Barriers may not.
  void checkMemory(llvm::ArrayRef<Op *> channels) {
    std::vector<Extent> lasting, buffers, columns;
    for (const Op *op : channels) {
      const ChannelOp channel{*op};
      const int64_t begin = op->integer(Attr::Offset);
      if (channel.hasBarriers())
        lasting.push_back({op, begin, begin + channel.stages() * channel.barrierBytes()});
    }
    if (grid_.has(Attr::Columns))
      lasting.push_back({&grid_, grid_.integer(Attr::Offset), grid_.integer(Attr::Offset) + 4});
    walk(grid_.body(), [&](const Op &op) {
      if (!op.is(OpKind::Alloc) && !op.is(OpKind::Tmem)) return;
      const Op *channel = channelOf(op.result());
      const int64_t begin = op.integer(Attr::Offset),
                    stages = channel ? ChannelOp{*channel}.stages() : 1;
      if (begin %
              (op.is(OpKind::Tmem) ? kColumnStep : op.result()->type.sharedLayout->alignment()) !=
          0)
        fail(op, "has an {offset} that is not aligned");
      if (op.is(OpKind::Tmem))
        columns.push_back(
            {channel ? &ChannelOp{*channel}.columnsOwner() : &grid_, begin,
             begin + (channel ? ChannelOp{*channel}.allColumns() : op.integer(Attr::Columns))});
      else
        (channel && ChannelOp{*channel}.hasBarriers() ? lasting : buffers)
            .push_back({&op, begin, begin + stages * slotBytes(op.result())});
    });
    for (const Extent &extent : llvm::concat<Extent>(lasting, buffers)) {
      if (extent.begin < 0 || extent.end > grid_.integer(Attr::SharedBytes))
        fail(*extent.op, "lies outside the grid's shared memory");
      for (const Extent &other : lasting)
        if (&other != &extent && other.overlaps(extent))
          fail(*extent.op, "overlaps a ring or its barriers");
    }
    for (const Extent &extent : columns) {
      if (extent.begin < 0 || extent.end > grid_.integer(Attr::Columns))
        fail(*extent.op, "lies outside the grid's tensor memory");
      for (const Extent &other : columns)
        if (other.op != extent.op && other.overlaps(extent))
          fail(*extent.op, "overlaps another ring in tensor memory");
    }
  }

  const Op &grid_;
  llvm::SmallVector<Actor> actors_;
  std::optional<Violation> violation_;
};

} // namespace

llvm::SmallVector<Actor> actorsOf(const Op &grid) {
  llvm::SmallVector<Actor> actors;
  for (const Op *role : collect(grid.body(), OpKind::RoleBody))
    if (role->has(Attr::Role))
      actors.push_back({roleOf(*role), WarpRange::of(*role).active, &role->body()});
  if (actors.empty())
    actors.push_back({Role::Math, grid.integer(Attr::Threads) / kLanes, &grid.body()});
  return actors;
}

std::optional<Violation> checkRoles(const Op &grid) { return RoleChecker(grid).check(); }

} // namespace tkc::ir
