// Derives every signal between the math role and the role that issues products.
//
// A buffer of results belongs to one of them at a time, and goes round one cycle:
//
//   free -acquire-> the issuer's -commit-> full -receive-> the math role's -release-> free
//
// Each op gets the steps that bring the buffer to its role; a role lets go right after its last
// use. An operand that the math role computes goes the other way, through a channel of its own.
// Run in this order the program never blocks, so neither do the roles.
#include "ir/Fusion.h"
#include "ir/Product.h"
#include "passes/Passes.h"
#include "passes/analysis/Dependences.h"
#include "passes/memory/TensorMemory.h"

#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringRef.h"

namespace tkc::passes {
namespace {

using enum OpKind;

/// A buffer's or channel's name, without its last word.
std::string stem(const Value &value) { return llvm::StringRef(value.name).rsplit('_').first.str(); }

Op *signal(Builder &b, OpKind kind, const Op &channel, bool issuer, Value *slot = nullptr) {
  Op *op = nullptr;
  if (kind == Acquire || kind == Receive) {
    op = b.create(kind, channel.result(), Type::scalar(ElementType::I32));
    op->result()->name = stem(*channel.result()) + "_slot";
  } else {
    op = b.create(kind, {channel.result(), slot ? slot : b.i32(0)});
  }
  if (issuer) op->set(Attr::Issuer, 1);
  return op;
}

/// The first and last ops of `block` that are or hold one of `ops`.
std::pair<Op *, Op *> extentIn(const Block &block, llvm::ArrayRef<Op *> ops) {
  llvm::SmallPtrSet<const Op *, 8> tops;
  for (Op *op : ops) tops.insert(ancestorIn(block, op));
  Op *first = nullptr, *last = nullptr;
  for (Op &op : block)
    if (tops.contains(&op)) last = &op, first = first ? first : &op;
  return {first, last};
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

class ResultCycle {
public:
  ResultCycle(Op &channel, const ir::Fusion &fusion) : channel_(channel) {
    const Op *some = nullptr;
    for (const ir::Use slot : channel.result()->uses())
      for (const ir::Use use : slot.op->result()->uses()) {
        touch(use.op, use.op->is(Issue) ? kIssuer : kMath);
        if (const Op *root = use.op->is(TmemRead) ? fusion.root(use.op->result()) : nullptr)
          touch(root, kMath);
        if (!some) some = slot.op;
        mixed_ |= some != slot.op;
      }
  }

  void run(const Block &item) { visit(item, Free, Free); }

  /// Whether it goes round once, within one block, so that nothing outlives a slot.
  bool canAddSlot() const {
    return !mixed_ && steps_.size() == kPhases && llvm::all_of(steps_, [&](const Op *step) {
      return step->parent() == steps_[0]->parent();
    }) && !addsToEarlierRound();
  }

  void addSlot() {
    channel_.set(Attr::Stages, 2);
    Value *tmem = llvm::find_if(channel_.result()->uses(), [](ir::Use use) {
                    return use.op->is(Tmem);
                  })->op->result();
    for (const bool issuer : {true, false}) {
      Op *taken = steps_[issuer ? Free : Full];
      steps_[issuer ? Issuing : Reading]->setOperand(1, taken->result());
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

  void touch(const Op *op, unsigned role) {
    for (; !op->is(Parallel); op = op->parentOp()) roles_[op] |= role;
  }

  static Phase next(Phase phase) { return static_cast<Phase>((phase + 1) % kPhases); }

  /// Whether a sum goes on in the next trip of a loop round the cycle. Then whether a product finds
  /// the buffer filled depends on that loop.
  bool addsToEarlierRound() const {
    llvm::SetVector<const Value *> needed;
    for (const auto &[op, roles] : roles_)
      if (op->is(Issue)) needed.insert(op->operand(ir::Product::kFilled));
    for (size_t next = 0; next < needed.size(); ++next) {
      const Value *value = needed[next];
      const Op *maker = value->def() ? value->def() : value->block()->parent();
      if (!value->def() && maker->contains(steps_[0])) {
        if (!maker->is(Parallel)) return true;
      } else if (value->def() || value->index() > 0) { // An inner loop's trips start from 0 again.
        for (const Value *input : inputsOf(*maker)) needed.insert(input);
      }
    }
    return false;
  }

  /// The phase in which `op` is best left: with its last user done.
  Phase after(const Op &op) const {
    if (const unsigned roles = roles_.lookup(&op); roles != (kIssuer | kMath))
      return roles == kIssuer ? Full : Free;
    const Op *last = nullptr;
    for (const Block *block : op.blocks())
      for (const Op &inner : *block)
        if (roles_.contains(&inner)) last = &inner;
    return after(*last);
  }

  void visit(const Block &block, Phase phase, Phase atEnd) {
    Op *last = nullptr;
    const auto step = [&](Op *before) {
      constexpr OpKind kSteps[] = {Acquire, Commit, Receive, Release};
      Builder b = last ? Builder::after(std::exchange(last, nullptr)) : Builder(before);
      steps_.push_back(signal(b, kSteps[phase], channel_, phase < Full));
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
        if (!op->is(If)) reach(end, op);
        for (const Block *inner : op->blocks()) visit(*inner, phase, end);
        phase = end;
      } else if (roles != 0) {
        // Tiles of other shapes give the same columns to other warps, which may still read them.
        const bool writes = op->is(TmemWrite) || (op->is(If) && roles == kMath);
        if (mixed_ && writes && phase == Reading) {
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
  llvm::DenseMap<const Op *, unsigned> roles_;
  llvm::SmallVector<Op *> steps_;
  bool mixed_ = false;
};

/// From the math role's writes to the products that read them.
void handOperand(const GridContext &grid, Op &channel, const Users &users) {
  channel.set(Attr::Arrivals, Ints{grid.schedule.warps, 1});
  const Block &block = *users.writes.front()->parent();
  const auto [firstWrite, lastWrite] = extentIn(block, users.writes);
  const auto [firstIssue, lastIssue] = extentIn(block, users.issues);
  for (auto [b, kind] :
       {std::pair(Builder(firstWrite), Acquire), {Builder::after(lastWrite), Commit}})
    signal(b, kind, channel, false);
  for (auto [b, kind] :
       {std::pair(Builder(firstIssue), Receive), {Builder::after(lastIssue), Release}})
    signal(b, kind, channel, true);
}

/// A computed operand in shared memory. It keeps its room, since a product may read it at any time.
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
  const auto over = llvm::find_if(
      earlier, [&](const SharedOperand &other) { return shares && other.isOverBefore(alloc); });
  Op *lastIssue = extentIn(*alloc.parent(), users.issues).second;
  if (over != earlier.end()) {
    over->lastIssue = lastIssue;
    alloc.replaceWith(over->alloc->result());
    return handOperand(grid, *over->channel, users);
  }
  Builder top(grid.body().front());
  top.location = alloc.location;
  Op *channel = newProductChannel(top, stem(*alloc.result()));
  alloc.set(Attr::Issuer, 1);
  if (shares) earlier.push_back({&alloc, channel, lastIssue});
  handOperand(grid, *channel, users);
}

/// `address`, as the issuer makes it from its own slot.
Value *remake(Builder &b, Value *address, ir::ValueMap &map) {
  const Op *op = address->def();
  if (!op || !(op->is(Slot) || op->is(Subview))) return ir::lookup(map, address);
  const bool changes = llvm::count_if(
      op->operands(), [&](Value *operand) { return remake(b, operand, map) != operand; });
  return !changes ? address : map.contains(address) ? map.at(address) : b.clone(*op, map)->result();
}

/// Makes the issuer a consumer of a loader's slot: the only one, or beside the math role.
void handLoaded(const GridContext &grid, Op &receive) {
  const Users users(receive.result());
  if (users.issues.empty()) return;
  Op &channel = *receive.operand(0)->def();
  Op *release =
      llvm::find_if(receive.result()->uses(), [](ir::Use use) { return use.op->is(Release); })->op;
  const bool alone = users.reads.empty();
  const int64_t issuers = channel.integer(Attr::Multicast, 1) / (channel.has(Attr::Pair) ? 2 : 1);
  channel.set(Attr::Issuer, 1)
      .set(Attr::Arrivals, Ints{channel.integers(Attr::Arrivals)[0],
                                issuers * (alone ? 1 : grid.schedule.warps + 1)});
  if (alone) {
    receive.set(Attr::Issuer, 1);
    release->set(Attr::Issuer, 1);
    return;
  }
  const auto [first, last] = extentIn(*receive.parent(), users.issues);
  Builder before(first), after = Builder::after(last);
  ir::ValueMap map;
  Value *slot = before.clone(receive, map)->set(Attr::Issuer, 1).result();
  for (Op *issue : users.issues)
    for (size_t index = 0; index < issue->operands().size(); ++index)
      if (issue->operand(index)->type.isShared())
        issue->setOperand(index, remake(before, issue->operand(index), map));
  signal(after, Release, channel, true, slot);
  receive.unset(Attr::Async);
}

} // namespace

void handOver(GridContext &grid) {
  if (!grid.schedule.tensorMemory) return;
  const TensorMemoryPlan plan(grid);
  if (!plan.fits()) return;
  const ir::Fusion fusion(grid.body());
  for (Op *receive : ir::collect(grid.body(), Receive)) handLoaded(grid, *receive);
  std::vector<SharedOperand> operands;
  for (Op *alloc : ir::collect(grid.body(), Alloc))
    if (alloc->operands().empty()) handSharedOperand(grid, *alloc, operands);

  int64_t spare = plan.limit() - plan.columns();
  for (Op *channel : ir::collect(grid.body(), Channel)) {
    if (!channel->has(Attr::Columns)) continue;
    const Value *tmem = channel->result()->uses().front().op->result();
    if (llvm::any_of(tmem->uses(), [](ir::Use use) {
          return use.op->is(Issue) && use.index == ir::Product::kLeft;
        })) {
      handOperand(grid, *channel, Users(tmem));
      continue;
    }
    const int64_t ctas = grid.schedule.pair ? 2 : 1;
    channel->set(Attr::Arrivals, Ints{1, ctas * grid.schedule.warps});
    if (grid.schedule.pair) channel->set(Attr::Pair, 1).set(Attr::Multicast, ctas);
    ResultCycle cycle(*channel, fusion);
    cycle.run(grid.item());
    if (cycle.canAddSlot() && grid.schedule.persistent &&
        channel->integer(Attr::Columns) <= spare) {
      spare -= channel->integer(Attr::Columns);
      cycle.addSlot();
    }
  }
}

} // namespace tkc::passes
