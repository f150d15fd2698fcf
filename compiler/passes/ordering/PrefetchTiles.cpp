// In a grid without products, starts a loop's loads before the trip that needs them.
//
//   for j { x = load(j); use(x) }   =>   x = load(0)
//                                        for j { next = load(j + 1); use(x); x = next }
//
// That takes registers, and a tensor that the grid does not write. Without those, or where one trip
// is too little to keep memory busy, it asks L2 for a later trip's tile, which changes no value.
// Outside a loop, it can ask for the tile of the item that the SM is likely to run next.
#include "passes/Passes.h"
#include "passes/plan/PlainSearch.h"
#include "passes/plan/Pressure.h"
#include "passes/plan/Resources.h"
#include "passes/rewrite/DeadCode.h"

#include "llvm/ADT/SetVector.h"

namespace tkc::passes {
namespace {

using enum OpKind;

/// A load, and the scalar work beside it by which its place follows from the number of the trip,
/// or of the CTA.
class MovingLoad {
public:
  MovingLoad(const GridContext &grid, Op &load, Value *trip)
      : op(&load), grid_(&grid), trip_(trip) {
    known_ = llvm::all_of(load.operands().drop_front(), [&](Value *from) { return trace(from); });
  }

  /// Whether it changes from trip to trip, and can be worked out for another.
  bool moves() const { return known_ && usesTrip_; }

  Access inTrip(Builder &b, Value *trip) const {
    ir::ValueMap map = {{trip_, trip}};
    for (const Op *step : steps_) {
      Op *copy = b.clone(*step, map);
      copy->unset(Attr::Exact); // That trip may not exist.
      copy->result()->name.clear();
    }
    Op *load = b.clone(*op, map);
    const Access access = Access::of(*load);
    load->erase();
    return access;
  }

  /// The same load for another trip, which reads nothing unless that `exists`.
  Value *load(Builder &b, Value *trip, Value *exists) const {
    Access access = inTrip(b, trip);
    Value *&index = llvm::find_if(access.axes, canTurnOff)->index;
    index = b.elementwise(Select, {exists, index, b.i32(kOutside)});
    Op *copy = b.access(Load, access, op->result()->type);
    copy->attrs = op->attrs;
    copy->location = op->location;
    return copy->result();
  }

  bool canLoadEarly() const {
    return !grid_->writes(op->operand(0)) && llvm::any_of(Access::of(*op).axes, canTurnOff);
  }

  Op *op;

private:
  static bool canTurnOff(const ir::AxisIndex &axis) {
    return axis.index->type == Type::scalar(ElementType::I32);
  }

  bool trace(const Value *value) {
    constexpr int kMostSteps = 200;
    if (!value->type.isScalar()) return false;
    const Op *def = value->def();
    if (!op->parentOp()->defines(value) || steps_.contains(def)) return true;
    if (value == trip_) return usesTrip_ = true;
    if (!def || ++visited_ > kMostSteps) return false;
    const bool reads = def->is(Load) && !grid_->writes(def->operand(0));
    if (!(reads || def->has(ir::kElementwise) || def->is(Const) || def->is(CtaCount)) ||
        !llvm::all_of(def->operands().drop_front(reads), [&](Value *from) { return trace(from); }))
      return false;
    steps_.insert(def);
    return true;
  }

