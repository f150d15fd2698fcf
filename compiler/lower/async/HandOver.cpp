// With tensor memory, gives the math role and the issuer the steps by which they pass tiles to each
// other.
//
// A buffer of results belongs to one of them at a time, and goes round one cycle:
//
//   empty -acquire-> the issuer's -commit-> full -receive-> the math role's -release-> empty
//
// Before each op that uses the buffer come the steps that bring it to that op's role, and a role
// lets go right after its last use. An operand that the math role computes goes the other way,
// through a channel of its own. If it lies over a result, it goes back with that buffer instead.
// Run in this order the program never blocks, so neither do the roles.
//
// Needs: MMAs placed in tensor memory. Ensures: a role uses a slot only while it holds it.
#include "analysis/RegisterPressure.h"
#include "analysis/Slice.h"
#include "ir/Fusion.h"
#include "ir/Mma.h"
#include "lower/Lowerings.h"
#include "lower/async/Channels.h"
#include "lower/async/OverlappedSlots.h"
#include "lower/async/TensorMemory.h"
#include "lower/place/Tasks.h"

#include "llvm/ADT/SetVector.h"

namespace tkc::passes {
namespace {

using enum OpKind;

/// A step on a channel of one slot, which therefore need not be named.
Op *addStep(Builder b, OpKind kind, const Op &channel) {
  const bool produces = kind == Acquire || kind == Commit;
  Op *op = b.create(kind, channel.result());
  if (produces == (ChannelOp{channel}.producer() == Role::Issuer)) ir::setRole(*op, Role::Issuer);
  return op;
}

/// The ops that use an address, or one made from it.
struct Users {
  llvm::SmallVector<Op *> issues, writes, reads;

  explicit Users(const Value *address) { add(address); }
  void add(const Value *address) {
    for (const ir::Use use : address->uses()) {
      Op *op = use.op;
      if (op->is(Slot) || op->is(Subview))
        add(op->result());
      else if (op->is(Issue))
        issues.push_back(op);
      else if (!op->is(Release))
        (op->has(ir::kWrites) ? writes : reads).push_back(op);
    }
  }
};

/// Whether a `tmem` op is an operand over a result. Each warp then keeps to its own columns.
bool isOverlay(const Op &tmem) { return tmem.has(Attr::Stride); }

/// Places the steps of one buffer of results.
class ResultCycle {
public:
  ResultCycle(Op &channel, const ir::Fusion &fusion) : channel_(channel) {
    const Op *some = nullptr;
    for (const ir::Use slot : channel.result()->uses())
      for (const ir::Use use : slot.op->result()->uses()) {
        touch(use.op, use.op->is(Issue) ? kIssuer : kMath);
        // A fused read happens where its result is used.
        if (const Op *root = use.op->is(TmemRead) ? fusion.root(use.op->result()) : nullptr)
          touch(root, kMath);
        if (isOverlay(*slot.op))
          overlaid_ = true;
        else if (const Op *other = std::exchange(some, slot.op))
          mixed_ |= other != slot.op;
      }
  }

  void run(const Block &item) { visit(item, Free, Free); }

  /// Whether it goes round once, within one block, so that nothing outlives a slot.
  bool canAddSlot() const {
    return !mixed_ && !overlaid_ && steps_.size() == kPhases &&
           llvm::all_of(steps_,
                        [&](const Op *step) { return step->parent() == steps_[0]->parent(); }) &&
           !addsToEarlierRound();
  }

  /// With two slots, the next item's MMAs run while the math role still reads this one's result.
  void addSlot() {
    channel_.set(Attr::Stages, 2);
    Value *tmem = userOf(channel_.result(), Tmem)->result();
    for (const bool issuer : {true, false}) {
      Op *taken = steps_[issuer ? Free : Full];
      taken->addResult({issuer ? Type::Kind::EmptySlot : Type::Kind::FullSlot})->name =
          stemOf(*channel_.result()) + "_slot";
      steps_[issuer ? Issuing : Reading]->addOperand(taken->result());
      Value *slot =
          Builder::after(taken).value(Tmem, {channel_.result(), taken->result()}, tmem->type);
      slot->name = tmem->name;
      tmem->replaceUsesIf(slot, [&](ir::Use use) { return use.op->is(Issue) == issuer; });
    }
    tmem->def()->erase();
  }

private:
  enum Phase : uint8_t { Free, Issuing, Full, Reading };
  static constexpr size_t kPhases = 4;
  static constexpr unsigned kIssuer = 1, kMath = 2;

