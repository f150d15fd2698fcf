// Makes products asynchronous: issues them early, waits for them late, and lets groups take turns.
//
// A loop that only accumulates keeps its products running into the next trip, and frees each slot
// one trip later:
//
//   for k { %r = receive; %acc = mma ...; await {pending = 1}; release %held; %held = %r }
//   await; release %held
#include "passes/Passes.h"
#include "passes/ordering/ListScheduler.h"
#include "passes/rewrite/DeadCode.h"
#include "passes/roles/Tasks.h"

namespace tkc::passes {
namespace {

using enum OpKind;

void needStages(Op &channel, int64_t stages) {
  channel.set(Attr::Stages, std::max(channel.integer(Attr::Stages), stages));
}

void runIntoNextTrip(Op &loop, const Unfinished &left) {
  Op *yield = loop.body().back();
  Builder body(yield), before(&loop), after = Builder::after(&loop);
  body.location = after.location = left.products.front()->location;
  body.create(Await)->set(Attr::Pending, static_cast<int64_t>(left.products.size()));

  Op *last = after.create(Await);
  Values operands;
  for (const Op *product : left.products)
    if (const ir::Use use = product->result()->uses().front(); use.op == yield) {
      Value *running = loop.result(use.index), *ready = last->addResult(running->type);
      ready->name = running->name;
      running->replaceUsesWith(ready);
      operands.push_back(running);
    }
  for (const Op *product : left.products)
    for (Value *operand : product->operands().take_front(2))
      if (!loop.defines(operand)) operands.push_back(operand);
  last->set(Attr::Pending, 0).setOperands(operands);

  for (Op *release : left.releases) {
    Value *none = before.i32(-1);
    none->name = "held";
    const Carried held = Carried::add(loop, none);
    held.setNext(release->operand(1));
    release->setOperand(1, held.argument());
    release->set(Attr::Guarded, 1).moveBefore(yield);
    after.create(Release, {release->operand(0), held.result()})->set(Attr::Guarded, 1);
    needStages(*release->operand(0)->def(), 2);
  }
}

/// Starts the small reads that follow a wait before it, since shared memory is slow to answer while
/// products run.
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
                         ir::channelOf(op->operand(0))->has(Attr::Loader) &&
                         op->result()->type.layout->registers() <= kMostRegisters;
      const bool fetches =
          small || op->is(Slot) || (op->is(Receive) && op->operand(0)->def()->has(Attr::Loader));
      if (fetches && llvm::none_of(op->operands(), [&](const Value *value) {
            return passed.contains(value->def());
          }))
        op->moveBefore(await);
      else
        passed.insert(op);
      if (llvm::any_of(op->blocks(), [](const Block *branch) {
            return llvm::any_of(ir::collect(*branch),
                                [](const Op *inner) { return hasEffect(*inner); });
          }))
        break;
    }
  }
}

/// Whether its producer waits for no product, and so is usually trips ahead.
bool runsAhead(const Op &channel) {
  return channel.has(Attr::Loader) || llvm::any_of(channel.result()->uses(), [](ir::Use use) {
           const Op *task = enclosingTask(*use.op);
           return use.op->is(Commit) && task && !containsOp(task->body(0), Mma);
         });
}

/// A wait is a loop, across which the assembler moves nothing. So the waits for slots that are
/// likely to be full stand together, under the first product.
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

/// The first and last product of each run that is issued with no wait or work between.
std::vector<std::pair<Op *, Op *>> findBursts(const Block &body, const ir::Fusion &fusion) {
  std::vector<std::pair<Op *, Op *>> bursts;
  bool open = false;
  for (Op &op : body) {
    if (op.is(Mma) && !open) bursts.emplace_back(&op, &op);
    if (op.is(Mma)) bursts.back().second = &op;
    open = op.is(Mma) || (open && isLight(op, fusion));
  }
  return bursts;
}

