// Turns a loop round. How depends on what it carries.
//
//   a sum        acc += f(i)       Its gradient is the same in every iteration, so nothing is
//   taped,
//                                  and a loop with only sums keeps its order.
//   a state      h = f(h, i)       A first run puts each h on a tape. The loop then runs from its
//                                  last iteration, and carries the gradient of h.
//
// Where each iteration writes a part of a tensor, a grid of its own tapes the states of every item.
// The tape then grows as that tensor does. Any other tape belongs to a worker, which takes item
// after item, and it has a fixed number of checkpoints, from which the states between are made
// again.
#include "grad/Reverser.h"
#include "grad/Tape.h"

namespace tkc::grad {
namespace {

constexpr int64_t kCheckpoints = 128;

/// The last value in a chain of additions to `value`, if nothing else uses any of them. The chain
/// may pass through branches and inner loops.
ir::Use endOfSum(const Value *value, const Block &block);

bool isSum(Carried carried) {
  const ir::Use end = endOfSum(carried.argument(), carried.body());
  return end.op && end.index == carried.index &&
         (carried.loop->is(For) || carried.loop->body(0).argument(carried.position())->unused());
}

ir::Use endOfSum(const Value *value, const Block &block) {
  while (true) {
    llvm::SmallVector<ir::Use, 2> uses;
    llvm::copy_if(value->uses(), std::back_inserter(uses),
                  [&](ir::Use use) { return isWithin(*use.op, block); });
    if (uses.empty()) return {};
    Op &user = *ancestorIn(block, uses[0].op);
    const auto isInUser = [&](ir::Use use) { return user.contains(use.op); };
    if (user.is(If) && llvm::all_of(uses, isInUser)) {
      const ir::Use first = endOfSum(value, user.body(0)), second = endOfSum(value, user.body(1));
      if (!first.op || !second.op || first.index != second.index) return {};
      value = user.result(first.index);
      continue;
    }
    if (uses.size() > 1 || uses[0].op != &user) return {};
    if (user.is(Yield)) return uses[0];
    const Carried inner{&user, uses[0].index - size_t{user.is(For)}};
    if (user.is(Add) || (user.is(Sub) && uses[0].index == 0))
      value = user.result();
    else if (ir::isLoop(user) && isSum(inner))
      value = inner.result();
    else
      return {};
  }
}

/// The number of iterations of `copy`, a loop in the reversed grid.
Value *countOf(Op &copy) {
  if (copy.is(For)) return copy.operand(0);
  const Carried counter = Carried::add(copy, Builder(&copy).i32(0));
  counter.setNext(Maths(counter.body().back()).add(counter.argument(), 1));
  counter.argument()->name = counter.result()->name = "iterations";
  return counter.result();
}

Values argumentsOf(Op &loop) {
  return llvm::map_to_vector<4>(Carried::all(loop), [](Carried each) { return each.argument(); });
}

std::string tapeName(const Value *state) {
  return (state->name.empty() ? "state" : state->name) + "_tape";
}

} // namespace

struct Reverser::LoopTape {
  Values tensors;
  std::vector<TapeLayout> layouts;
  /// What the layouts count by. With none, the tape is a worker's, and has every `stride`th state.
  Variables variables;
  Value *stride = nullptr;