  /// Notes that `role` uses the buffer in `op`, and so in each loop and branch round it.
  void touch(const Op *op, unsigned role) {
    for (; !op->is(Parallel); op = op->parentOp()) roles_[op] |= role;
  }

  static Phase next(Phase phase) { return static_cast<Phase>((phase + 1) % kPhases); }

  /// Whether a sum goes on in the next iteration of a loop round the cycle. Then whether an MMA
  /// finds the buffer filled depends on that loop.
  bool addsToEarlierRound() const {
    llvm::SetVector<const Value *> needed;
    for (const auto &[op, roles] : roles_)
      if (op->is(Issue)) needed.insert(op->operand(ir::MmaOp::kFilled));
    for (size_t next = 0; next < needed.size(); ++next) {
      const Value *value = needed[next];
      const Op *maker = value->def() ? value->def() : value->block()->parent();
      if (!value->def() && maker->contains(steps_[0])) {
        if (!maker->is(Parallel)) return true;
      } else if (value->def() ||
                 value->index() > 0) { // An inner loop's iterations start from 0 again.
        for (const Value *input : inputsOf(*maker)) needed.insert(input);
      }
    }
    return false;
  }

  /// The phase in which `op` is best left: with its last user done.
  Phase after(const Op &op) const {
    if (const unsigned roles = roles_.lookup(&op); roles != (kIssuer | kMath))
      return roles == kIssuer ? Full : Free;
    llvm::SmallVector<const Op *> users;
    for (const Block *block : op.blocks())
      for (const Op &inner : *block)
        if (roles_.contains(&inner)) users.push_back(&inner);
    // From the product of an operand to the result that overwrites it, the issuer keeps the buffer.
    const bool keeps = overlaid_ && op.is(For) && roles_.lookup(users.front()) == kIssuer &&
                       roles_.lookup(users.back()) == kIssuer;
    return keeps ? Issuing : after(*users.back());
  }

  /// The buffer is in `phase` when the block starts, and must be in `atEnd` when it ends.
  void visit(const Block &block, Phase phase, Phase atEnd) {
    Op *last = nullptr; // The latest user, while its role still holds the buffer.
    const auto step = [&](Op *before) {
      constexpr OpKind kSteps[] = {Acquire, Commit, Receive, Release};
      Builder b = last ? Builder::after(std::exchange(last, nullptr)) : Builder(before);
      steps_.push_back(addStep(b, kSteps[phase], channel_));
      phase = next(phase);
    };
    const auto reach = [&](Phase wanted, Op *before) {
      while (phase != wanted) step(before);
    };
    for (Op *op : block.snapshot()) {
      const unsigned roles = roles_.lookup(op);
      if (roles == (kIssuer | kMath)) {
        const Phase end = after(*op);
        if (last) step(op);
        if (!op->is(If)) reach(end, op); // Each iteration starts as the last one ended.
        for (const Block *inner : op->blocks()) visit(*inner, phase, end);
        phase = end;
        // What comes next, even the next item, should not wait for the rest of this block.
        if (phase == Issuing) reach(Free, op->next());
      } else if (roles != 0) {
        // Tiles of other shapes give the same columns to other warps, which may still read them.
        const bool writes = op->is(TmemWrite) || (!op->blocks().empty() && roles == kMath);
        const bool ownColumns = op->is(TmemWrite) && isOverlay(*op->operand(0)->def());
        if (mixed_ && writes && !ownColumns && phase == Reading) {
          last = nullptr;
          step(op);
        }
        reach(roles == kIssuer ? Issuing : Reading, op);
        last = op;
      }
    }
    reach(atEnd, block.back());
  }

