// Where every warp both copies and multiplies, a ring needs no barriers of its own: each thread
// waits for its group of copies, and one barrier of the CTA shows them to all. `load-ahead` has
// done so for the loads that it moved. This does it for the rest.
//
// A loop that only multiplies also waits for its next slot early, and reads the first fragments
// from it under its last step:
//
//   for k { wait; read 0; mma 0; ...; mma 3 }   =>   wait; read 0
//                                                    for k { mma 0; ...; wait; read 0 of k + 1; mma
//                                                    3 }
#include "passes/Passes.h"
#include "passes/memory/SharedMemory.h"

#include "llvm/ADT/SetVector.h"

namespace tkc::passes {
namespace {

using enum OpKind;

/// Collects, in order, the ops that make `value` from the slots that a trip receives.
bool comesFromSlots(const Op &loop, const Value *value, llvm::SetVector<Op *> &chain) {
  Op *op = value->def();
  if (!loop.defines(value) || chain.contains(op)) return true;
  if (!op || !llvm::is_contained({Read, Subview, Slot, Receive}, op->kind) ||
      (op->is(Receive) && !op->has(Attr::Pending)))
    return false;
  return llvm::all_of(op->operands(),
                      [&](const Value *operand) { return comesFromSlots(loop, operand, chain); }) &&
         chain.insert(op);
}

bool onlyMultiplies(const Block &body) {
  return llvm::all_of(body, [](const Op &op) {
    return op.is(Mma) || op.is(Read) ||
           (op.blocks().empty() &&
            llvm::none_of(op.results(), [](const Value *result) { return result->type.isTile(); }));
  });
}

void readAcrossTrips(Op &loop) {
  const std::vector<Op *> products = ir::collect(loop.body(), Mma);
  Op *wait = loop.body().front();
  if (!wait->is(CopyWait) || products.size() < 2 || !onlyMultiplies(loop.body())) return;
  const Values fragments(products.front()->operands().take_front(2));
  llvm::SetVector<Op *> chain;
  chain.insert(wait);
  chain.insert(wait->next());
  if (!llvm::all_of(fragments, [&](const Value *fragment) {
        return loop.defines(fragment) && comesFromSlots(loop, fragment, chain);
      }))
    return;
  Op *last = products.back();
  for (Op *op = last->next(); !op->is(Yield); op = last->next()) {
    if (!op->is(Release)) return;
    op->moveBefore(last);
  }

  const auto readNext = [&](Builder b) {
    ir::ValueMap map;
    for (const Op *op : chain)
      if (Op *copy = b.clone(*op, map); copy->is(Receive)) copy->set(Attr::Early, 1);
    return Values{map.at(fragments[0]), map.at(fragments[1])};
  };
  Builder before(&loop);
  Value *trips = loop.operand(0);
  Op *any = before.create(If, before.elementwise(Gt, {trips, before.number(trips->type, 0)}),
                          {fragments[0]->type, fragments[1]->type});
  Builder first(any->body(0), loop.location), none(any->body(1), loop.location);
  first.yield(readNext(first));
  none.yield({none.value(Undefined, {}, fragments[0]->type),
              none.value(Undefined, {}, fragments[1]->type)});
  const Values next = readNext(Builder(last));
  for (auto [index, fragment] : llvm::enumerate(fragments)) {
    any->result(index)->name = fragment->name;
    const Carried carried = Carried::add(loop, any->result(index));
    carried.setNext(next[index]);
    fragment->def()->replaceWith(carried.argument());
  }
  wait->next()->erase();
  wait->erase();
}

} // namespace

void runInStep(GridContext &grid) {
  if (!runsInStep(grid)) return;
  for (Op *op : ir::collect(grid.body())) {
    if (op->is(Channel)) op->unset(Attr::Arrivals);
    if (!op->is(Receive) || op->has(Attr::Pending)) continue;
    const Op *earlier = op->previous();
    while (earlier->has(ir::kPure)) earlier = earlier->previous();
    if (earlier->is(Receive) && !earlier->has(Attr::Pending)) continue; // Its wait serves both.
    Builder b(op);
    b.create(CopyGroup);
    awaitCopies(grid, b, 0);
  }

  for (Op *loop : ir::collect(grid.body(), For)) readAcrossTrips(*loop);
}

} // namespace tkc::passes