  Access place(Maths &b, size_t state, Value *slot) const {
    Access place{tensors[state], {{b.cast(slot, ElementType::I32)}}};
    for (auto [dim, extent] : llvm::enumerate(layouts[state].shape))
      place.axes.push_back({b.i32(0), static_cast<int>(dim)});
    return place;
  }
};

/// Whether it both reads and writes some tensor's gradient.
bool Reverser::dependsOnOrder(const Op &loop) const {
  llvm::DenseSet<const Value *> loaded, written;
  bool overwrites = false;
  ir::walk(*loop.blocks().back(), [&](Op &op) {
    overwrites |= derivation_.overwrites.contains(&op);
    if (ir::isAccess(op) && active_(op.operand(0)))
      (op.is(Load) ? loaded : written).insert(op.operand(0));
  });
  return overwrites ||
         llvm::any_of(loaded, [&](const Value *each) { return written.contains(each); });
}

/// A `for` that runs `count` iterations of `loop` from `first`, or from the start, with no writes.
Op *Reverser::rerun(Op &loop, Maths &b, Value *first, Value *count, llvm::ArrayRef<Value *> initial,
                    ValueMap map) const {
  Op *copy = b.forLoop(count, initial);
  Maths inner(copy->body(), loop.location);
  if (loop.is(For)) {
    Value *index = copy->body().argument(0);
    map[loop.body().argument(0)] = first ? inner.add(first, index) : index;
    if (!first) copy->attrs = loop.attrs, index->name = loop.body().argument(0)->name;
  }
  for (auto [from, to] : llvm::zip(argumentsOf(loop), argumentsOf(*copy)))
    (map[from] = to)->name = from->name;
  inner.yield(replay(*loop.blocks().back(), inner, map));
  return copy;
}

std::optional<Reverser::LoopTape> Reverser::tapeForEachItem(Op &loop) {
  const auto movesWithLoop = [&](const Op *write) {
    return llvm::any_of(Access::of(*write).axes, [&](const ir::AxisIndex &axis) {
      return llvm::is_contained(argumentsBehind(axis.index), loop.body().argument(0));
    });
  };
  if (!loop.is(For) || !loop.parentOp()->is(Parallel) ||
      llvm::none_of(writesIn(loop.body()), movesWithLoop))
    return std::nullopt;
  Op &model = *loop.enclosing(Grid);
  LoopTape tape{.variables = variablesOf(model)};
  const Dims dims(model);
  for (const Value *state : argumentsOf(loop))
    tape.layouts.emplace_back(TapeLayout::of(state, tape.variables, dims)).dims.push_back(-1);
  tape.variables.push_back({&loop});

  Maths host(reversed_);
  const std::optional<Packing> packing = packTiles(host, tape.variables);
  for (auto [state, layout] : llvm::zip(argumentsOf(loop), tape.layouts)) {
    layout.packing = packing;
    const std::optional<Values> extents = layout.extents(host, tape.variables);
    if (!extents) return std::nullopt;
    tape.tensors.push_back(host.temp(tapeName(state), typeReadByProducts(state), *extents));
  }
  ValueMap map;
  Op *grid = host.clone(model, map);
  for (Op *write : writesIn(grid->body())) write->erase();
  Maths b(map.at(loop.body().argument(0))->block()->front());
  for (auto [state, layout, tensor] : llvm::zip(argumentsOf(loop), tape.layouts, tape.tensors))
    b.store(layout.place(b, tensor, tape.variables, map), map.at(state));
  dropOwnGradients(grid->body());
  return tape;
}

/// The tapes are made for one worker. `giveTapesToWorkers` adds the others, if any tape is read.
Reverser::LoopTape Reverser::tapeForEachWorker(Op &loop, Op &copy, Value *count) {
  Maths host(reversed_), b = Builder::after(&copy);
  Value *bound = loop.is(For) ? hostBound(host, loop.operand(0)) : nullptr;
  const int64_t known = bound ? ir::constantInt(bound).value_or(INT64_MAX) : INT64_MAX;
  Value *slots = known <= kCheckpoints ? host.i32(std::max<int64_t>(known, 1))
                 : bound ? host.cast(host.max(host.min(bound, kCheckpoints), 1), ElementType::I32)
                         : host.i32(kCheckpoints);
  LoopTape tape;
  if (known > kCheckpoints)
    tape.stride =
        named(b.max(b.apply(CeilDiv, {count, b.cast(slots, count->type.element)}), 1), "stride");
  for (const Value *state : argumentsOf(loop)) {
    Values extents = {slots};
    for (const int64_t extent : state->type.shape) extents.push_back(host.i32(extent));
    tape.tensors.push_back(host.temp(tapeName(state), state->type.element, extents));
    tape.tensors.back()->def()->set(Attr::PerItem, 1);
    tape.layouts.push_back({state->type.shape});
  }

  const size_t states = tape.tensors.size();
  Op *taping = rerun(loop, b, nullptr, count,
                     copy.operands().drop_front(copy.is(For)).take_front(states), primals_);
  Maths inner(taping->body().front());
  Value *slot = taping->body().argument(0);
  if (tape.stride) {
    Value *isCheckpoint = inner.apply(Eq, {inner.apply(Mod, {slot, tape.stride}), 0});
    slot = inner.apply(FloorDiv, {slot, tape.stride});
    inner = Builder(branchOn(inner, isCheckpoint)->body().back());
  }
  for (auto [state, value] : llvm::enumerate(argumentsOf(*taping))) {
    inner.store(tape.place(inner, state, slot), value);
    copy.result(state)->replaceUsesWith(taping->result(state));
  }
  return tape;
}

Values Reverser::statesAt(Op &loop, const LoopTape &tape, Maths &b, Value *iteration) {
  Value *slot = tape.stride ? b.apply(FloorDiv, {iteration, tape.stride}) : iteration;
  Values states;
  for (auto [number, state] : llvm::enumerate(argumentsOf(loop))) {
    const Access place =
        tape.variables.empty()
            ? tape.place(b, number, slot)
            : tape.layouts[number].place(b, tape.tensors[number], tape.variables, primals_);
    states.push_back(
        b.cast(named(b.load(place, state->type.shape), state->name), state->type.element));
  }
  if (!tape.stride) return states;
  Value *first = b.mul(slot, tape.stride);
  return Values(rerun(loop, b, first, b.sub(iteration, first), states, primals_)->results());
}

void Reverser::reverseLoop(Op &loop, Scope &scope) {
  Maths &b = scope.b;
  const std::vector<Carried> all = Carried::all(loop);
  std::vector<Carried> sums, states;
  for (const Carried carried : all)
    if (active_(carried.argument())) (isSum(carried) ? sums : states).push_back(carried);
  const bool keepsOrder = states.empty() && !dependsOnOrder(loop);
  // Exact zeros do not survive a product, so beside one they are not worth a test of each element.
  const Zeros zeros = holdsProduct(loop) ? Zeros::None : Zeros::Selected;
  for (const Carried sum : sums) {
    Adjoint &gradient = scope.adjoints[sum.result()];
    gradient = gradient.selected(b);
    gradient.zeros = std::min(gradient.zeros, zeros);
  }

  const Block &body = *loop.blocks().back();
  Op *copy = loop.results().empty() ? nullptr : primal(loop.result())->def();
  if (!copy && loop.is(While)) return; // With nothing carried, it runs for ever or not at all.
  Value *count = copy ? countOf(*copy) : primal(loop.operand(0));
  std::optional<LoopTape> tape;
  if (copy && !keepsOrder) {
    tape = tapeForEachItem(loop);
    if (!tape) tape = tapeForEachWorker(loop, *copy, count);
  }

  Op *reversed = b.forLoop(count, {});
  if (loop.is(For)) reversed->attrs = loop.attrs;
  Scope inner{Builder(Builder(reversed->body(), loop.location).create(Yield))};
  Value *iteration = reversed->body().argument(0);
  if (loop.is(For)) iteration->name = body.argument(0)->name;
  if (!keepsOrder) iteration = inner.b.sub(Maths(reversed).sub(count, 1), iteration);
  if (loop.is(For)) primals_[body.argument(0)] = iteration;
  const auto carry = [&](Value *initial, const std::string &name) {
    const Carried carried = Carried::add(*reversed, initial);
    carried.argument()->name = carried.result()->name = name;
    return carried;
  };

  std::vector<Carried> again, gradients;
  const Values taped = tape ? statesAt(loop, *tape, inner.b, iteration) : Values();
  for (const Carried carried : all) {
    if (!tape) again.push_back(carry(primal(carried.initial()), carried.argument()->name));
    primals_[carried.argument()] = tape ? taped[carried.index] : again.back().argument();
  }
  Maths before(reversed);
  for (const Carried state : states) {
    const Adjoint last = scope.adjoints.lookup(state.result());
    gradients.push_back(carry(last ? last.whole(before) : before.zerosLike(state.result()),
                              "d" + state.argument()->name));
    seed(inner, state.next(), {gradients.back().argument(), zeros});
  }
  for (const Carried sum : sums) seed(inner, sum.next(), scope.adjoints.lookup(sum.result()));

  reverseBlock(body, inner);

  for (auto [carried, own] : llvm::zip(all, again)) own.setNext(primal(carried.next()));
  for (auto [state, own] : llvm::zip(states, gradients)) {
    const Adjoint gradient = inner.adjoints.lookup(state.argument());
    own.setNext(gradient ? gradient.whole(inner.b) : inner.b.zerosLike(own.argument()));
    seed(scope, state.initial(), {own.result(), zeros});
  }
  for (const Carried sum : sums) seed(scope, sum.initial(), scope.adjoints.lookup(sum.result()));
  for (const auto &[value, gradient] : inner.adjoints) {
    if (!gradient || loop.defines(value)) continue;
    const Carried total =
        carry(before.zerosLike(value), value->name.empty() ? "" : "d" + value->name);
    total.setNext(inner.b.add(total.argument(), gradient.whole(inner.b)));
    scope.add(value, {total.result(), std::max(gradient.zeros, Zeros::Padding)});
  }
}

} // namespace tkc::grad
