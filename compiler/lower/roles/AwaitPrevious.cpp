// Lets a grid start while the previous kernel still runs, and waits for that kernel only after the
// loads that it cannot affect.
//
//   %x = load x                       %w = load w
//   %w = load w                 =>    await_previous
//                                     %x = load x
//
//   for k { fill w; fill x }    =>    for k < stages { fill w }           in a loader's first item
//                                     await_previous
//                                     for k { if k >= stages { fill w }; fill x }
//
// The wait also lets the next kernel start. So when a grid starts, everything before the previous
// one has ended. A tensor is *settled* if neither this grid nor the previous one writes it. If the
// previous one belongs to another call, only the caller can say so, by declaring it constant.
//
// Needs: roles. Ensures: only loads of settled tensors precede the wait, and every CTA waits.
#include "analysis/Liveness.h"
#include "analysis/RegisterPressure.h"
#include "analysis/Slice.h"
#include "lower/Lowerings.h"

namespace tkc::passes {
namespace {

using enum OpKind;

/// The tensor that `op` reads or writes, if any. A prefetch changes no value, and so has none.
const Value *touchedTensor(const Op &op) {
  if (op.is(TmaLoad) || op.is(TmaStore)) return ir::TmaOp{op}.tensor();
  const bool touches = !op.is(Prefetch) && !op.operands().empty() && op.operand(0)->type.isTensor();
  return touches ? op.operand(0) : nullptr;
}

/// Null if the host's branches leave open which grid that is, or if it belongs to another call.
const Op *previousGrid(const Op &grid) {
  const Op *op = grid.previous();
  while (op && !ir::isOrHolds(*op, Grid)) op = op->previous();
  return op && op->is(Grid) ? op : nullptr;
}

class WaitPlacer {
public:
  explicit WaitPlacer(const GridContext &grid) : grid_(grid), previous_(previousGrid(*grid.op)) {
    for (const Op *writer : {previous_, static_cast<const Op *>(grid.op)})
      if (writer)
        ir::walk(writer->body(), [&](const Op &op) {
          if (!op.is(Load) && !op.is(Copy) && !op.is(TmaLoad)) written_.insert(touchedTensor(op));
        });
  }

  void run() {
    Op *start = ir::collect(grid_.body(), Start).front();
    const std::vector<Op *> roles = ir::collect(grid_.body(), RoleBody);
    if (roles.empty()) return waitAfterLeadingLoads(start);
    const auto loader =
        llvm::find_if(roles, [](const Op *role) { return ir::isMarked(*role, Role::Loader); });
    if (loader == roles.end() || !letLoaderLead((*loader)->body()))
      return waitBefore(start->next());
    for (const Op *role : roles)
      if (role != *loader && role->has(Attr::Role)) waitBefore(role->body().front());
  }

private:
  bool isSettled(const Value *tensor) const {
    return !written_.contains(tensor) && (previous_ || tensor->def()->has(Attr::Constant));
  }

  bool mustWait(const Op &op) const {
    return ir::isOrHolds(op, [&](const Op &each) {
      const Value *tensor = touchedTensor(each);
      return tensor && !isSettled(tensor);
    });
  }

  Op *firstThatMustWait(const Block &block) const {
    const auto found = llvm::find_if(block, [&](const Op &op) { return mustWait(op); });
    return found == block.end() ? nullptr : &*found;
  }

  void waitBefore(Op *op) const {
    Builder(op).create(AwaitPrevious)->location = grid_.op->location;
  }

  // ---- Without roles, tiles load into registers during the wait. ----

  void waitAfterLeadingLoads(Op *start) const {
    Op *lastLoad = start, *op = start->next();
    for (; op->blocks().empty() && !op->is(Yield) && !hasEffect(*op) && !mustWait(*op);
         op = op->next())
      if (op->is(Load)) lastLoad = op;
    waitBefore(lastLoad->next());
    hoistConstants(lastLoad->next());
  }

  /// A tile that is hoisted holds its registers for longer, so only declared constants are.
  void hoistConstants(Op *wait) const {
    int64_t spareRegisters = 48;
    llvm::SmallPtrSet<const Op *, 32> later;
    for (Op *op = wait->next(), *next = nullptr; op; op = next) {
      next = op->next();
      later.insert(op);
      if (!op->is(Load) || !op->operand(0)->def()->has(Attr::Constant)) continue;
      const std::optional<BackwardSlice> slice = backwardSlice(
          op->result(), [&](const Value *value) { return later.contains(value->def()); },
          [&](const Op &step) { return &step == op || (isScalarWork(step) && !mustWait(step)); });
      const int64_t registers = op->result()->type.isTile() ? registersOf(op->result()) : 1;
      if (!slice || registers > spareRegisters) continue;
      spareRegisters -= registers;
      for (Op *step : slice->ops) {
        step->moveBefore(wait);
        later.erase(step);
      }
    }
  }

  // ---- A loader fills rings during the wait. ----