  const GridContext *grid_;
  Value *trip_;
  llvm::SetVector<const Op *> steps_;
  int visited_ = 0;
  bool known_ = false, usesTrip_ = false;
};

/// Whether there are `distance` more trips after this one.
Value *goesOn(Builder &b, Value *trip, Value *trips, Value *distance) {
  return b.elementwise(Lt, {distance, b.elementwise(Sub, {trips, trip})});
}

void loadOneTripEarly(Op &loop, llvm::ArrayRef<MovingLoad> loads) {
  Value *trips = loop.operand(0), *trip = loop.body().argument(0);
  Builder before(&loop), inside(loop.body().front());
  Value *zero = before.number(trips->type, 0), *one = before.number(trips->type, 1);
  Value *starts = before.elementwise(Gt, {trips, zero}), *more = goesOn(inside, trip, trips, one);
  Value *next = inside.elementwise(Add, {trip, one});
  more->name = "more";
  for (const MovingLoad &load : loads) {
    const std::string name = describe(load.op->result());
    const Carried carried = Carried::add(loop, load.load(before, zero, starts));
    carried.setNext(load.load(inside, next, more));
    carried.initial()->name = carried.argument()->name = name + "_now";
    carried.next()->name = name + "_next";
    load.op->result()->replaceUsesWith(carried.argument());
  }
}

/// How many trips make up what an SM should have on its way. Measured on an H100: more than this
/// loses, and so does any beside a trip of 32 KiB that is loaded early.
int64_t tripsInFlight(const GridContext &grid, int64_t tripBytes, bool early) {
  constexpr int64_t kBytesOnSm = 48 << 10, kFarthest = 4;
  const int64_t trips = kBytesOnSm * grid.schedule.spread / tripBytes;
  return std::clamp<int64_t>(trips + (early && trips > 2), 1, kFarthest);
}

/// On the host: `trips` if the items are so few that each has its SMs to itself, else 0.
Value *ifAlone(const GridContext &grid, Value *trips) {
  Builder host = grid.host();
  Value *alone =
      host.elementwise(Le, {grid.op->operand(0), residentClusters(host, grid.schedule.spread, 1)});
  return host.elementwise(Select, {alone, trips, host.i32(0)});
}

void prefetchToL2(const GridContext &grid, Builder b, llvm::ArrayRef<MovingLoad> loads, Value *trip,
                  Value *trips, Value *distance) {
  distance = b.cast(distance, trip->type.element);
  Value *helps = b.elementwise(Gt, {distance, b.number(trip->type, 0)});
  Builder ahead(
      branchOn(b, b.elementwise(And, {helps, goesOn(b, trip, trips, distance)}))->body(0).back());
  Value *later = ahead.elementwise(Add, {trip, distance});
  for (const MovingLoad &load : loads) {
    if (grid.facts(load.op->operand(0)).unitAxis < 0) continue;
    ahead.location = load.op->location;
    Access access = load.inTrip(ahead, later);
    access.data = nullptr;
    ahead.access(Prefetch, access)
        ->set(Attr::Box, ir::accessShape(*load.op))
        .set(Attr::Warps, Ints{grid.schedule.warps});
  }
}

void runAhead(const GridContext &grid, Op &loop, int64_t tileRegisters) {
  constexpr int64_t kLeastBytes = 1024;
  std::vector<MovingLoad> loads;
  int64_t bytes = 0, registers = 0;
  bool asked = false;
  for (Op &op : loop.body()) {
    if (!op.is(Load) || !op.result()->type.isTile() || hinted(op, HintKind::Prefetch) == 0)
      continue;
    const MovingLoad load(grid, op, loop.body().argument(0));
    if (!load.moves()) continue;
    loads.push_back(load);
    asked |= op.hint(HintKind::Prefetch) != nullptr;
    bytes += tileBytes(op.result()->type);
    registers += registersOf(op.result());
  }
  if ((bytes < kLeastBytes && !asked) || ir::constantInt(loop.operand(0)).value_or(2) < 2) return;

  // Where CTAs are many they hide each other's waits, and the registers are better spent on them.
  const int64_t ctas = residentCtas(grid, tileRegisters);
  const bool wanted = asked || (ctas <= 2 && residentCtas(grid, tileRegisters + registers) == ctas);
  const bool early = wanted && llvm::all_of(loads, std::mem_fn(&MovingLoad::canLoadEarly)) &&
                     tileRegisters + registers + kRegistersBesideTiles <= grid.schedule.registers;
  const int64_t trips = tripsInFlight(grid, bytes, early);
  const bool prefetches = trips > (early ? 1 : 0), always = asked || ctas == 1;
  if (prefetches) {
    Value *distance = grid.host().i32(trips);
    if (!always) distance = ifAlone(grid, distance);
    distance->name = "trips_ahead";
    prefetchToL2(grid, Builder(loop.body().front()), loads, loop.body().argument(0),
                 loop.operand(0), distance);
  }
  // Giving up a line early makes room for the prefetched ones, but otherwise slows the stores.
  if (!(prefetches && always) && containsOp(loop.body(), Store))
    for (const MovingLoad &load : loads) load.op->unset(Attr::Once);
  if (early) loadOneTripEarly(loop, loads);
}

/// Memory then stays busy while all the CTAs compute. Only the first waves ask: later ones have
/// drifted out of step, and on an H100 they lose by it.
void prefetchNextItem(const GridContext &grid, int64_t tileRegisters) {
  const std::vector<Op *> indices = ir::collect(grid.body(), CtaIndex);
  if (indices.size() != 1) return;
  Value *cta = indices.front()->result();
  std::vector<MovingLoad> loads;
  for (Op &op : grid.body())
    if (op.is(Load) && op.result()->type.isTile() && hinted(op, HintKind::Prefetch) == 1)
      if (const MovingLoad load(grid, op, cta); load.moves()) loads.push_back(load);
  if (loads.empty()) return;

  Builder host = grid.host(), b = Builder::after(loads.back().op);
  Value *distance = residentClusters(host, grid.schedule.spread, residentCtas(grid, tileRegisters));
  distance->name = "items_ahead";
  constexpr int64_t kWavesInStep = 8;
  Value *inStep = host.elementwise(Mul, {distance, host.i32(kWavesInStep)});
  inStep->name = "items_in_step";
  Value *ctas = b.elementwise(Min, {b.value(CtaCount, {}, cta->type), inStep});
  prefetchToL2(grid, b, loads, cta, ctas, distance);
}

} // namespace

void prefetchTiles(GridContext &grid) {
  if (!grid.schedule.products.empty()) return;
  const ir::Fusion fusion(grid.body());
  const Pressure pressure(grid.body(), fusion);
  for (Op *loop : ir::collect(grid.body(), For))
    if (!loop->has(Attr::Items) && !containsOp(loop->body(), For) &&
        !containsOp(loop->body(), While))
      runAhead(grid, *loop, pressure.peakIn(loop->body()));
  prefetchNextItem(grid, pressure.peakIn(grid.body()));
  removeDeadCode(grid.body());
}

} // namespace tkc::passes
