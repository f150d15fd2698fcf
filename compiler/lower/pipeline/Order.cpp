// Makes MMAs asynchronous: issues them early, and waits for them late.
//
// A loop that only accumulates keeps its MMAs running into the next iteration, and frees each slot
// one iteration later:
//
//   for k { %r = receive; %acc = mma ...; await {pending = 1}; release %held; %held = %r }
//   await; release %held
//
// Needs: channels. Ensures: each MMA is waited for before its result is used or its slot is freed,
// and each ring has a stage for every slot that is held at once.
#include "analysis/Liveness.h"
#include "analysis/Origins.h"
#include "lower/Lowerings.h"
#include "lower/pipeline/ListScheduler.h"
#include "lower/pipeline/Pipeliner.h"
#include "targets/Ptxas.h"

namespace tkc::passes {
namespace {

using enum OpKind;

void needStages(Op &channel, int64_t stages) {
  channel.set(Attr::Stages, std::max(channel.integer(Attr::Stages), stages));
}

void runIntoNextIteration(Op &loop, const Unfinished &left) {
  Op *yield = loop.body().back();
  Builder end(yield), after = Builder::after(&loop);
  end.location = after.location = left.products.front()->location;
  end.create(Await)->set(Attr::Pending, std::ssize(left.products));

  Op *last = after.create(Await);
  Values operands;
  for (const Op *mma : left.products)
    if (const ir::Use use = mma->result()->uses().front(); use.op == yield) {
      Value *running = loop.result(use.index), *ready = last->addResult(running->type);
      ready->name = running->name;
      running->replaceUsesWith(ready);
      operands.push_back(running);
    }
  for (const Op *mma : left.products)
    for (Value *operand : mma->operands().take_front(2))
      if (!loop.defines(operand)) operands.push_back(operand);
  last->set(Attr::Pending, 0).setOperands(operands);
  if (left.releases.empty()) return;

  for (Op *release : left.releases) {
    release->moveBefore(yield);
    needStages(*release->operand(0)->def(), 2);
  }
  Stages stages{.point = left.releases.front(), .ends = Stages::Ends::GuardLate};
  for (const Op *op = loop.body().front(); op != stages.point; op = op->next())
    stages.early.insert(op);
  last->moveAfter(Pipeliner(loop, stages).expand().steady);
}

/// Starts the small reads that follow a wait before it, since shared memory is slow to answer while
/// MMAs run.
void readBeforeWaits(const Block &block) {
  constexpr int64_t kMostRegisters = 16;
  for (Op *await : block.snapshot()) {
    if (!await->is(Await)) continue;
    llvm::SmallPtrSet<const Op *, 8> passed = {await};
    for (Op *op = await->next(), *next = nullptr;
         op->has(ir::kPure) || op->is(Receive) || op->is(Read) || op->is(If); op = next) {
      next = op->next();
      if (op->is(If) && op->results().empty()) break;
      const bool small = op->is(Read) && ir::channelOf(op->operand(0)) &&
                         ChannelOp{*ir::channelOf(op->operand(0))}.loads() &&
                         op->result()->type.layout->registers() <= kMostRegisters;
      const bool fetches = small || op->is(Slot) || (op->is(Receive) && ChannelOp::of(*op).loads());
      if (fetches && llvm::none_of(op->operands(), [&](const Value *value) {
            return passed.contains(value->def());
          }))
        op->moveBefore(await);
      else
        passed.insert(op);
      if (!op->blocks().empty() && ir::isOrHolds(*op, hasEffect)) break;
    }
  }
}

/// Whether its producer waits for no MMA, and so is usually iterations ahead.
bool runsAhead(const Op &channel) {
  return ChannelOp{channel}.loads() || llvm::any_of(channel.result()->uses(), [](ir::Use use) {
           const Op *task = use.op->enclosing(Task);
           return use.op->is(Commit) && task && !containsOp(task->body(), Mma);
         });
}

/// A wait is a loop, across which the assembler moves nothing. So the waits for slots that are
/// likely to be full stand together, under the first MMA.
void gatherReceives(const Block &block) {
  Op *anchor = nullptr;
  for (Op *op : block.snapshot()) {
    if (op->is(Receive) && anchor && runsAhead(*op->operand(0)->def())) {
      op->moveAfter(anchor);
      anchor = op;
    } else if (op->is(Mma) && !anchor) {
      anchor = op;
    } else if (op->is(Release) || op->is(Commit) || op->is(Await) || !op->blocks().empty()) {
      anchor = nullptr; // The producer may be waiting for it.
    }
  }
}

/// One wait before the loop shows ptxas that its accumulators are not yet in flight.
void settleStates(Op &loop) {
  if (ptxas::kSerialisesReadAccumulators &&
      llvm::any_of(Carried::all(loop), [](const Carried &carried) {
        return carried.next()->definedBy(Await) && carried.argument()->uses().size() > 1;
      }))
    Builder(&loop).create(Await)->set(Attr::Pending, 0);
}

/// A channel within the math role needs a stage for each slot that is ever held at once.
void countHeldSlots(const Block &body) {
  llvm::DenseMap<Op *, int64_t> held;
  ir::walk(body, [&](const Op &op) {
    // A loop that frees a slot one iteration later frees none in its first iteration.
    if (op.is(For))
      for (const Op &inner : op.body())
        if (inner.is(Release) && inner.has(Attr::Optional) && !inner.operand(1)->def())
          ++held[inner.operand(0)->def()];
    if (!op.is(Acquire) && !op.is(Release)) return;
    Op *channel = op.operand(0)->def();
    if (!ChannelOp{*channel}.loads())
      needStages(*channel, held[channel] += op.is(Acquire) ? 1 : -1);
  });
}

/// An exit on a tile discards iterations, which then would have to wait for running MMAs too.
bool mayRunOn(const GridContext &grid, const Op &owner) {
  return owner.is(For) && !llvm::is_contained(grid.schedule.loop(owner).pinnedStages, 1) &&
         !(owner.has(Attr::Exits) && (Origins(grid).of(owner.body().argument(1)) & Origins::kData));
}

} // namespace

void order(GridContext &grid) {
  if (!grid.mma().async || !containsOp(grid.body(), Mma)) return;
  const ir::Fusion fusion(grid.body());
  const RegisterPressure pressure(grid.body(), fusion);
  std::vector<Block *> blocks = {&grid.body()};
  ir::walk(grid.body(), [&](const Op &op) { llvm::append_range(blocks, op.blocks()); });
  std::vector<std::pair<Op *, Unfinished>> runningOn;
  for (Block *block : blocks) {
    if (!containsOp(*block, Mma)) continue;
    Op &owner = *block->parent();
    const Op *task = block->back()->enclosing(Task);
    const int64_t more = task ? task->integer(Attr::Registers) - grid.schedule.registers : 0;
    const Unfinished left =
        scheduleBlock(*block, fusion, pressure.liveAtStart(*block),
                      grid.schedule.overlapRegisters + more, mayRunOn(grid, owner));
    if (ir::isLoop(owner)) readBeforeWaits(*block); // Elsewhere it is not worth the registers.
    if (ir::isLoop(owner) && grid.schedule.oneRing) gatherReceives(*block);
    if (owner.is(For)) settleStates(owner);
    if (!left.products.empty()) runningOn.emplace_back(&owner, left);
  }
  // Inner loops first, since the pipeliner copies a loop with all that it holds.
  for (const auto &[loop, left] : llvm::reverse(runningOn)) runIntoNextIteration(*loop, left);
  countHeldSlots(grid.body());
}

} // namespace tkc::passes