  /// False if it has nothing to load before the wait. It is then unchanged.
  bool letLoaderLead(Block &loader) const {
    llvm::SmallVector<Op *> itemLoops;
    Op *blocked = firstThatMustWait(loader);
    if (!blocked) return true;
    while (blocked->has(Attr::Items) &&
           !(blocked->is(While) && firstThatMustWait(blocked->body()))) {
      itemLoops.push_back(blocked);
      blocked = firstThatMustWait(*blocked->blocks().back());
    }
    const Values rings = leadingRings(loader, *blocked);
    bool loadsFirst = !rings.empty();
    for (const Op *op = blocked->previous(); op; op = op->previous())
      loadsFirst |= ir::isOrHolds(*op, TmaLoad);
    if (!loadsFirst) return false;

    Value *isFirst = threadFirstItem(itemLoops, *blocked);
    if (!rings.empty()) giveHeadStart(*blocked, rings, isFirst);
    waitIf(isFirst, blocked);
    return true;
  }

  void waitIf(Value *condition, Op *before) const {
    Builder b(before);
    waitBefore(branchOn(b, condition)->body(0).back());
  }

  /// A bool that holds until the innermost of `loops`, which holds `blocked`, has run once.
  Value *threadFirstItem(llvm::ArrayRef<Op *> loops, Op &blocked) const {
    Builder b(loops.empty() ? &blocked : loops.front());
    Value *isFirst = b.constant(ElementType::Bool, 1), *no = b.constant(ElementType::Bool, 0);
    isFirst->name = "is_first_item";
    std::optional<Carried> outer;
    for (Op *loop : loops) {
      const Carried carried = Carried::add(*loop, isFirst);
      carried.setNext(no);
      if (outer) outer->setNext(carried.result());
      // The loop may never run, and what follows it may need the wait too.
      for (const Op *op = loop->next(); op; op = op->next())
        if (mustWait(*op)) {
          waitIf(carried.result(), loop->next());
          break;
        }
      outer = carried;
      isFirst = carried.argument();
    }
    return isFirst;
  }

  static bool usesRing(const Op &op, llvm::ArrayRef<Value *> rings) {
    return llvm::any_of(op.operands(),
                        [&](const Value *operand) { return llvm::is_contained(rings, operand); });
  }

  /// A copy of `loop`, just before it, that only fills `rings`.
  static Op *fillsOnly(Op &loop, llvm::ArrayRef<Value *> rings) {
    ir::ValueMap map;
    Op *copy = Builder(&loop).clone(loop, map);
    eraseEffects(copy->body(), [&](const Op &op) { return !usesRing(op, rings); });
    return copy;
  }

  /// The rings that only `loop` fills, by TMA, and from settled tensors alone. Their first slots
  /// are empty, so taking those early never blocks.
  Values leadingRings(const Block &loader, Op &loop) const {
    Values rings;
    if (!loop.is(For) || loop.has(Attr::Exits) || containsOp(loop.body(), Copy) ||
        containsOp(loop.body(), Relay))
      return rings;
    const std::vector<Op *> acquires = ir::collect(loader, Acquire);
    for (const Op *acquire : acquires) {
      Value *ring = acquire->operand(0);
      if (acquire->parentOp() != &loop ||
          llvm::count_if(acquires, [&](const Op *each) { return usesRing(*each, ring); }) > 1)
        continue;
      Op *trial = fillsOnly(loop, ring);
      if (!mustWait(*trial)) rings.push_back(ring);
      trial->erase();
    }
    return rings;
  }

  static void giveHeadStart(Op &loop, llvm::ArrayRef<Value *> rings, Value *isFirst) {
    int64_t stages = INT32_MAX;
    for (const Value *ring : rings) stages = std::min(stages, ChannelOp{*ring->def()}.stages());
    Builder b(&loop);
    const Type count = loop.operand(0)->type;
    Value *ahead = b.elementwise(
        Select, {isFirst, b.elementwise(Min, {loop.operand(0), b.constant(count.element, stages)}),
                 b.constant(count.element, 0)});
    ahead->name = "loaded_ahead";
    fillsOnly(loop, rings)->setOperand(0, ahead);

    for (Op *acquire : loop.body().snapshot()) {
      if (!acquire->is(Acquire) || !usesRing(*acquire, rings)) continue;
      // The fill is all that follows from the slot, up to its commit.
      llvm::SmallSetVector<Op *, 16> fill;
      fill.insert(acquire);
      for (Op *op = acquire->next(); !fill.back()->is(Commit); op = op->next())
        if (llvm::any_of(inputsOf(*op), [&](const Value *in) { return fill.contains(in->def()); }))
          fill.insert(op);
      Builder after = Builder::after(fill.back());
      Op *rest = branchOn(after, after.elementwise(Ge, {loop.body().argument(0), ahead}));
      for (Op *op : fill) op->moveBefore(rest->body(0).back());
    }
  }

  const GridContext &grid_;
  const Op *previous_;
  llvm::SmallPtrSet<const Value *, 16> written_;
};

} // namespace

void awaitPrevious(GridContext &grid) {
  // Other ranks write tensors too, so `join-group` places the waits of such a kernel.
  if (!grid.target->hasEarlyLaunch || grid.kernel->reachesPeers()) return;
  grid.op->set(Attr::Early, 1);
  WaitPlacer(grid).run();
}

} // namespace tkc::passes
