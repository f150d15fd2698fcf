// Plays the traces of a grid's roles against each other, on a model of one CTA's barriers.
//
// A role only ever waits for a particular step of another. So if one order of their events ends,
// every order does, and the vector clocks find a race whichever order is tried. The other CTAs of a
// cluster run the same program, so this one stands for all.
//
// Where each group of math warps has barriers of its own, the math role waits at all of them, which
// finds every deadlock. Races are looked for with one group at a time: only its barriers order
// anything, and only its rows of tensor memory count.
#include "ir/Mma.h"
#include "ir/verify/Checks.h"
#include "ir/verify/Hazards.h"

#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/STLExtras.h"

#include <fmt/format.h>

namespace tkc::ir {
namespace {

class Playback {
public:
  Playback(const Op &grid, llvm::ArrayRef<Actor> actors, std::vector<Trace> traces, int64_t watched)
      : grid_(grid), watched_(watched) {
    for (auto [actor, trace] : llvm::zip(actors, traces))
      players_.push_back({actor, std::move(trace)});
    for (const Op *channel : collect(grid.body(), OpKind::Channel))
      for (int64_t group = 0; group < ChannelOp{*channel}.groups(); ++group)
        rings_[{channel, group}];
  }

  std::optional<Violation> play() {
    for (bool moved = true; std::exchange(moved, false) && !violation_;)
      for (Player &player : players_)
        for (; !violation_ && player.next() && step(player, *player.next()); ++player.position)
          moved = true;
    // The others may be waiting for what a trace that was cut short would have done next.
    const auto ranOut = [](const Player &each) { return !each.trace.complete && !each.next(); };
    if (violation_ || llvm::any_of(players_, ranOut)) return violation_;
    for (const Player &player : players_)
      if (const Event *stuck = player.next())
        fail(*stuck->op, fmt::format("waits for ever: the {} role is deadlocked on `{}`",
                                     spelling(player.actor.role), stuck->op->operand(0)->name));
    for (const Player &player : players_) checkEnd(player);
    for (const auto &[key, ring] : rings_) checkEnd({*key.first}, ring);
    return violation_;
  }

private:
  struct Player {
    Actor actor;
    Trace trace;
    size_t position = 0;
    bool started = false, stopped = false, offeredTurn = false, holdsTurn = false;
    /// In a spread item: whether all CTAs have met, and whether one was written to since.
    bool metCluster = false, wroteToCluster = false;

    const Event *next() const {
      return position < trace.events.size() ? &trace.events[position] : nullptr;
    }
  };

  /// The bytes of a buffer's slot that one TMA load fills.
  struct Box {
    const Op *buffer;
    int64_t begin, end;
  };
  /// One use of a slot, from its acquire to its last release.
  struct Fill {
    std::optional<Site> site;
    bool committed = false, copiesPending = false;
    int64_t bytesOwed = 0; ///< Announced to its barrier, less those that are sent.
    RoleSet receivers, releasers;
    Knowledge full, empty;
    llvm::SmallVector<Box, 2> boxes;
  };
  struct Ring {
    std::vector<Fill> fills;
    bool drained = false;
  };

  void fail(const Op &op, std::string_view problem) {
    if (!violation_) violation_ = violationAt(op, problem);
  }
  void check(const Op &op, const char *problem) {
    if (problem) fail(op, problem);
  }

  Ring &ringOf(const Op &channel) {
    return rings_[{&channel, ChannelOp{channel}.groups() > 1 ? group_ : 0}];
  }

  /// A group's own barrier says nothing of the math role's other warps.
  void learn(const Actor &actor, ChannelOp channel, Knowledge knowledge) {
    if (!channel.hasBarriers() || (channel.groups() > 1 && group_ != watched_)) return;
    if (channel.groups() > 1 && actor.role == Role::Math)
      for (Knowledge::Clock *clock : {&knowledge.done, &knowledge.fenced})
        (*clock)[static_cast<int>(Role::Math)] = 0;
    hazards_.learn(actor, knowledge);
  }

  Fill *fillOf(const Op &channel, int64_t number) {
    std::vector<Fill> &fills = ringOf(channel).fills;
    return number >= 0 && number < std::ssize(fills) ? &fills[number] : nullptr;
  }

