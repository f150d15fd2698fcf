// Computes from the trip's number a variable of integers that every trip moves by the same step.
// Loads that it steers can then start before their trip.
//
//   for j { use(k); k += 64 }   =>   for j { use(k0 + j * 64) }
#include "passes/Passes.h"

namespace tkc::passes {
namespace {

using enum OpKind;

bool rewriteCounters(Op &loop) {
  bool changed = false;
  Value *trip = loop.body().argument(0);
  for (const Carried carried : Carried::all(loop)) {
    Value *variable = carried.argument();
    const Op *move = carried.next()->def();
    if (!isInteger(variable->type.element) || !move || !(move->is(Add) || move->is(Sub)) ||
        move->operand(0) != variable)
      continue;
    Value *step = move->operand(1);
    if (const Op *splat = step->definedBy(Splat)) step = splat->operand(0);
    if (!step->type.isScalar() || (loop.defines(step) && !step->definedBy(Const))) continue;
    Builder b(loop.body().front());
    if (loop.defines(step)) step = b.constant(step->type.element, *ir::constantBits(step));
    Value *distance = b.elementwise(Mul, {b.cast(trip, step->type.element), step});
    Value *now =
        b.elementwise(move->kind, {carried.initial(), b.broadcast(distance, variable->type.shape)});
    for (const Value *value : {distance, now}) value->def()->set(Attr::Wrap, 1);
    now->name = variable->name;
    variable->replaceUsesWith(now);
    changed = true;
  }
  return changed;
}

} // namespace

void countByTrips(GridContext &grid) {
  bool changed = false;
  for (Op *loop : ir::collect(grid.body(), For)) changed |= rewriteCounters(*loop);
  if (changed) simplify(grid);
}

} // namespace tkc::passes
