#include "ir/verify/Trace.h"

#include "llvm/ADT/SmallVectorExtras.h"

#include "ir/Access.h"
#include "ir/Mma.h"

#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/STLExtras.h"

namespace tkc::ir {
namespace {

class Tracer {
public:
  Tracer(const Op &grid, const Inputs &inputs)
      : grid_(grid), inputs_(inputs), values_(inputs.host) {
    walk(grid.body(), [&](const Op &op) {
      if (op.is(OpKind::Store) || op.is(OpKind::Atomic)) written_.insert(op.operand(0));
      persistent_ |= op.has(Attr::Items);
    });
  }

  Trace run(const Actor &actor) {
    program_ = actor.program;
    runBlock(grid_.body());
    return std::move(trace_);
  }

private:
  /// Enough for a few dozen iterations of attention, and about a millisecond.
  static constexpr int64_t kMostOps = 40'000;
  /// The second item meets what the first left, and the third what a pipelined second left.
  static constexpr int64_t kItems = 3;

  int64_t integer(const Value *value) const { return static_cast<int64_t>(values_.lookup(value)); }

  void assign(llvm::ArrayRef<Value *> to, llvm::ArrayRef<Value *> from) {
    const auto given =
        llvm::map_to_vector(from, [&](const Value *value) { return values_.lookup(value); });
    for (auto [value, bits] : llvm::zip(to, given)) values_[value] = bits;
  }

  void runBlock(const Block &block) {
    for (const Op &op : block) {
      trace_.complete &= ++ops_ < kMostOps;
      if (!trace_.complete || op.has(kTerminator)) return;
      if (op.is(OpKind::If)) {
        const Block &taken = op.body(integer(op.operand(0)) ? 0 : 1);
        runBlock(taken);
        assign(op.results(), taken.back()->operands());
      } else if (isLoop(op)) {
        runLoop(op);
      } else if (op.is(OpKind::RoleBody)) {
        if (op.contains(program_->parent())) runBlock(op.body());
      } else {
        runOp(op);
      }
    }
  }

  void runLoop(const Op &loop) {
    const bool counted = loop.is(OpKind::For);
    const Block &body = *loop.blocks().back();
    const llvm::ArrayRef<Value *> carried = body.arguments().drop_front(counted);
    assign(carried, loop.operands().drop_front(counted));
    const uint64_t outer = place_;
    for (int64_t iteration = 0; trace_.complete; ++iteration) {
      if (loop.has(Attr::Items) && iteration == kItems) break;
      place_ = mix(outer, iteration);
      if (counted) {
        if (iteration >= integer(loop.operand(0)) ||
            (loop.has(Attr::Exits) && !integer(carried[0])))
          break;
        values_[body.argument(0)] = iteration;
      } else {
        assign(loop.body(0).arguments(), carried);
        runBlock(loop.body(0));
        if (!integer(loop.body(0).back()->operand(0))) break;
      }
      if (loop.has(Attr::Items))
        trace_.events.push_back({.op = &loop, .kind = Event::Kind::NextItem});
      runBlock(body);
      assign(carried, body.back()->operands());
    }
    place_ = outer;
    assign(loop.results(), carried);
  }

  void runOp(const Op &op) {
    if (op.results().size() == 1 && op.result()->type.isScalar() && !op.is(OpKind::Relay)) {
      const Bits bits = scalar(op);
      values_[op.result()] = bits;
      return;
    }
    const bool startsMma = op.is(OpKind::Mma) && op.operand(MmaOp::kRight)->type.isShared();
    if (!op.has(kPure) && (op.has(kEffect) || op.has(kWrites) || touchesMemory(op))) record(op);
    // An accumulator may pass from one MMA to the next without a wait.
    for (auto [index, operand] : llvm::enumerate(op.operands()))
      if (mmas_ > 0 && operand->type.isTile() && !(startsMma && index == MmaOp::kAccumulator) &&
          !(op.is(OpKind::Await) && index >= op.results().size()) && values_.lookup(operand))
        trace_.events.push_back({&op, integer(operand), {}, {}, Event::Kind::UseResult});
    if (startsMma) values_[op.result()] = ++mmas_;
    if (op.is(OpKind::NoSlot)) values_[op.result()] = kNoSlot;
  }

  bool touchesMemory(const Op &op) const {
    if (op.is(OpKind::Load)) return !op.has(Attr::ReadOnly) && written_.contains(op.operand(0));
    return op.is(OpKind::Peek) || llvm::any_of(op.operands(), [](const Value *operand) {
             return operand->type.isShared() || operand->type.isTmem();
           });
  }

  Bits scalar(const Op &op) {
    const ElementType type = op.result()->type.element;
    switch (op.kind) {
    case OpKind::Const: return *constantBits(op.result());
    case OpKind::CtaIndex: return ctaIndex();
    case OpKind::CtaCount: return std::max<int64_t>(grid_.integer(Attr::Cluster), 1);
    case OpKind::ClusterCtas:
      return grid_.integer(inputs_.scenario.seed % 2 == 0 ? Attr::Cluster : Attr::LeastCluster,
                           grid_.integer(Attr::Cluster, 1));
    case OpKind::AnyInWarp:
    case OpKind::Extract: return inputs_.madeUp(type, place_);
    case OpKind::Load: {
      uint64_t key = op.operand(0)->def()->integer(Attr::Parameter), position = 0;
      for (const AxisIndex &axis : Access::of(op).axes) {
        key = mix(key, values_.lookup(axis.index));
        position += values_.lookup(axis.index);
      }
      // Half of the scenarios see prefix sums, which give packed sequences a length.
      const bool rises = inputs_.scenario.seed % 2 == 0 && isInteger(type) && bitWidth(type) >= 32;
      const int64_t length =
          std::max<int64_t>(inputs_.scenario.iterations, 1) * inputs_.strides.longest();
      return rises ? wrapTo((position + 1) * length, type) : inputs_.madeUp(type, key);
    }
    default: return op.has(kElementwise) ? compute(op, values_) : 0;
    }
  }