  /// Returns false if the player has to wait.
  bool step(Player &player, const Event &event) {
    const Op &op = *event.op;
    const Actor &actor = player.actor;
    group_ = op.is(OpKind::TmemRead) || op.is(OpKind::TmemWrite) ? watched_ : event.group;
    if (event.kind == Event::Kind::NextItem) return hazards_.startItem(actor), true;
    if (event.kind == Event::Kind::UseResult) {
      if (hazards_.endedGroups(actor, Queue::Mmas) < event.number)
        fail(op, "uses the result of an MMA that may still be running");
      return true;
    }
    if (op.is(OpKind::AwaitPrevious) || op.is(OpKind::LeaveIfFailed)) return true;
    if (std::exchange(player.started, true) == op.is(OpKind::Start))
      fail(op, "is out of order: a role begins with one `start`");
    if (player.stopped) fail(op, "follows the `stop`");
    switch (op.kind) {
    case OpKind::Acquire: return acquire(player, op, event.number);
    case OpKind::Commit: commit(actor, op, event.number); break;
    case OpKind::Receive: return receive(player, op, event.number);
    case OpKind::Release: release(actor, op, event.number); break;
    case OpKind::Drain: return drain(op);
    case OpKind::Relay: return relay(player, op, event.number);
    case OpKind::Barrier: barrier(player, op); break;
    case OpKind::Fence: hazards_.fence(actor); break;
    case OpKind::TakeTurn:
    case OpKind::PassTurn: turn(player, op); break;
    case OpKind::Stop: player.stopped = true; break;
    case OpKind::CopyGroup: hazards_.closeGroup(actor, Queue::Copies); break;
    case OpKind::CopyWait: hazards_.wait(actor, Queue::Copies, op.integer(Attr::Pending)); break;
    case OpKind::TmaWait: hazards_.wait(actor, Queue::TmaStores, op.integer(Attr::Pending)); break;
    case OpKind::Await: hazards_.wait(actor, Queue::Mmas, op.integer(Attr::Pending)); break;
    default:
      if (isAccess(op)) check(op, hazards_.touchTensor(actor, event));
      touchMemory(player, event);
    }
    return true;
  }

  // ---- Channels. ----

  bool isEmpty(ChannelOp channel, const Fill &fill) const {
    return fill.releasers == channel.consumers();
  }

  /// Groups that take turns cannot wait for each other while one of them has the turn.
  void checkTurn(const Player &player, const Op &op) {
    if (player.holdsTurn) fail(op, "waits for other groups of warps while it holds their turn");
  }

  bool acquire(Player &player, const Op &op, int64_t number) {
    const ChannelOp channel = ChannelOp::of(op);
    if (channel.hasBarriers() && channel.consumers().contains(player.actor.role))
      checkTurn(player, op);
    if (const Fill *previous = fillOf(channel.op, number - channel.stages())) {
      if (!isEmpty(channel, *previous)) return false;
      learn(player.actor, channel, previous->empty);
    }
    Ring &ring = ringOf(channel.op);
    if (ring.drained) fail(op, "follows the drain of its channel");
    ring.fills.push_back({op.has(Attr::Site) ? std::optional(siteOf(op)) : std::nullopt});
    return true;
  }

  void commit(const Actor &actor, const Op &op, int64_t number) {
    Fill *fill = fillOf(ChannelOp::of(op).op, number);
    if (!fill || std::exchange(fill->committed, true)) return fail(op, "has no slot to give up");
    if (op.is(OpKind::Commit)) fill->bytesOwed += op.integer(Attr::Bytes);
    if (fill->bytesOwed != 0)
      fail(op, fmt::format("leaves its barrier expecting {} bytes {} than are sent",
                           std::abs(fill->bytesOwed), fill->bytesOwed > 0 ? "more" : "fewer"));
    if (fill->copiesPending && !op.has(Attr::Async))
      fail(op, "does not wait for the cp.async copies into its slot");
    fill->full = hazards_.arrive(actor);
  }

  bool receive(Player &player, const Op &op, int64_t number) {
    const ChannelOp channel = ChannelOp::of(op);
    if (channel.producer() == player.actor.role) checkTurn(player, op);
    Fill *fill = fillOf(channel.op, number);
    if (!fill || !fill->committed) return false;
    if (fill->site && op.has(Attr::Site) && siteOf(op) != fill->site)
      fail(op, "gets a slot that was filled with something else");
    fill->receivers = fill->receivers | player.actor.role;
    learn(player.actor, channel, fill->full);
    return true;
  }

  static bool holds(const Actor &actor, const Fill *fill) {
    return fill && fill->receivers.contains(actor.role) && !fill->releasers.contains(actor.role);
  }

