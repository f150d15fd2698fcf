// In a grid without MMAs, moves a load up to the one before it, so that they wait for memory
// together. The assembler cannot: it moves no load past a store, a barrier or a test of alignment.
//
//   a = x[n]; y[n] = f(a); b = z[n]      =>     a = x[n]; b = z[n]; y[n] = f(a)
//
// Needs: layouts. Ensures: nothing more.
#include "analysis/Effects.h"
#include "analysis/RegisterPressure.h"
#include "analysis/Slice.h"
#include "lower/Lowerings.h"

#include "llvm/ADT/DenseSet.h"

namespace tkc::passes {
namespace {

using enum OpKind;

/// What lies after the last load of a group.
struct Gap {
  llvm::DenseSet<const Op *> ops;
  llvm::SmallPtrSet<const Value *, 4> written;
};

/// The arithmetic in `gap` that the place of `load` needs; none if it cannot go before all that.
std::optional<BackwardSlice> placeWithin(const Gap &gap, const Op &load) {
  if (!isReadOnly(load) && gap.written.contains(load.operand(0))) return std::nullopt;
  return backwardSlice(
      load.operands(), [&](const Value *value) { return gap.ops.contains(value->def()); },
      [](const Op &op) { return isScalarWork(op) && !op.is(Extract) && !op.is(Load); });
}

void groupIn(const Block &block, const RegisterPressure &pressure, int64_t mostRegisters) {
  int64_t free = mostRegisters - pressure.peakIn(block);
  Op *last = nullptr;
  Gap gap;
  for (Op *op : block.snapshot()) {
    if ((!op->blocks().empty() && !op->is(Scan)) || op->has(ir::kEffect)) {
      for (const Block *inner : op->blocks()) groupIn(*inner, pressure, mostRegisters);
      last = nullptr;
    }
    // What all items load alike is in a cache.
    if (!op->is(Load) || (op->result()->type.isTile() && isCommonLoad(op->result()))) {
      gap.ops.insert(op);
      if (op->is(Store) || op->is(Atomic)) gap.written.insert(op->operand(0));
      continue;
    }
    const int64_t registers = op->result()->type.isTile() ? registersOf(op->result()) : 1;
    const std::optional<BackwardSlice> place =
        last && registers <= free ? placeWithin(gap, *op) : std::nullopt;
    if (place) {
      op->moveAfter(last);
      for (Op *step : place->ops) step->moveBefore(op), gap.ops.erase(step);
      free -= registers;
    } else {
      gap = {};
    }
    last = op;
  }
}

} // namespace

void groupLoads(GridContext &grid) {
  if (grid.schedule.multiplies()) return;
  const ir::Fusion fusion(grid.body());
  groupIn(grid.item(), RegisterPressure(grid.body(), fusion), registersUpTo(grid, kLightRegisters));
}

} // namespace tkc::passes