/// Groups that do vector work between products hide it under each other's if they keep apart.
void takeTurns(const GridContext &grid, Op &loop, const ir::Fusion &fusion) {
  Block &body = *loop.blocks().back();
  const bool vectorWork = llvm::any_of(
      body, [&](const Op &op) { return op.has(ir::kElementwise) && fusion.stored(op.result()); });
  const std::vector<std::pair<Op *, Op *>> bursts = findBursts(body, fusion);
  // With several turns in a trip, the groups mostly wait for each other.
  if (!hinted(loop, HintKind::Turns).value_or(vectorWork && bursts.size() == 1)) return;
  // A group must not hold the turn while it waits for another, at a barrier or a channel.
  const char *obstacle = nullptr;
  if (containsOp(body, Write)) obstacle = "the groups exchange data in this loop";
  if (grid.groups() < 2) obstacle = "there is only one group of warps";
  if (obstacle) {
    if (const ir::Hint *hint = loop.hint(HintKind::Turns)) grid.refuse(*hint, obstacle);
    return;
  }
  for (const auto &[first, last] : bursts) {
    Builder(first).create(TakeTurn);
    Builder::after(last).create(PassTurn);
  }
}

/// If a carried accumulator is also read by other work, ptxas takes its first value to be in
/// flight, and waits for all products in every trip (its notice C7517). One wait before the loop
/// settles it.
void settleStates(Op &loop) {
  if (llvm::any_of(Carried::all(loop), [](const Carried &carried) {
        return carried.next()->definedBy(Await) && carried.argument()->uses().size() > 1;
      }))
    Builder(&loop).create(Await)->set(Attr::Pending, 0);
}

/// A channel within the math role needs a stage for each slot that is ever held at once.
void countHeldSlots(const Block &body) {
  llvm::DenseMap<Op *, int64_t> held;
  ir::walk(body, [&](const Op &op) {
    // A loop that frees a slot one trip later frees none in its first trip.
    if (op.is(For))
      for (const Op &inner : op.body())
        if (inner.is(Release) && inner.has(Attr::Guarded) && !inner.operand(1)->def())
          ++held[inner.operand(0)->def()];
    if (!op.is(Acquire) && !op.is(Release)) return;
    Op *channel = op.operand(0)->def();
    if (!channel->has(Attr::Loader)) needStages(*channel, held[channel] += op.is(Acquire) ? 1 : -1);
  });
}

} // namespace

void order(GridContext &grid) {
  if (!grid.mma().async || !containsOp(grid.body(), Mma)) return;
  const ir::Fusion fusion(grid.body());
  const Pressure pressure(grid.body(), fusion);
  std::vector<Block *> blocks = {&grid.body()};
  ir::walk(grid.body(), [&](const Op &op) { llvm::append_range(blocks, op.blocks()); });
  // Outer blocks first, so that what a loop adds after itself stays there.
  for (Block *block : blocks) {
    if (!containsOp(*block, Mma)) continue;
    Op &owner = *block->parent();
    const ir::Hint *stages = owner.hint(HintKind::Stages);
    const bool mayRunOn = owner.is(For) && !(stages && llvm::is_contained(stages->values, 1));
    const Op *task = enclosingTask(*block->back());
    const int64_t more = task ? task->integer(Attr::Registers) - grid.schedule.registers : 0;
    const Unfinished left = scheduleBlock(*block, fusion, pressure.liveAtStart(*block),
                                          grid.schedule.overlapRegisters + more, mayRunOn);
    if (ir::isLoop(owner)) readBeforeWaits(*block); // Elsewhere it is not worth the registers.
    if (ir::isLoop(owner) && grid.schedule.oneRing) gatherReceives(*block);
    if (owner.is(For)) settleStates(owner);
    if (!left.products.empty()) runIntoNextTrip(owner, left);
    if (ir::isLoop(owner) && block == owner.blocks().back()) takeTurns(grid, owner, fusion);
  }
  countHeldSlots(grid.body());
}

} // namespace tkc::passes