  /// The first CTA of a cluster. Where each has one item, the last may run the longest loops.
  Bits ctaIndex() const {
    if (persistent_ || inputs_.scenario.seed % 2 == 0) return 0;
    const int64_t cluster = grid_.integer(Attr::Cluster, 1);
    return std::max<int64_t>(integer(grid_.operand(0)) / cluster - 1, 0) * cluster;
  }

  /// How many slots the role has taken from one end of a channel.
  int64_t &taken(const Op &step, bool empty) {
    return taken_[{step.operand(0), step.integer(Attr::Group), empty}];
  }

  void record(const Op &op) {
    Event event{&op};
    if (op.is(OpKind::Acquire) || op.is(OpKind::Receive) || op.is(OpKind::Peek)) {
      int64_t &count = taken(op, op.is(OpKind::Acquire));
      event.number = op.is(OpKind::Peek) ? count : count++;
      if (!op.results().empty()) values_[op.result()] = event.number;
    } else if (op.is(OpKind::Commit) || op.is(OpKind::Release)) {
      event.number =
          op.operands().size() > 1 ? integer(op.operand(1)) : taken(op, op.is(OpKind::Commit)) - 1;
    } else if (op.is(OpKind::Relay)) {
      // Any value will do if every role gets the same. As an item's number, it rises.
      event.number = taken(op, true)++;
      const bool goesOn =
          inputs_.scenario.goesOn || inputs_.madeUp(ElementType::Bool, event.number);
      values_[op.result()] = goesOn ? event.number + 1 : 0;
    } else if (isAccess(op)) {
      event.box = boxOf(op);
    } else if (!op.is(OpKind::Await)) {
      for (const Value *operand : op.operands())
        if (operand->type.isShared() || operand->type.isTmem())
          event.footprints.push_back(footprintOf(operand));
      if (op.is(OpKind::TmemRead)) narrowToRead(op, event.footprints.front());
    }
    // One player stands for all the groups of math warps, so it takes each one's step.
    const bool forAll = (isChannelStep(op) || op.is(OpKind::Drain)) && !op.has(Attr::Group);
    event.group = op.integer(Attr::Group);
    for (; forAll && event.group + 1 < ChannelOp::of(op).groups(); ++event.group)
      trace_.events.push_back(event);
    trace_.events.push_back(std::move(event));
  }

  /// A whole buffer, except that each warp has parts of its own in the outgoing one.
  Footprint footprintOf(const Value *address) const {
    const Op &owner = *allocOf(address), *channel = channelOf(address);
    const Value *slot = slotOf(address);
    Footprint footprint{address, owner.integer(Attr::Offset), 0, slot ? integer(slot) : kNoSlot};
    int64_t size = address->type.isTmem() ? (channel ? *channel : owner).integer(Attr::Columns)
                                          : slotBytes(owner.result());
    if (slot && channel)
      footprint.begin += std::max<int64_t>(footprint.slot, 0) % ChannelOp{*channel}.stages() *
                         (size - channel->integer(Attr::Overlap));
    if (owner.has(Attr::Outgoing)) {
      size = slotBytes(address);
      if (const Op *part = address->definedBy(OpKind::Subview))
        footprint.begin += part->integer(Attr::Bytes);
    }
    footprint.end = footprint.begin + size;
    return footprint;
  }

  /// A read that is given the edge leaves out the columns that its slot shares with the other.
  static void narrowToRead(const Op &read, Footprint &footprint) {
    if (read.operands().size() == 1) return;
    const int64_t overlap = read.operand(1)->def()->integer(Attr::Overlap);
    if (footprint.slot % 2 == 0)
      footprint.end -= overlap;
    else
      footprint.begin += overlap;
  }

  /// Empty for a gather, whose elements are not known.
  decltype(Event::box) boxOf(const Op &op) const {
    const Access access = Access::of(op);
    decltype(Event::box) box;
    if (access.gathers()) return box;
    for (auto [position, axis] : llvm::enumerate(access.axes)) {
      const int64_t index = std::clamp<int64_t>(integer(axis.index), INT32_MIN, INT32_MAX),
                    length = axis.dim < 0 ? 1 : accessShape(op)[axis.dim],
                    offset = axis.windowed() ? integer(axis.offset) : 0;
      const int64_t begin = axis.windowed() ? integer(axis.begin) : 0,
                    end = integer(axis.windowed() ? axis.end : access.extent(position));
      if (std::max(index, begin) >= std::min(index + length, end)) return {};
      box.emplace_back(offset + std::max(index, begin), offset + std::min(index + length, end));
    }
    return box;
  }

  const Op &grid_;
  const Inputs &inputs_;
  const Block *program_ = nullptr;
  Environment values_;
  llvm::DenseSet<const Value *> written_;
  llvm::DenseMap<std::tuple<const Value *, int64_t, int>, int64_t> taken_;
  Trace trace_;
  bool persistent_ = false;
  int64_t ops_ = 0, mmas_ = 0;
  uint64_t place_ = 0; ///< Tells the iterations of the enclosing loops apart.
};

} // namespace

std::vector<Trace> trace(const Op &grid, llvm::ArrayRef<Actor> actors, const Inputs &inputs) {
  const Tracer fresh(grid, inputs);
  std::vector<Trace> traces;
  for (const Actor &actor : actors) traces.push_back(Tracer(fresh).run(actor));
  return traces;
}

} // namespace tkc::ir
