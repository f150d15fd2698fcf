// In a grid without MMAs, starts a loop's loads before the iteration that needs them.
//
//   for j { x = load(j); use(x) }   =>   x = load(0)
//                                        for j { next = load(j + 1); use(x); x = next }
//
// That takes registers, and a tensor that the grid does not write. Without those, or where one
// iteration is too little to keep memory busy, it asks L2 for a later one's tile, which changes no
// value. Outside a loop, it can ask for the tile of the item that the SM is likely to run next.
//
// Needs: items dealt to CTAs. Ensures: nothing more.
#include "analysis/Liveness.h"
#include "analysis/Occupancy.h"
#include "lower/Lowerings.h"
#include "lower/pipeline/Opportunities.h"
#include "lower/pipeline/Pipeliner.h"

namespace tkc::passes {
namespace {

using enum OpKind;

std::vector<Op *> prefetchedIn(const GridContext &grid, const Block &block, const Value *counter) {
  std::vector<Op *> loads;
  for (Op &op : block)
    if (op.is(Load) && grid.schedule.access(op).prefetch && movingPlace(op, counter))
      loads.push_back(&op);
  return loads;
}

/// On the host: `distance` if the items are so few that each has its SMs to itself. Else as many
/// iterations as the SM's items may have on their way between them, which is none if they are many.
Value *shareOfDistance(const GridContext &grid, Value *distance, llvm::ArrayRef<Op *> loads) {
  constexpr int64_t kBytesOnSm = 32 << 10;
  int64_t bytes = 0;
  for (const Op *load : loads) bytes += tileBytes(load->result()->type);
  Builder host = grid.host();
  Value *one = host.i32(1), *slots = residentClusters(host, grid.schedule.spread, 1);
  Value *items =
      host.elementwise(Max, {host.elementwise(CeilDiv, {grid.op->operand(0), slots}), one});
  Value *share = host.elementwise(
      Min, {distance, host.elementwise(FloorDiv, {host.i32(kBytesOnSm / bytes), items})});
  return host.elementwise(Select, {host.elementwise(Eq, {items, one}), distance, share});
}

/// Asks for what `loads` will read when `counter` is `distance` further on, if it gets so far.
void prefetchToL2(const GridContext &grid, Builder b, llvm::ArrayRef<Op *> loads, Value *counter,
                  Value *count, Value *distance) {
  distance = b.cast(distance, counter->type.element);
  Value *helps = b.elementwise(Gt, {distance, b.number(counter->type, 0)});
  Value *exists = b.elementwise(Lt, {distance, b.elementwise(Sub, {count, counter})});
  Builder ahead(branchOn(b, b.elementwise(And, {helps, exists}))->body(0).back());
  Value *later = ahead.elementwise(Add, {counter, distance});
  for (const Op *load : loads) {
    if (grid.facts(load->operand(0)).unitAxis < 0) continue;
    ir::ValueMap map = {{counter, later}};
    movingPlace(*load, counter)->cloneFor(ahead, map);
    Op *copy = ahead.clone(*load, map);
    Access access = Access::of(*copy);
    access.data = nullptr;
    Builder(copy)
        .access(Prefetch, access)
        ->set(Attr::Box, ir::accessShape(*load))
        .set(Attr::Threads, grid.schedule.warps * kLanes);
  }
}

void runAhead(const GridContext &grid, Op &loop) {
  const Schedule::LoopChoice &choice = grid.schedule.loop(loop);
  Value *iteration = loop.body().argument(0);
  const std::vector<Op *> loads = prefetchedIn(grid, loop.body(), iteration);
  if (loads.empty()) return;
  if (choice.l2Distance > 0) {
    Value *distance = grid.host().i32(choice.l2Distance);
    if (choice.l2IfFew) distance = shareOfDistance(grid, distance, loads);
    distance->name = "iterations_ahead";
    prefetchToL2(grid, Builder(loop.body().front()), loads, iteration, loop.operand(0), distance);
  }
  // Giving up a line early makes room for the prefetched ones, but otherwise slows the stores.
  if ((choice.l2Distance == 0 || choice.l2IfFew) && containsOp(loop.body(), Store))
    for (Op *load : loads) load->unset(Attr::Once);
  if (!choice.loadsEarly) return;
  Pipeliner pipeliner(loop, {.early = {llvm::from_range, loads},
                             .point = loop.body().front(),
                             .ends = Stages::Ends::GuardEarly});
  if (!pipeliner.obstacle()) pipeliner.expand();
}

/// Memory then stays busy while all the CTAs compute. Only the first waves ask: later ones have
/// drifted out of step, and on an H100 they lose by it.
void prefetchNextItem(const GridContext &grid) {
  constexpr int64_t kWavesInStep = 8;
  Value *cta = ctaIndexOf(grid);
  if (!cta || grid.schedule.prefetchedCtas == 0) return;
  const std::vector<Op *> loads = prefetchedIn(grid, grid.body(), cta);
  if (loads.empty()) return;

  Builder host = grid.host(), b = Builder::after(loads.back());
  Value *distance = residentClusters(host, grid.schedule.spread, grid.schedule.prefetchedCtas);
  distance->name = "items_ahead";
  Value *inStep = host.elementwise(Mul, {distance, host.i32(kWavesInStep)});
  inStep->name = "items_in_step";
  Value *ctas = b.elementwise(Min, {b.value(CtaCount, {}, cta->type), inStep});
  prefetchToL2(grid, b, loads, cta, ctas, distance);
}

} // namespace

std::optional<BackwardSlice> movingPlace(const Op &load, const Value *counter) {
  const auto isTile = [](const Value *value) { return value->type.isTile(); };
  if (!load.result()->type.isTile() || llvm::any_of(load.operands(), isTile)) return std::nullopt;
  bool moves = false;
  std::optional<BackwardSlice> slice = backwardSlice(
      load.operands(),
      [&](const Value *value) {
        moves |= value == counter;
        return value != counter && load.parentOp()->defines(value);
      },
      isScalarWork);
  return moves && slice && slice->arguments.empty() ? slice : std::nullopt;
}

Value *ctaIndexOf(const GridContext &grid) {
  const std::vector<Op *> indices = ir::collect(grid.body(), CtaIndex);
  return indices.size() == 1 ? indices.front()->result() : nullptr;
}

void prefetchTiles(GridContext &grid) {
  if (grid.schedule.multiplies()) return;
  removeDeadCode(grid.body());
  for (Op *loop : ir::collect(grid.body(), For)) runAhead(grid, *loop);
  prefetchNextItem(grid);
  removeDeadCode(grid.body());
}

} // namespace tkc::passes
