#include "lower/pipeline/ListScheduler.h"

#include "analysis/Dependences.h"
#include "analysis/Slice.h"
#include "ir/Mma.h"

#include "llvm/ADT/SetVector.h"

#include <deque>
#include <list>

namespace tkc::passes {
namespace {

using enum OpKind;

auto instructionShape(const ir::MmaOp &mma) {
  return std::tuple(mma.tiling().rows, mma.tiling().span, mma.stepDepth());
}

/// Whether `next` may be issued on `first`'s result without a wait. The hardware orders only
/// instructions of one shape.
bool chains(Op &first, Op &next) {
  const auto uses = first.result()->uses();
  return next.is(Mma) && uses.size() == 1 && uses[0].op == &next &&
         uses[0].index == ir::MmaOp::kAccumulator &&
         instructionShape({first}) == instructionShape({next});
}

/// Whether another task waits for it: a commit, its write, or what makes the written tile.
bool sendsToTask(const Op &op) {
  if (op.is(Commit)) return joinsTasks(ChannelOp::of(op));
  if (op.is(Write)) {
    const Op *channel = ir::channelOf(op.operand(0));
    return channel && joinsTasks({*channel});
  }
  return op.has(ir::kElementwise) && llvm::any_of(op.result()->uses(), [](ir::Use use) {
           return use.op->is(Write) && sendsToTask(*use.op);
         });
}

/// Nothing moves past it, and no MMA runs across it.
bool isBoundary(const Op &op) {
  return op.has(ir::kTerminator) || (ir::isLoop(op) && !isScalarWork(op)) || op.is(Parallel) ||
         (!op.is(Mma) && ir::isOrHolds(op, Mma));
}

class ListScheduler {
public:
  ListScheduler(Block &block, const ir::Fusion &fusion, int64_t live, int64_t limit)
      : block_(block), fusion_(fusion), graph_(block), nodes_(graph_.ops.size()), live_(live),
        limit_(limit) {
    holdBackOverwrites(); // First, so that the users of a light op inherit its wait.
    for (size_t i = 0; i < nodes_.size(); ++i) describe(i);
    for (size_t i = nodes_.size(); i-- > 0;)
      for (const size_t earlier : nodes_[i].after) {
        nodes_[earlier].height = std::max(nodes_[earlier].height, nodes_[i].height + 1);
        nodes_[earlier].feedsMma |= nodes_[i].feedsMma || op(i).is(Mma);
      }
  }

  Unfinished run(bool mayRunOn) {
    while (!waiting_.empty()) {
      if (const std::optional<size_t> next = pick()) {
        emit(*next);
      } else if (mayRunOn && canRunOn()) {
        return runOn();
      } else {
        retireOldest();
      }
    }
    return {};
  }

private:
  struct Node {
    bool light = false, boundary = false, emitted = false, done = false, feedsMma = false;
    bool inOrder = false; ///< A release that would otherwise pull its reads forward.
    int height = 0;
    llvm::SmallSetVector<size_t, 4> after; ///< The nearest earlier ops that are not light.
    Values reads;                          ///< Stored tiles that may die here.
    int64_t makes = 0;                     ///< Registers.
  };

  Op &op(size_t node) const { return *graph_.ops[node]; }

  void describe(size_t index) {
    Node &node = nodes_[index];
    node.boundary = isBoundary(op(index));
    node.light = !node.boundary && isLight(op(index), fusion_);
    for (const size_t earlier : graph_.before[index]) {
      node.inOrder |= op(index).is(Release) && op(earlier).is(Read);
      if (nodes_[earlier].light)
        node.after.insert_range(nodes_[earlier].after);
      else
        node.after.insert(earlier);
    }
    if (node.light) return;
    waiting_.push_back(index);
    for (const Value *result : op(index).results())
      if (result->type.isTile()) node.makes += registersOf(result);
    for (Value *tile : fusion_.leaves(inputsOf(op(index))))
      if (tile->block() == &block_ && !tile->definedBy(Read) && !tile->definedBy(Undefined)) {
        node.reads.push_back(tile);
        ++readers_[tile];
      }
  }

  /// The tiles that end up in the registers of `value`, and those that are streamed into them.
  Values madeInPlace(Value *value) const {
    Values tiles = fusion_.leaves(value);
    for (size_t i = 0; i < tiles.size(); ++i) {
      const Op *op = tiles[i]->def();
      if (op && op->is(If))
        llvm::append_range(tiles, fusion_.leaves(op->body(1).back()->operand(tiles[i]->index())));
      else if (op && (op->is(Bitcast) || op->is(Repack)))
        llvm::append_range(tiles, fusion_.leaves(op->operand(0)));
      else if (op && op->is(Cast))
        for (Value *source : fusion_.leaves(op->operand(0)))
          if (source->def() && source->def()->has(Attr::Streamed)) tiles.push_back(source);
    }
    return tiles;
  }