  Op &channel_;
  llvm::DenseMap<const Op *, unsigned> roles_; ///< Those that use the buffer in or within an op.
  llvm::SmallVector<Op *> steps_;
  bool mixed_ = false; ///< The buffer holds different tiles at different times.
  bool overlaid_ = false;
};

/// From the math role's writes to the MMAs that read them.
void handOperand(const Op &channel, const Users &users) {
  const Block &block = *users.writes.front()->parent();
  const auto [firstWrite, lastWrite] = extentIn(block, users.writes);
  const auto [firstIssue, lastIssue] = extentIn(block, users.issues);
  addStep(Builder(firstWrite), Acquire, channel);
  addStep(Builder::after(lastWrite), Commit, channel);
  addStep(Builder(firstIssue), Receive, channel);
  addStep(Builder::after(lastIssue), Release, channel);
}

/// A computed operand in shared memory. It keeps its room, since an MMA may read it at any time.
struct SharedOperand {
  Op *alloc, *channel, *lastIssue;

  bool isOverBefore(const Op &other) const {
    return other.parent() == alloc->parent() && other.result()->type == alloc->result()->type &&
           extentIn(*other.parent(), {lastIssue, other.next()}).first == lastIssue &&
           lastIssue != other.next();
  }
};

/// Where room is short, it takes over a buffer of `earlier`, whose channel says when that is free.
void handSharedOperand(const GridContext &grid, Op &alloc, std::vector<SharedOperand> &earlier) {
  const Users users(alloc.result());
  if (users.issues.empty()) return;
  if (!grid.variables().back()->contains(&alloc)) { // A constant, which each item makes again.
    Op *front = grid.item().front();
    for (Op *op : alloc.parent()->snapshot())
      if (op == &alloc || llvm::is_contained(users.writes, op)) op->moveBefore(front);
  }
  const bool shares = grid.schedule.sharesColumns && users.reads.empty();
  const Role sender = ownerOfMma(grid.schedule, *users.issues.front());
  const auto over = llvm::find_if(earlier, [&](const SharedOperand &other) {
    return shares && ChannelOp{*other.channel}.producer() == sender && other.isOverBefore(alloc);
  });
  Op *lastIssue = extentIn(*alloc.parent(), users.issues).second;
  if (over != earlier.end()) {
    over->lastIssue = lastIssue;
    alloc.replaceWith(over->alloc->result());
    return handOperand(*over->channel, users);
  }
  Op *channel =
      ChannelDeclarer(grid).channel(stemOf(*alloc.result()), sender, Role::Issuer, alloc.location);
  alloc.set(Attr::ForIssuer, 1);
  if (ir::isTask(sender)) alloc.set(Attr::From, ir::RoleSet(sender).bits);
  if (shares) earlier.push_back({&alloc, channel, lastIssue});
  handOperand(*channel, users);
}

/// Makes the issuer a consumer of a loader's or a task's ring, if it multiplies any of its tiles:
/// the only one, or beside the math role.
void nameConsumers(Op &channel) {
  bool issued = false, read = false;
  for (const ir::Use use : channel.result()->uses()) {
    if (!use.op->is(Receive)) continue;
    const Users users(use.op->result());
    issued |= !users.issues.empty();
    read |= !users.reads.empty();
  }
  if (issued)
    channel.set(Attr::To, (read ? ir::RoleSet(Role::Issuer) | Role::Math : Role::Issuer).bits);
}

/// A slot is free only once all the ring's consumers have released it, even those with no use for
/// its tile.
void handLoaded(Op &receive) {
  const Users users(receive.result());
  const ChannelOp channel = ChannelOp::of(receive);
  Op *release = userOf(receive.result(), Release);
  const llvm::ArrayRef<Op *> holders = users.reads.empty() ? users.issues : users.reads;
  if (joinsTasks(channel) && !holders.empty())
    release->moveAfter(extentIn(*receive.parent(), holders).second);
  if (!channel.consumers().contains(Role::Issuer)) return;
  if (!channel.consumers().contains(Role::Math)) {
    for (Op *step : {&receive, release}) ir::setRole(*step, Role::Issuer);
    return;
  }
  const auto [first, last] = users.issues.empty() ? std::pair(receive.next(), &receive)
                                                  : extentIn(*receive.parent(), users.issues);
  Builder before(first), after = Builder::after(last);
  ir::ValueMap map;
  Value *slot = ir::setRole(*before.clone(receive, map), Role::Issuer).result();
  for (Op *issue : users.issues)
    for (size_t index = 0; index < issue->operands().size(); ++index)
      if (issue->operand(index)->type.isShared())
        issue->setOperand(index, readdress(before, issue->operand(index), map));
  giveUpSlot(after, slot);
}

/// The reductions of a loop that only its next iteration needs, and what is made of them.
llvm::SmallVector<Op *> reductionsForLater(const Block &body) {
  llvm::SmallPtrSet<const Op *, 16> canWait = {body.back()};
  for (const Op &op : llvm::reverse(body))
    if (op.has(ir::kPure) && op.results().size() == 1 &&
        llvm::all_of(op.result()->uses(), [&](ir::Use use) { return canWait.contains(use.op); }))
      canWait.insert(&op);
  llvm::SmallSetVector<Op *, 8> later;
  for (Op &op : body)
    if (canWait.contains(&op) && &op != body.back() &&
        (op.is(Reduce) || llvm::any_of(op.operands(), [&](const Value *operand) {
           return later.contains(operand->def());
         })))
      later.insert(&op);
  return llvm::to_vector(later);
}

/// Moves those behind the hand-overs, so that they run under the MMAs and not before them. Their
/// operands then live longer, so they go back if registers are short.
void reduceLast(const GridContext &grid, const Block &body) {
  const llvm::SmallVector<Op *> later = reductionsForLater(body);
  if (later.empty()) return;
  llvm::SmallVector<Op *> places;
  for (const Op *op : later) places.push_back(op->next());
  for (Op *op : later) op->moveBefore(body.back());
  const ir::Fusion fusion(grid.body());
  if (RegisterPressure(grid.body(), fusion).peakIn(body) <= grid.schedule.overlapRegisters) return;
  for (auto [op, place] : llvm::reverse(llvm::zip(later, places))) op->moveBefore(place);
}

} // namespace

void handOver(GridContext &grid) {
  if (!grid.schedule.tensorMemory) return;
  const TensorMemoryPlan plan(grid);
  if (!plan.fits()) return;
  if (grid.schedule.tasks > 1) linkTasks(grid);
  const ir::Fusion fusion(grid.body());
  for (Op *channel : ir::collect(grid.body(), Channel)) nameConsumers(*channel);
  for (Op *receive : ir::collect(grid.body(), Receive)) handLoaded(*receive);
  std::vector<SharedOperand> operands;
  for (Op *alloc : ir::collect(grid.body(), Alloc))
    if (alloc->operands().empty()) handSharedOperand(grid, *alloc, operands);

  int64_t spare = plan.limit() - plan.columns();
  for (Op *channel : ir::collect(grid.body(), Channel)) {
    if (grid.schedule.pair && !ChannelOp{*channel}.loads() &&
        ChannelOp{*channel}.hasEnd(Role::Issuer))
      channel->set(Attr::Pair, 1).set(Attr::Multicast, 2);
    if (!ChannelOp{*channel}.inTensorMemory()) continue;
    if (ChannelOp{*channel}.producer() != Role::Issuer) {
      handOperand(*channel, Users(channel->result()->uses().front().op->result()));
      continue;
    }
    ResultCycle cycle(*channel, fusion);
    cycle.run(grid.item());
    if (!cycle.canAddSlot() || !grid.schedule.persistent) continue;
    const std::optional<int64_t> overlap = overlapToFit(grid, *channel, spare);
    if (!overlap) continue;
    spare -= channel->integer(Attr::Columns) - *overlap;
    cycle.addSlot();
    if (*overlap > 0) overlapSlots(grid, *channel, *overlap);
  }
  for (const Op *loop : ir::collect(grid.body(), For))
    if (containsOp(loop->body(), Issue)) reduceLast(grid, loop->body());
}

} // namespace tkc::passes