  void release(const Actor &actor, const Op &op, int64_t number) {
    if (number == kNoSlot && op.has(Attr::Optional)) return;
    const Op &channel = ChannelOp::of(op).op;
    Fill *fill = fillOf(channel, number);
    if (!holds(actor, fill)) return fail(op, "has no slot to give up");
    if (hazards_.running(actor, &channel, number))
      fail(op, "frees a slot that an MMA or a copy may still be using");
    fill->releasers = fill->releasers | actor.role;
    fill->empty.learn(hazards_.arrive(actor));
  }

  bool drain(const Op &op) {
    const ChannelOp channel = ChannelOp::of(op);
    Ring &ring = ringOf(channel.op);
    if (ring.drained) fail(op, "waits for ever, since its channel is drained already");
    ring.drained =
        llvm::all_of(ring.fills, [&](const Fill &fill) { return isEmpty(channel, fill); });
    return ring.drained;
  }

  bool relay(Player &player, const Op &op, int64_t number) {
    const bool sends = op.operands().size() > 2;
    const bool asks = op.has(Attr::Cancels) && ChannelOp::of(op).producer() == player.actor.role;
    if (sends || asks) {
      if (!acquire(player, op, number)) return false;
      commit(player.actor, op, number);
    }
    if (sends) return true;
    if (!receive(player, op, number)) return false;
    release(player.actor, op, number);
    return true;
  }

  // ---- Threads. ----

  void barrier(Player &player, const Op &op) {
    if (op.has(Attr::Threads)) checkTurn(player, op);
    if (op.has(Attr::Spread)) player.metCluster = true, player.wroteToCluster = false;
    hazards_.barrier(player.actor, op.has(Attr::Threads));
  }

  void turn(Player &player, const Op &op) {
    const bool inOrder =
        op.has(Attr::First)
            ? !std::exchange(player.offeredTurn, true)
            : player.offeredTurn && std::exchange(player.holdsTurn, op.is(OpKind::TakeTurn)) !=
                                        op.is(OpKind::TakeTurn);
    if (!inOrder) fail(op, "is out of order: after a first pass, a group takes and passes in turn");
  }

  // ---- Memory. ----

  void touchMemory(Player &player, const Event &event) {
    const Op &op = *event.op;
    for (const Footprint &footprint : event.footprints) {
      const bool writes = op.is(OpKind::Issue)
                              ? footprint.address == op.operand(MmaOp::kAccumulator)
                              : op.has(kWrites) && !op.is(OpKind::TmaStore);
      const Op *channel = channelOf(footprint.address);
      const bool hasBarriers = channel && ChannelOp{*channel}.hasBarriers();
      std::optional<Queue> queue;
      if (op.is(OpKind::Mma)) queue = Queue::Mmas;
      if (op.is(OpKind::TmaStore)) queue = Queue::TmaStores;
      if (op.is(OpKind::Copy) && op.has(Attr::Async) && !hasBarriers) queue = Queue::Copies;
      if (hasBarriers) touchSlot(player.actor, op, *channel, footprint);
      if (!channel && writes) written_.insert(allocOf(footprint.address));
      if (!channel && op.is(OpKind::Read) && !written_.contains(allocOf(footprint.address)))
        fail(op, "reads a buffer before anything is written to it");
      if (!channel && op.has(Attr::Spread)) {
        if (!player.metCluster) fail(op, "writes to a CTA that may not have started");
        player.wroteToCluster = true;
      }
      if (channel && ChannelOp{*channel}.groups() > 1 && group_ != watched_) continue;
      check(op, hazards_.touch(player.actor, op, footprint, writes, queue));
    }
    if (op.is(OpKind::Mma) && !event.footprints.empty())
      hazards_.closeGroup(player.actor, Queue::Mmas);
    if (op.is(OpKind::TmaStore)) hazards_.closeGroup(player.actor, Queue::TmaStores);
  }

  void touchSlot(const Actor &actor, const Op &op, const Op &channel, const Footprint &footprint) {
    const Value *named = slotOf(footprint.address);
    Fill *fill = fillOf(channel, named ? footprint.slot : std::ssize(ringOf(channel).fills) - 1);
    const bool produces = named ? named->type.kind == Type::Kind::EmptySlot
                                : ChannelOp{channel}.producer() == actor.role;
    if (produces ? !fill || fill->committed : !holds(actor, fill))
      return fail(op, "uses a slot that its role does not hold");
    if (op.is(OpKind::TmaLoad)) {
      fill->bytesOwed += op.integer(Attr::Bytes) - TmaOp{op}.deliveredBytes();
      landBoxes({op}, *fill);
    }
    if (op.has(Attr::Spread)) {
      const Type &sent = footprint.address->type;
      fill->bytesOwed -= sent.elements() * sent.sharedLayout->elementBits / 8;
    }
    fill->copiesPending |= op.is(OpKind::Copy) && op.has(Attr::Async);
  }