  /// A carried operand's next value takes its registers, so it is made once the MMA is done.
  void holdBackOverwrites() {
    if (!ir::isLoop(*block_.parent()) || !block_.back()->is(Yield)) return;
    for (const Carried carried : Carried::all(*block_.parent()))
      for (const Value *next : madeInPlace(carried.next())) {
        if (!next->def() || next->block() != &block_) continue;
        const size_t maker = graph_.positions.at(next->def());
        for (size_t i = 0; i < maker && !op(maker).is(Mma); ++i)
          if (op(i).is(Mma) && llvm::is_contained(fusion_.leaves(op(i).operands().take_front(2)),
                                                  carried.argument()))
            nodes_[maker].after.insert(i);
      }
  }

  bool ready(size_t index) const {
    if (nodes_[index].boundary) return index == waiting_.front() && running_.empty();
    if (nodes_[index].inOrder && index != waiting_.front()) return false;
    return llvm::all_of(nodes_[index].after, [&](size_t earlier) {
      return nodes_[earlier].done || (nodes_[earlier].emitted && chains(op(earlier), op(index)));
    });
  }

  /// Whether an MMA takes over its accumulator's registers, which all else has read by now.
  bool addsInPlace(Op &mma) const {
    const Value *accumulator = ir::MmaOp{mma}.accumulator();
    return accumulator && fusion_.stored(accumulator) &&
           llvm::all_of(accumulator->uses(), [&](ir::Use use) {
             const auto position = graph_.positions.find(use.op);
             return use.op == &mma ||
                    (accumulator->block() == &block_ && position != graph_.positions.end() &&
                     nodes_[position->second].emitted);
           });
  }

  int64_t growth(size_t index) const {
    if (op(index).is(Mma)) return addsInPlace(op(index)) ? 0 : nodes_[index].makes;
    int64_t change = nodes_[index].makes;
    for (const Value *tile : nodes_[index].reads)
      if (readers_.lookup(tile) == 1) change -= registersOf(tile);
    return change;
  }

  /// Whether it rounds a wide tile that another operand has just been made from. Left until that
  /// one's MMA has been issued, the tile would keep its registers while the MMA runs, and spill.
  bool isOverdueRounding(size_t index) const {
    constexpr int64_t kManyRegisters = 32;
    if (!op(index).is(Cast) || growth(index) > -kManyRegisters) return false;
    return llvm::any_of(waiting_, [&](size_t other) {
      const Op *rounding = op(other).is(Mma) ? op(other).operand(0)->definedBy(Cast) : nullptr;
      return rounding && ready(other) &&
             llvm::is_contained(fusion_.leaves(rounding->operand(0)), op(index).operand(0));
    });
  }

  bool fits(size_t index) const { return growth(index) <= 0 || live_ + growth(index) <= limit_; }

  /// Whether it frees registers for which an MMA waits. The MMAs then start in the order of their
  /// heights, and not of what happens to fit.
  bool makesRoom(size_t index) const {
    return op(index).is(Cast) && growth(index) < 0 &&
           llvm::any_of(
               waiting_,
               [&](size_t other) { return op(other).is(Mma) && ready(other) && !fits(other); });
  }

  /// Whether it hands a small tile to the other groups, while several MMAs wait to be issued. Going
  /// first then gains 4% in attention's backward pass. A large tile would delay those too long.
  bool handsOverFirst(const Op &step) const {
    constexpr int64_t kFewRegisters = 16;
    const bool isSmallWrite = step.is(Write) && ir::channelOf(step.operand(0)) &&
                              registersOf(step.operand(1)) <= kFewRegisters;
    return (isSmallWrite || (step.is(Commit) && ChannelOp::of(step).producer() == Role::Math)) &&
           llvm::count_if(waiting_, [&](size_t other) { return op(other).is(Mma); }) > 1;
  }

  std::optional<size_t> pick() const {
    constexpr int kWindow = 64;
    std::optional<size_t> best;
    const auto rank = [&](size_t index) {
      const Op &candidate = op(index);
      if (sendsToTask(candidate) || handsOverFirst(candidate) ||
          (candidate.is(Write) && isWrittenAsMade(candidate.operand(1))))
        return std::pair(-1, 0);
      // Issuing MMAs holds the warp up, and a scalar can arrive meanwhile.
      if (candidate.is(Load) && candidate.result()->type.isScalar()) return std::pair(-1, 0);
      if (isOverdueRounding(index) || makesRoom(index)) return std::pair(-1, 0);
      if (candidate.is(Mma)) return std::pair(0, -nodes_[index].height);
      if (candidate.is(Release) || candidate.is(Commit) || candidate.is(Load))
        return std::pair(1, 0);
      // Its branch would split the work, so it goes before all of that, or else after.
      if (candidate.has(Attr::Vote))
        return std::pair(nodes_[index].after.empty() && nodes_[index].feedsMma ? -1 : 4, 0);
      return std::pair(nodes_[index].feedsMma ? 2 : 3, 0);
    };
    int seen = 0;
    for (const size_t index : waiting_) {
      if (++seen > kWindow) break;
      if (ready(index) && fits(index) && (!best || rank(index) < rank(*best))) best = index;
      if (nodes_[index].boundary) break;
    }
    return best || !running_.empty() ? best : waiting_.front();
  }

