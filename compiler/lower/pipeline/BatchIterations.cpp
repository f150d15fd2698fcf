// In a grid without MMAs, unrolls a loop that loads little in an iteration, so that the loads of
// several iterations wait for memory together.
//
//   for j { x = load(j); use(x) }   =>   for j in steps of 4 {
//                                          x0, ..., x3 = load(j), ..., load(j + 3)
//                                          use(x0); ...; use(x3)
//                                        }
//                                        for the rest { x = load(j); use(x) }
//
// Needs: layouts. Ensures: the loop over the rest has no {site}.
#include "analysis/Effects.h"
#include "analysis/RegisterPressure.h"
#include "analysis/Slice.h"
#include "lower/Lowerings.h"

namespace tkc::passes {
namespace {

using enum OpKind;

/// The loads that do not wait for an earlier iteration, with all that their places need.
struct EarlyLoads {
  llvm::SmallPtrSet<const Op *, 16> ops;
  int64_t registers = 0;
};

EarlyLoads earlyLoadsOf(const Op &loop) {
  EarlyLoads early;
  for (const Op &op : loop.body()) {
    if (!op.is(Load) || !isReadOnly(op)) continue;
    const std::optional<BackwardSlice> slice = backwardSlice(loop, op.result(), [](const Op &step) {
      return step.has(ir::kPure) || (step.is(Load) && isReadOnly(step));
    });
    if (!slice || !llvm::equal(slice->arguments, loop.body().arguments().take_front())) continue;
    early.ops.insert_range(slice->ops);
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

} // namespace

void batchIterations(GridContext &grid) {
  if (grid.schedule.multiplies() || grid.schedule.spread > 1) return;
  // A thread then has 128 bytes on their way. Longer bodies hide a wait, and are slow to compile.
  constexpr int64_t kLoadRegisters = 32, kMostTimes = 8, kLeastTimes = 4, kMostWork = 2048;
  const ir::Fusion fusion(grid.body());
  const RegisterPressure pressure(grid.body(), fusion);
  for (Op *loop : ir::collect(grid.body(), For)) {
    int64_t work = 0;
    for (const Op &op : loop->body()) {
      const bool makesTile = op.results().size() == 1 && op.result()->type.isTile();
      work += !op.blocks().empty() || op.is(Alloc) || op.is(Print) ? kMostWork
              : makesTile && !ir::isView(op) ? op.result()->type.layout->registers()
                                             : 1;
    }
    if (loop->has(Attr::Exits) || work * kLeastTimes > kMostWork) continue;
    const EarlyLoads early = earlyLoadsOf(*loop);
    if (early.registers == 0) continue;
    const int64_t free = lightRegisters(grid) - pressure.peakIn(loop->body());
    const int64_t times =
        std::min({kMostTimes, std::min(kLoadRegisters, free) / early.registers, kMostWork / work,
                  ir::constantInt(loop->operand(0)).value_or(kMostTimes)});
    if (times >= kLeastTimes) unroll(*loop, early, times);
  }
}

} // namespace tkc::passes
