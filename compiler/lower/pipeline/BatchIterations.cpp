// In a grid without MMAs, unrolls a loop that loads little in an iteration, so that the loads of
// several iterations wait for memory together.
//
//   for j { x = load(j); use(x) }   =>   for j in steps of 4 {
//                                          x0, ..., x3 = load(j), ..., load(j + 3)
//                                          use(x0); ...; use(x3)
//                                        }
//                                        for the rest { x = load(j); use(x) }
//
// The loop may be that over a CTA's items.
//
// Needs: items dealt to CTAs. Ensures: the loop over the rest has no {site}.
#include "analysis/Effects.h"
#include "analysis/RegisterPressure.h"
#include "analysis/Slice.h"
#include "lower/Lowerings.h"
#include "lower/async/Bundles.h"

namespace tkc::passes {
namespace {

using enum OpKind;

/// The loads that do not wait for an earlier iteration, with all that their places need.
struct EarlyLoads {
  llvm::SmallPtrSet<const Op *, 16> ops;
  int64_t registers = 0;
  bool waitLong = false; ///< A `temp` has just been written, and is mostly in L2.
};

EarlyLoads earlyLoadsOf(const GridContext &grid, const Op &loop) {
  EarlyLoads early;
  llvm::SmallPtrSet<const Value *, 4> written;
  const auto isEarly = [&](const Op &op) {
    // No item writes what another reads.
    if (op.is(Load))
      return isReadOnly(op) || (loop.has(Attr::Items) && !written.contains(op.operand(0)));
    return op.has(ir::kPure);
  };
  for (const Op *each : ir::collect(loop.body())) {
    const Op &op = *each;
    if (op.is(Store) || op.is(Atomic)) written.insert(op.operand(0));
    if (!op.is(Load) || op.parent() != &loop.body()) continue;
    const std::optional<BackwardSlice> slice = backwardSlice(loop, op.result(), isEarly);
    if (!slice || !llvm::equal(slice->arguments, loop.body().arguments().take_front())) continue;
    early.ops.insert_range(slice->ops);
    early.waitLong |= grid.kernel->parameterOf(op.operand(0)) != nullptr;
    early.registers += op.result()->type.isTile() ? registersOf(op.result()) : 1;
  }
  return early;
}

void unroll(Op &loop, const EarlyLoads &early, int64_t times) {
  Builder b(&loop);
  const Type &counter = loop.operand(0)->type;
  const auto number = [&](Builder &at, int64_t value) {
    return at.number(counter, static_cast<double>(value));
  };
  Value *count = b.elementwise(Max, {loop.operand(0), number(b, 0)});
  Value *batches = b.elementwise(FloorDiv, {count, number(b, times)});
  Op *batched = b.forLoop(batches, loop.operands().drop_front());
  batched->attrs = loop.attrs;
  Builder body(batched->body(), b.location);
  Value *first = body.elementwise(Mul, {batched->body().argument(0), number(body, times)});
  std::vector<ir::ValueMap> maps(times);
  for (auto [index, map] : llvm::enumerate(maps))
    map[loop.body().argument(0)] =
        body.elementwise(Add, {first, number(body, static_cast<int64_t>(index))});
  for (const Op &op : loop.body())
    if (early.ops.contains(&op))
      for (ir::ValueMap &map : maps) body.clone(op, map);
  Values carried(batched->body().arguments().drop_front());
  for (ir::ValueMap &map : maps) {
    for (auto [argument, value] : llvm::zip(loop.body().arguments().drop_front(), carried))
      map[argument] = value;
    for (const Op &op : loop.body())
      if (!early.ops.contains(&op) && !op.is(Yield)) body.clone(op, map);
    for (auto [value, next] : llvm::zip(carried, loop.body().back()->operands()))
      value = ir::lookup(map, next);
  }
  body.yield(carried);

  Value *done = b.elementwise(Mul, {batches, number(b, times)}), *rest = loop.body().argument(0);
  loop.setOperand(0, b.elementwise(Mod, {count, number(b, times)}));
  for (const Carried each : Carried::all(loop)) each.setInitial(batched->result(each.index));
  Value *iteration = Builder(loop.body().front()).elementwise(Add, {done, rest});
  rest->replaceUsesIf(iteration, [&](ir::Use use) { return use.op != iteration->def(); });
  loop.unset(Attr::Site);
}

/// About how many instructions a thread runs in an iteration; none if the loop is not to be
/// unrolled.
std::optional<int64_t> workOf(const Op &loop) {
  int64_t work = 1;
  for (const Op *op : ir::collect(loop.body())) {
    // Where warps meet, they spend an iteration's time on that. Items have no other way to overlap.
    if (ir::isLoop(*op) || op->has(ir::kEffect) || (op->is(Alloc) && !loop.has(Attr::Items)))
      return std::nullopt;
    if (op->results().size() == 1 && op->result()->type.isTile() && !ir::isView(*op))
      work += op->result()->type.layout->registers();
    else
      work += !op->is(Const);
  }
  return loop.has(Attr::Exits) ? std::nullopt : std::optional(work);
}

} // namespace

void batchIterations(GridContext &grid) {
  if (grid.schedule.multiplies() || grid.schedule.spread > 1) return;
  constexpr int64_t kMostWork = 1024; // Longer bodies hide a wait, and are slow to compile.
  const ir::Fusion fusion(grid.body());
  const RegisterPressure pressure(grid.body(), fusion);
  for (Op *loop : ir::collect(grid.body(), For)) {
    const std::optional<int64_t> work = workOf(*loop);
    if (!work || 2 * *work > kMostWork) continue;
    const EarlyLoads early = earlyLoadsOf(grid, *loop);
    if (!early.waitLong) continue;
    // A loop may be too short for any batch, and then the registers must not have cost many CTAs.
    const bool items = loop->has(Attr::Items);
    const int64_t wanted = items || grid.schedule.warps <= 2 ? 32 : 16;
    const int64_t free = registersUpTo(grid, kHeavyRegisters) - pressure.peakIn(loop->body());
    const int64_t times =
        std::min({std::clamp<int64_t>(wanted / early.registers, 2, items ? kItemsInBundle : 8),
                  1 + free / early.registers, kMostWork / *work,
                  ir::constantInt(loop->operand(0)).value_or(INT64_MAX)});
    if (times > 1) unroll(*loop, early, static_cast<int64_t>(llvm::bit_floor<uint64_t>(times)));
  }
}

} // namespace tkc::passes
