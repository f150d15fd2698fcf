#include "lower/pipeline/Pipeliner.h"

#include "llvm/ADT/SmallVectorExtras.h"

#include "analysis/Affine.h"
#include "analysis/Effects.h"
#include "analysis/Liveness.h"
#include "ir/Fusion.h"

namespace tkc::passes {
namespace {

using enum OpKind;
using Ends = Stages::Ends;

/// It takes no registers, so the late stage makes it again.
bool isFreeToRepeat(const Op &op) {
  return op.is(Slot) || op.is(Subview) || op.is(Const) || ir::isView(op);
}

/// What stands for a value that was not made.
Value *placeholder(Builder &b, const Type &type) {
  return b.value(type.isSlot() ? NoSlot : Undefined, {}, type);
}

/// The receive that gives a slot, perhaps by way of loops and branches.
const Op *receiveOf(const Value *slot) {
  Op *op = slot->def();
  if (!op || op->is(Receive)) return op;
  if (op->is(If)) return receiveOf(op->body(0).back()->operand(slot->index()));
  return op->is(For) ? receiveOf(Carried{op, slot->index()}.next()) : nullptr;
}

Value *plus(Builder &b, Value *count, int64_t more) {
  return b.elementwise(more < 0 ? Sub : Add,
                       {count, b.constant(count->type.element, static_cast<Bits>(std::abs(more)))});
}

} // namespace

bool canTurnOff(const Op &load) {
  return load.is(Load) && llvm::any_of(Access::of(load).axes, isPlainIndex);
}

llvm::SmallVector<Value **> Pipeliner::State::fields() {
  llvm::SmallVector<Value **> all;
  for (Values *values : {&carried, &cursor, &crossing})
    for (Value *&value : *values) all.push_back(&value);
  return all;
}

// ---- What each stage holds, and whether that is legal. ----

Pipeliner::Pipeliner(Op &loop, Stages stages)
    : loop_(loop), stages_(std::move(stages)), carried_(Carried::all(loop)),
      copiedEarly_(carried_.size(), false) {
  for (const Carried carried : carried_)
    ownedEarly_.push_back(stages_.ends == Ends::GuardLate ||
                          (isRotation() && stages_.early.contains(carried.next()->def())));
  const Obstacle dependent = {
      "they depend on a `var` that it changes",
      "compute their indices from the loop's own variable, or from scalars"};
  if (!findEarlyOps()) {
    obstacle_ = dependent;
    return;
  }
  for (const Op *op : earlyOps_)
    ir::walk(*op, [&](const Op &step) {
      if (step.is(Acquire)) earlyFills_.insert(ir::siteOf(step));
    });
  findLateOps();
  if (llvm::any_of(crossing_, [](const Value *value) { return value->type.isShared(); }))
    obstacle_ = "it reads a buffer that the next iteration overwrites";
  else if (stages_.ends == Ends::Peeled && !isRotation() && !crossing_.empty())
    obstacle_ = dependent;
  else if (speculates_)
    obstacle_ = whyNotSpeculate();
}

bool Pipeliner::isRotation() const {
  return stages_.ends == Ends::Peeled && stages_.distance == 1 && stages_.point->is(Yield);
}

bool Pipeliner::findEarlyOps() {
  llvm::SmallPtrSet<const Op *, 32> needed = stages_.early;
  const bool exits = loop_.has(Attr::Exits);
  if (isRotation() || stages_.ends == Ends::GuardLate) {
    speculates_ = exits && !ownedEarly_.front();
  } else {
    Values inputs;
    for (const Op &op : loop_.body())
      if (stages_.early.contains(&op)) llvm::append_range(inputs, inputsOf(op));
    Value *running = exits && !stages_.overruns ? carried_.front().argument() : nullptr;
    speculates_ = running && !recurrentSlice(loop_, running, isScalarWork);
    if (running && !speculates_) inputs.push_back(running);
    const std::optional<BackwardSlice> slice = recurrentSlice(loop_, inputs, [&](const Op &op) {
      return stages_.early.contains(&op) || isRepeatable(op);
    });
    if (!slice) return false;
    needed.insert_range(slice->ops);
    for (const Carried carried : carried_)
      copiedEarly_[carried.index] = slice->arguments.contains(carried.argument());
  }
  for (const Op &op : loop_.body())
    if (needed.contains(&op)) earlyOps_.push_back(&op);
  return true;
}

/// Whether the late stage can have `value` only from the early one.
bool Pipeliner::isEarly(const Value *value) const {
  if (value->block() != &loop_.body()) return false;
  if (!value->def()) return value->index() > 0 && ownedEarly_[value->index() - 1];
  return stages_.early.contains(value->def()) && !isFreeToRepeat(*value->def());
}

void Pipeliner::findLateOps() {
  llvm::SmallPtrSet<const Op *, 32> late;
  Values inputs;
  for (const Op &op : loop_.body())
    if (!stages_.early.contains(&op) && ir::isOrHolds(op, hasEffect)) {
      late.insert(&op);
      llvm::append_range(inputs, inputsOf(op));
    }
  for (const Carried carried : carried_)
    if (!ownedEarly_[carried.index])
      inputs.push_back(carried.next());
    else if (speculates_ && !carried.result()->unused())
      inputs.push_back(carried.argument()); // It is the result if this iteration is discarded.
  const auto inLateStage = [&](const Value *value) {
    return loop_.defines(value) && !isEarly(value);
  };
  late.insert_range(backwardSlice(inputs, inLateStage, [](const Op &) { return true; })->ops);

  const auto cross = [&](const Values &values) {
    for (Value *value : values)
      if (isEarly(value)) crossing_.insert(value);
  };
  for (const Op &op : loop_.body())
    if (late.contains(&op)) lateOps_.push_back(&op), cross(inputsOf(op));
  cross(inputs);
}

Obstacle Pipeliner::whyNotSpeculate() const {
  bool harmless = stages_.ends == Ends::Peeled || earlyFills_.empty();
  for (const Op *op : earlyOps_)
    ir::walk(*op, [&](const Op &inner) {
      harmless &= !touchesWrittenElements(inner) && !ir::isUnbounded(inner) &&
                  !llvm::is_contained({Print, Assert, Issue, TmaStore, Relay}, inner.kind);
    });
  for (const Op *op : lateOps_)
    ir::walk(*op, [&](const Op &inner) {
      harmless &= !inner.is(Commit) || !earlyFills_.contains(ir::siteOf(inner));
    });
  if (harmless) return {};
  return {"whether the loop goes on is known too late",
          "decide that before the iteration's stores and its last product"};
}

Pipeliner::Exit Pipeliner::steadyExit() const {
  if (!loop_.has(Attr::Exits)) return Exit::None;
  return speculates_ || stages_.ends == Ends::GuardEarly ? Exit::Late : Exit::Early;
}

// ---- Copies of the stages. ----

/// With `exists`, the iteration may not: its loads then read nothing.
void Pipeliner::runEarly(Builder &b, Value *iteration, State &state, Value *exists) const {
  ir::ValueMap map = {{loop_.body().argument(0), iteration}};
  for (auto [carried, own, copy] : llvm::zip(carried_, state.carried, state.cursor))
    map[carried.argument()] = copy ? copy : own;
  for (const Op *op : earlyOps_) {
    Op *copy = b.clone(*op, map);
    if (exists || stages_.overruns) copy->unset(Attr::Exact);
    if (!exists || !stages_.early.contains(op)) continue;
    Access access = Access::of(*copy);
    Value *&index = llvm::find_if(access.axes, isPlainIndex)->index;
    Builder before(copy);
    index = before.elementwise(Select, {exists, index, before.i32(kOutside)});
    access.applyTo(*copy);
  }
  for (auto [value, made] : llvm::zip(crossing_, state.crossing)) {
    made = map.at(value);
    if (made->name.empty() && value->type.isTile()) made->name = describe(value);
  }
  for (const Carried carried : carried_)
    if (ownedEarly_[carried.index] || copiedEarly_[carried.index])
      (ownedEarly_[carried.index] ? state.carried : state.cursor)[carried.index] =
          ir::lookup(map, carried.next());
}

void Pipeliner::runEarlyIf(Builder &b, Value *exists, Value *iteration, State &state) const {
  if (llvm::all_of(stages_.early, [](const Op *op) { return canTurnOff(*op); }))
    return runEarly(b, iteration, state, exists);
  llvm::fill(state.crossing, nullptr);
  branch(b, exists, state, [&](Builder &then, State &own) { runEarly(then, iteration, own); });
}

void Pipeliner::runLate(Builder &b, Value *iteration, State &state, Step atPoint) const {
  ir::ValueMap map = {{loop_.body().argument(0), iteration}};
  for (auto [carried, value] : llvm::zip(carried_, state.carried)) map[carried.argument()] = value;
  for (auto [value, made] : llvm::zip(crossing_, state.crossing)) map[value] = made;
  auto next = lateOps_.begin();
  for (const Op &op : loop_.body()) {
    if (op.is(Yield))
      for (const Carried carried : carried_)
        if (!ownedEarly_[carried.index])
          state.carried[carried.index] = ir::lookup(map, carried.next());
    if (&op == stages_.point && atPoint) atPoint(b, state);
    if (next == lateOps_.end() || *next != &op) continue;
    Op *copy = b.clone(**next++, map);
    if (stages_.ends == Ends::GuardLate) copy->set(Attr::Optional, 1);
  }
}

Op *Pipeliner::repeat(Builder &b, Value *count, State &state, Exit exit,
                      llvm::function_ref<void(Builder &, Value *, State &)> step) const {
  const auto carriedFields = [&](State &of) {
    llvm::SmallVector<Value **> fields = of.fields();
    if (exit == Exit::Early && of.cursor.front())
      std::swap(fields.front(), fields[carried_.size()]);
    llvm::erase_if(fields, [](Value **field) { return !*field; });
    return fields;
  };
  const auto valuesOf = [](llvm::ArrayRef<Value **> fields) {
    return llvm::map_to_vector<4>(fields, [](Value **field) { return *field; });
  };
  Op *loop = b.forLoop(count, valuesOf(carriedFields(state)));
  loop->attrs = loop_.attrs;
  loop->hints = loop_.hints;
  if (exit == Exit::None) loop->unset(Attr::Exits);
  loop->body().argument(0)->name = loop_.body().argument(0)->name;

  State inside = state;
  const llvm::SmallVector<Value **> fields = carriedFields(inside);
  for (auto [field, argument] : llvm::zip(fields, loop->body().arguments().drop_front()))
    *field = argument;
  for (auto [carried, argument] : llvm::zip(carried_, inside.carried))
    if (!carried.argument()->name.empty()) argument->name = carried.argument()->name;
  Builder body(loop->body(), loop_.location);
  step(body, loop->body().argument(0), inside);
  body.yield(valuesOf(fields));

  for (auto [field, carried] : llvm::zip(carriedFields(state), Carried::all(*loop))) {
    carried.result()->name = carried.argument()->name;
    if (carried.next() == carried.argument())
      carried.argument()->replaceUsesWith(carried.initial());
    else
      *field = carried.result();
  }
  return loop;
}

Op *Pipeliner::branch(Builder &b, Value *condition, State &state, Step then, Step otherwise) const {
  Op *op = b.create(If, condition);
  Builder sides[] = {Builder(op->body(0), loop_.location), Builder(op->body(1), loop_.location)};
  State states[] = {state, state};
  then(sides[0], states[0]);
  if (otherwise) otherwise(sides[1], states[1]);
  Values yielded[2];
  for (auto [field, first, second] :
       llvm::zip(state.fields(), states[0].fields(), states[1].fields())) {
    *field = *first;
    if (*first == *second || !*first) continue;
    yielded[0].push_back(*first);
    yielded[1].push_back(*second ? *second : placeholder(sides[1], (*first)->type));
    *field = op->addResult((*first)->type);
    (*field)->name = (*first)->name;
  }
  for (const int side : {0, 1}) sides[side].yield(yielded[side]);
  return op;
}

/// Discarded iterations change nothing but the slots that the loop holds.
void Pipeliner::keepDiscardedSlots(State &state, const State &discarded) const {
  for (const Carried carried : carried_) {
    const Op *receive = carried.next()->type.isSlot() ? receiveOf(carried.next()) : nullptr;
    if (receive && earlyFills_.contains(ir::siteOf(*receive)))
      state.carried[carried.index] = discarded.carried[carried.index];
  }
}

// ---- The ends. ----

/// One branch holds all three parts, so that none needs a value for the case of no iterations.
void Pipeliner::expandRotation(Builder &outer, State &initial, Loops &loops) {
  Value *count = loop_.operand(0), *zero = outer.number(count->type, 0);
  Value *any = outer.elementwise(Gt, {count, zero});
  if (loop_.has(Attr::Exits)) any = outer.elementwise(And, {any, initial.carried.front()});
  branch(outer, any, initial, [&](Builder &b, State &state) {
    runEarly(b, zero, state);
    loops.steady = repeat(b, ir::isUnbounded(loop_) ? count : plus(b, count, -1), state,
                          steadyExit(), [&](Builder &body, Value *iteration, State &now) {
                            runLate(body, iteration, now, [&](Builder &at, State &next) {
                              Value *following = plus(at, iteration, 1);
                              following->name = std::exchange(iteration->name, "iteration");
                              runEarly(at, following, next);
                            });
                          });
    Value *last = iterationsRun(*loops.steady);
    const auto finish = [&](Builder &at, State &now) { runLate(at, last, now); };
    const auto discard = [&](Builder &at, State &now) {
      State scratch = now;
      runLate(at, last, scratch);
      for (auto [value, made] : llvm::zip(crossing_, now.crossing))
        if (!value->def()) now.carried[value->index() - 1] = made;
    };
    if (speculates_)
      discarding_ = &branch(b, state.carried.front(), state, finish, discard)->body(1);
    else
      finish(b, state);
    llvm::fill(state.crossing, nullptr);
  });
}

void Pipeliner::expandPeeled(Builder &b, State &state, Loops &loops) {
  Value *count = loop_.operand(0), *ahead = b.constant(count->type.element, stages_.distance);
  loops.fill =
      repeat(b, b.elementwise(Min, {count, ahead}), state, speculates_ ? Exit::None : steadyExit(),
             [&](Builder &body, Value *iteration, State &now) { runEarly(body, iteration, now); });
  Value *inFlight = iterationsRun(*loops.fill);

  Value *loading = ir::isUnbounded(loop_)
                       ? count
                       : b.elementwise(Sub, {b.elementwise(Max, {count, ahead}), ahead});
  loops.steady =
      repeat(b, loading, state, steadyExit(), [&](Builder &body, Value *iteration, State &now) {
        runLate(body, iteration, now, [&](Builder &at, State &next) {
          runEarly(at, at.elementwise(Add, {iteration, ahead}), next);
        });
      });
  Value *done = iterationsRun(*loops.steady);

  const auto runRest = [&](Builder &body, Value *iteration, State &now) {
    runLate(body, body.elementwise(Add, {iteration, done}), now);
  };
  loops.drain = repeat(b, inFlight, state, speculates_ ? Exit::Late : Exit::None, runRest);
  if (!speculates_) return;
  Value *drained = iterationsRun(*loops.drain);
  done = b.elementwise(Add, {done, drained});
  State scratch = state;
  loops.discard = repeat(b, b.elementwise(Sub, {inFlight, drained}), scratch, Exit::None, runRest);
  discarding_ = &loops.discard->body();
  keepDiscardedSlots(state, scratch);
}

void Pipeliner::expandGuardingEarly(Builder &b, State &state, Loops &loops) const {
  Value *count = loop_.operand(0), *zero = b.number(count->type, 0);
  const bool exits = loop_.has(Attr::Exits);
  Value *any = b.elementwise(Gt, {count, zero});
  runEarlyIf(b, exits ? b.elementwise(And, {any, state.carried.front()}) : any, zero, state);
  loops.steady =
      repeat(b, count, state, steadyExit(), [&](Builder &body, Value *iteration, State &now) {
        runLate(body, iteration, now, [&](Builder &at, State &next) {
          Value *following = plus(at, iteration, 1), *more = at.elementwise(Lt, {following, count});
          if (exits && next.cursor.front()) more = at.elementwise(And, {more, next.cursor.front()});
          more->name = "more";
          stages_.overruns ? runEarly(at, following, next) : runEarlyIf(at, more, following, next);
          for (Value *made : next.crossing)
            if (made->type.isTile()) made->name += "_next";
        });
      });
}

void Pipeliner::expandGuardingLate(Builder &b, State &state, Loops &loops) const {
  for (auto [slot, held] : llvm::zip(crossing_, state.crossing))
    (held = placeholder(b, slot->type))->name = "held";
  loops.steady = repeat(b, loop_.operand(0), state, steadyExit(),
                        [&](Builder &body, Value *iteration, State &now) {
                          runLate(body, iteration, now,
                                  [&](Builder &at, State &next) { runEarly(at, iteration, next); });
                        });
  runLate(b, loop_.operand(0), state);
}

Pipeliner::Loops Pipeliner::expand() {
  Builder b(&loop_);
  State state{Values(loop_.operands().drop_front()), Values(carried_.size(), nullptr),
              Values(crossing_.size(), nullptr)};
  for (const Carried carried : carried_)
    if (copiedEarly_[carried.index]) state.cursor[carried.index] = carried.initial();
  Loops loops;
  switch (stages_.ends) {
  case Ends::Peeled:
    isRotation() ? expandRotation(b, state, loops) : expandPeeled(b, state, loops);
    break;
  case Ends::GuardEarly: expandGuardingEarly(b, state, loops); break;
  case Ends::GuardLate: expandGuardingLate(b, state, loops); break;
  }
  Block &outer = *loop_.parent();
  loop_.replaceWith(state.carried);
  eraseEffects(outer, [&](const Op &op) {
    const bool discardsSlot =
        (op.is(Receive) || op.is(Release)) && earlyFills_.contains(ir::siteOf(op));
    return discarding_ && !discardsSlot && isWithin(op, *discarding_);
  });
  return loops;
}

} // namespace tkc::passes
