// Where there is no loader role, moves each loop's loads some trips ahead of their readers.
//
//   for j { load(j); use(j) }   =>   for j in 0..min(d, trips) { load(j) }
//                                    for j in 0..trips - d { load(j + d); use(j) }
//                                    for the last d trips { use(j) }
//
// A ring of d + 1 slots then never blocks. The loads may depend on the trip number in any way, but
// not on what the loop carries. Where the warps run in step, each trip's loads are one group.
#include "passes/Passes.h"
#include "passes/memory/SharedMemory.h"
#include "passes/rewrite/DeadCode.h"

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

/// The slot was freed a trip ago. With loads to spare, a warp first starts its own products, so
/// that it seldom waits for the others.
Op *placeForLoads(const Block &body, int64_t distance) {
  const auto product = llvm::find_if(body, [](const Op &op) { return op.is(Mma); });
  return distance > 1 && product != body.end() ? product->next() : body.front();
}

/// The steady loop runs only if all `distance` groups were started, so its count is always right.
void waitByGroups(const GridContext &grid, Op &first, Op &steady, Op &rest, int64_t distance) {
  for (Op *loop : {&steady, &rest})
    for (Op *receive : ir::collect(loop->body(), Receive))
      if (enclosingLoop(*receive) == loop) receive->set(Attr::Pending, distance - 1);
  Builder(first.body().back()).create(CopyGroup);
  Builder top(steady.body().front()), end(&rest);
  awaitCopies(grid, top, distance - 1);
  awaitCopies(grid, end, 0);
  // What was loaded before the loop is waited for together with its first trips.
  Op *earliest = &first;
  for (Op *op = first.previous(); op && (op->has(ir::kPure) || op->is(Receive));
       op = op->previous())
    if (op->is(Receive)) earliest = op;
  for (Op *op = earliest, *next = nullptr, *stop = first.next(); op != &first; op = next) {
    next = op->next();
    if (op->is(Receive) || llvm::any_of(op->operands(), [&](const Value *operand) {
          return operand->type.isShared() || operand->definedBy(Receive);
        }))
      op->moveBefore(stop);
  }
}

void runAhead(const GridContext &grid, Op &loop) {
  const bool runOn = grid.mma().async; // Such products hold their slots into the next trip.
  int64_t distance = INT64_MAX;
  for (const Op *acquire : ir::collect(loop.body(), Acquire))
    if (enclosingLoop(*acquire) == &loop)
      distance =
          std::min(distance, acquire->operand(0)->def()->integer(Attr::Stages) - (runOn ? 2 : 1));
  if (distance == INT64_MAX || distance <= 0) return;

  Value *trips = loop.operand(0), *trip = loop.body().argument(0);
  Builder before(&loop);
  Value *ahead = before.number(trips->type, static_cast<double>(distance));
  Op *first = before.forLoop(before.elementwise(Min, {trips, ahead}), {});
  first->body().argument(0)->name = trip->name;
  if (!copyLoads(loop, first->body(), first->body().argument(0))) {
    grid.remark(loop, "not-prefetched",
                "this loop's loads do not run ahead: they depend on a `var` that it changes")
        .help("compute their indices from the loop's own variable");
    return first->erase();
  }

  keepOnly(loop.body(), [&](const Op &op) {
    return op.has(ir::kTerminator)
               ? op.parent() == &loop.body()
               : hasEffect(op) && !(op.has(Attr::Loader) && enclosingLoop(op) == &loop);
  });

  // The trips that still load get a loop of their own, so that ptxas can mix loads with products.
  Value *loading = before.elementwise(Sub, {before.elementwise(Max, {trips, ahead}), ahead});
  ir::ValueMap map;
  Op *steady = before.clone(loop, map);
  steady->setOperand(0, loading);
  Builder b(runOn ? steady->body().front() : placeForLoads(steady->body(), distance));
  b.location = loop.location;
  map = {{first->body().argument(0), b.elementwise(Add, {steady->body().argument(0), ahead})}};
  for (const Op &op : first->body())
    if (!op.is(Yield)) b.clone(op, map);
  if (runsInStep(grid)) {
    b.create(CopyGroup);
    waitByGroups(grid, *first, *steady, loop, distance);
  }

  Values rest = {first->operand(0)};
  llvm::append_range(rest, steady->results());
  loop.setOperands(rest);
  Value *resumed = Builder(loop.body().front()).elementwise(Add, {trip, loading});
  trip->replaceUsesIf(resumed, [&](ir::Use use) { return use.op != resumed->def(); });
}

} // namespace

void loadAhead(GridContext &grid) {
  if (!grid.schedule.loadsAhead) return;
  const std::vector<Op *> loops = ir::collect(grid.body(), For);
  for (Op *loop : llvm::reverse(loops)) runAhead(grid, *loop);
}

} // namespace tkc::passes
