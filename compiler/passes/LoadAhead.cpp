// Where there is no loader role, moves each loop's loads some trips ahead of their readers.
//
//   for j { load(j); use(j) }   =>   for j in 0..min(d, trips) { load(j) }
//                                    for j { use(j); if j + d < trips { load(j + d) } }
//
// A ring of d + 1 slots then never blocks. The loads may depend on the trip number in any way, but
// not on what the loop carries.
#include "passes/DeadCode.h"
#include "passes/Passes.h"

namespace tkc::passes {
namespace {

using enum OpKind;

/// Copies into `into` what the loader does in `trip` of the loop. Says whether that stands alone.
bool copyLoads(const Op &loop, Block &into, Value *trip) {
  Builder b(into, loop.location);
  ir::ValueMap map = {{loop.body().argument(0), trip}};
  for (const Op &op : loop.body())
    if (!op.is(Yield)) b.clone(op, map);
  b.yield();
  const Op *around = ir::isLoop(*into.parent()) ? into.parent() : &loop;
  keepOnly(into, [&](const Op &op) { return op.has(Attr::Loader) && enclosingLoop(op) == around; });
  return llvm::none_of(ir::capturedValues(*into.parent()), [&](const Value *value) {
    return llvm::is_contained(loop.body().arguments(), value);
  });
}

void runAhead(Op &loop) {
  int64_t distance = INT64_MAX;
  for (const Op *acquire : ir::collect(loop.body(), Acquire))
    if (enclosingLoop(*acquire) == &loop)
      distance = std::min(distance, acquire->operand(0)->def()->integer(Attr::Stages) - 1);
  if (distance == INT64_MAX || distance == 0) return;

  Value *trips = loop.operand(0), *trip = loop.body().argument(0);
  Builder before(&loop);
  Value *ahead = before.number(trips->type, static_cast<double>(distance));
  Op *first = before.forLoop(before.elementwise(Min, {trips, ahead}), {});
  first->body().argument(0)->name = trip->name;
  if (!copyLoads(loop, first->body(), first->body().argument(0))) return first->erase();

  keepOnly(loop.body(), [&](const Op &op) {
    return op.has(ir::kTerminator)
               ? op.parent() == &loop.body()
               : hasEffect(op) && !(op.has(Attr::Loader) && enclosingLoop(op) == &loop);
  });
  // The slot was freed a trip ago. With loads to spare, no warp need wait for the others to do so.
  Builder b(distance > 1 ? loop.body().back() : loop.body().front());
  b.location = loop.location;
  Value *later = b.elementwise(Add, {trip, ahead});
  later->name = trip->name + "_ahead";
  Op *branch = b.create(If, b.elementwise(Lt, {trip, b.elementwise(Sub, {trips, ahead})}));
  ir::ValueMap map = {{first->body().argument(0), later}};
  for (const Op &op : first->body()) Builder(branch->body(0)).clone(op, map);
  Builder(branch->body(1)).yield();
}

} // namespace

void loadAhead(GridContext &grid) {
  if (!grid.schedule.loadsAhead) return;
  for (Op *loop : ir::collect(grid.body(), For)) runAhead(*loop);
}

} // namespace tkc::passes