  /// Nothing orders the boxes of one fill, from this CTA or from those that share the tile.
  void landBoxes(TmaOp load, Fill &fill) {
    const Op *buffer = allocOf(load.shared());
    int64_t first = 0, rankBytes = 0;
    for (const Op *part = load.shared()->def(); part != buffer; part = part->operand(0)->def()) {
      if (part->is(OpKind::Subview)) first += part->integer(Attr::Bytes);
      if (part->operands().back()->type.isScalar()) rankBytes = part->integer(Attr::Bytes);
    }
    for (int64_t rank = 0; rank < load.op.integer(Attr::Multicast, 1); ++rank) {
      const Box box{buffer, first + rank * rankBytes, first + rank * rankBytes + load.boxBytes()};
      const auto overlaps = [&](const Box &other) {
        return other.buffer == buffer && other.begin < box.end && box.begin < other.end;
      };
      if (box.end > slotBytes(buffer->result()) || llvm::any_of(fill.boxes, overlaps))
        return fail(load.op, "lands outside its slot, or on another box");
      fill.boxes.push_back(box);
    }
  }

  // ---- The end. ----

  void checkEnd(const Player &player) {
    const Op &role = *player.actor.program->parent();
    if (const Op *op = hazards_.running(player.actor))
      fail(*op, "may still be running when its role ends");
    if (player.holdsTurn) fail(role, "ends while it holds the turn");
    if (player.wroteToCluster) fail(role, "may end while another CTA still writes to it");
    if (grid_.has(Attr::Columns) && computes(player.actor.role) && !player.stopped)
      fail(role, "ends without a `stop` to free tensor memory");
  }

  void checkEnd(ChannelOp channel, const Ring &ring) {
    for (const Fill &fill : ring.fills)
      if (!fill.committed || fill.receivers != channel.consumers() ||
          (!isEmpty(channel, fill) && !channel.filledOnce()))
        fail(channel.op, "is left with a slot that is not committed, received and released");
    if (channel.releasedRemotely() && !ring.drained)
      fail(channel.op, "is not drained, so a release may reach a CTA that has ended");
  }

  const Op &grid_;
  std::vector<Player> players_;
  int64_t watched_;   ///< The group whose races are looked for.
  int64_t group_ = 0; ///< That of the event being played.
  llvm::MapVector<std::pair<const Op *, int64_t>, Ring> rings_; ///< By channel and group.
  llvm::DenseSet<const Op *> written_; ///< Buffers that belong to no channel.
  Hazards hazards_;
  std::optional<Violation> violation_;
};

} // namespace

std::optional<Violation> checkProtocol(const Kernel &kernel, const Op &grid) {
  constexpr int64_t kMostIterations = 16;
  int64_t deepest = 0, groups = 1;
  for (const Op *channel : collect(grid.body(), OpKind::Channel)) {
    deepest = std::max(deepest, ChannelOp{*channel}.stages());
    groups = std::max(groups, ChannelOp{*channel}.groups());
  }
  // A pipeline differs in its first and last iterations, and once each ring has gone round.
  const int64_t round = std::min(deepest + 3, kMostIterations);
  llvm::SmallVector<Scenario, 16> scenarios = {{0, 1},     {1, 2}, {2, round},
                                               {3, round}, {4, 0}, {5, 0}};
  // It also differs with the iteration at which data makes it exit.
  if (llvm::any_of(collect(grid.body(), OpKind::For),
                   [](const Op *loop) { return loop->has(Attr::Exits); })) {
    for (int64_t iterations = 3; iterations < round; ++iterations)
      scenarios.push_back({scenarios.size(), iterations});
    scenarios.push_back({scenarios.size(), 2 * round, true});
  }
  const Strides strides(kernel, grid);
  const llvm::SmallVector<Actor> actors = actorsOf(grid);
  for (const Scenario &scenario : scenarios)
    for (int64_t group = 0; group < groups; ++group)
      if (auto violation =
              Playback(grid, actors, trace(grid, actors, Inputs(kernel, strides, scenario)), group)
                  .play())
        return violation;
  return std::nullopt;
}

} // namespace tkc::ir