  /// Places the op after those placed so far, with the light ones that it needs before it.
  void place(size_t index) {
    if (nodes_[index].boundary) // The loader's work must not wait behind it.
      for (size_t earlier = 0; earlier < index; ++earlier)
        if (!nodes_[earlier].emitted && nodes_[earlier].light &&
            (ir::isMarked(op(earlier), Role::Loader) || op(index).has(ir::kTerminator)))
          place(earlier);
    llvm::SmallVector<size_t> due = {index};
    nodes_[index].emitted = true;
    for (size_t i = 0; i < due.size(); ++i)
      for (const size_t earlier : graph_.before[due[i]])
        if (nodes_[earlier].light && !std::exchange(nodes_[earlier].emitted, true))
          due.push_back(earlier);
    llvm::sort(due);
    for (const size_t next : due) op(next).moveToEnd(block_);
    lastAwait_ = nullptr;
  }

  void finish(size_t index) {
    nodes_[index].done = true;
    for (const Value *tile : nodes_[index].reads) --readers_[tile];
  }

  void emit(size_t index) {
    live_ += growth(index);
    waiting_.remove(index);
    place(index);
    if (op(index).is(Mma))
      running_.push_back(index);
    else
      finish(index);
  }

  void retireOldest() {
    const size_t index = running_.front();
    running_.pop_front();
    Op &mma = op(index);
    if (!lastAwait_) lastAwait_ = Builder(block_, mma.location).create(Await);
    lastAwait_->set(Attr::Pending, static_cast<int64_t>(running_.size()));
    Values operands(lastAwait_->operands());
    llvm::append_range(operands, mma.operands().take_front(2));
    Value *result = mma.result();
    if (llvm::none_of(running_, [&](size_t later) { return chains(mma, op(later)); })) {
      operands.insert(operands.begin() + static_cast<std::ptrdiff_t>(lastAwait_->results().size()),
                      result);
      Value *ready = lastAwait_->addResult(result->type);
      ready->name = result->name;
      result->replaceUsesWith(ready);
    }
    lastAwait_->setOperands(operands);
    for (const Value *tile : nodes_[index].reads)
      if (tile != ir::MmaOp{mma}.accumulator() && readers_.lookup(tile) == 1)
        live_ -= registersOf(tile);
    finish(index);
  }

  /// Whether all that runs is an accumulation from shared memory that the next iteration continues.
  bool canRunOn() const {
    if (llvm::any_of(waiting_,
                     [&](size_t index) { return !op(index).is(Release) && !op(index).is(Yield); }))
      return false;
    return llvm::all_of(running_, [&](size_t index) {
      const ir::MmaOp mma{op(index)};
      for (const Value *operand : mma.op.operands().take_front(2))
        if (block_.parent()->defines(operand) &&
            !(operand->type.isShared() && ir::channelOf(operand)))
          return false;
      Op *last = &mma.op;
      while (last->result()->uses().size() == 1 && chains(*last, *last->result()->uses()[0].op))
        last = last->result()->uses()[0].op;
      const Value *first = mma.accumulator();
      while (first && first->definedBy(Mma)) first = ir::MmaOp{*first->def()}.accumulator();
      const auto uses = last->result()->uses();
      return first && first->uses().size() == 1 && uses.size() == 1 &&
             uses[0].op == graph_.ops.back() &&
             first == Carried{block_.parent(), uses[0].index}.argument();
    });
  }

  Unfinished runOn() {
    Unfinished left;
    for (const size_t index : running_) left.products.push_back(&op(index));
    for (const size_t index : waiting_) {
      place(index);
      if (op(index).is(Release)) left.releases.push_back(&op(index));
    }
    return left;
  }

  Block &block_;
  const ir::Fusion &fusion_;
  Dependences graph_;
  std::vector<Node> nodes_;
  std::list<size_t> waiting_;
  std::deque<size_t> running_;
  llvm::DenseMap<const Value *, int> readers_;
  int64_t live_, limit_;
  Op *lastAwait_ = nullptr;
};

} // namespace

bool isLight(const Op &op, const ir::Fusion &fusion) {
  if (ir::isMarked(op, Role::Loader) ||
      llvm::is_contained({Read, Alloc, Acquire, Receive, Undefined, Channel}, op.kind))
    return true;
  if (!op.has(ir::kPure) || op.results().size() != 1) return false;
  return !fusion.stored(op.result());
}

Unfinished scheduleBlock(Block &block, const ir::Fusion &fusion, int64_t liveAtStart,
                         int64_t registerLimit, bool mayRunOn) {
  return ListScheduler(block, fusion, liveAtStart, registerLimit).run(mayRunOn);
}

} // namespace tkc::passes
