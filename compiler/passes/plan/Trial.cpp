#include "passes/plan/Trial.h"

#include "passes/Passes.h"
#include "passes/memory/LateStore.h"
#include "passes/memory/SharedMemory.h"
#include "passes/memory/TensorMemory.h"
#include "passes/plan/Pressure.h"
#include "passes/plan/Price.h"
#include "passes/roles/Tasks.h"

namespace tkc::passes {

namespace {

/// In a task, it is counted as if that had an even share.
int64_t heldBy(const Op &product, const Schedule &schedule) {
  int64_t registers = registersOf(product.result());
  if (product.operand(0)->type.isTile()) registers += registersOf(product.operand(0));
  const Op *task = enclosingTask(product);
  return task ? registers + schedule.registers - task->integer(Attr::Registers) : registers;
}

} // namespace

bool isTight(const Trial &trial) { return trial.tileRegisters > trial.schedule.registers * 7 / 8; }

Trial tryOut(const GridContext &grid, const Schedule &schedule) {
  const Op *before = grid.op->previous();
  ir::ValueMap map;
  Diagnostics discarded;
  GridContext copy(*grid.host().clone(*grid.op, map), *grid.kernel, *grid.target, discarded);
  copy.schedule = schedule;
  for (const Pass &pass : itemPasses()) pass.run(copy);

  const ir::Fusion fusion(copy.body());
  const Pressure pressure(copy.body(), fusion);
  const SharedMemoryPlan memory(copy);
  Trial trial{.schedule = schedule,
              .cycles = priceItem(copy).typical() / static_cast<double>(schedule.ctas),
              .tileRegisters = schedule.tasks > 1 ? taskPressure(copy) : pressure.peak(),
              .sharedBytes = memory.bytes(),
              .fitsShared = memory.fits(),
              .lacksColumns = schedule.tensorMemory && !TensorMemoryPlan(copy).fits()};
  trial.copiesThroughRegisters = llvm::any_of(ir::collect(copy.body(), OpKind::Copy),
                                              [](const Op *op) { return !op->has(Attr::Async); });
  for (const Op *channel : ir::collect(copy.body(), OpKind::Channel))
    if (channel->has(Attr::Loader) && !channel->has(Attr::Items))
      trial.ringDepths.push_back(memory.stages(*channel));
  constexpr int64_t kFragmentRegisters = 16; // The least of a step, which is not yet cut.
  if (!copy.mma().async && !schedule.products.empty()) trial.tileRegisters += kFragmentRegisters;
  for (const Op *product : ir::collect(copy.body(), OpKind::Mma))
    if (const int64_t held = copy.mma().async ? heldBy(*product, schedule) : 0;
        held > trial.productRegisters) {
      trial.productRegisters = held;
      trial.productLocation = product->location;
    }
  if (const std::optional<LateStore> late = findLateStore(copy.item()))
    trial.withLateStore =
        pressure.peakIn(late->loop->body()) + registersOf(late->store->operands().back());

  const int64_t spilled = trial.tileRegisters + kRegistersBesideTiles - schedule.registers;
  if (isTight(trial) && copy.mma().async) trial.cycles *= 1.08;
  if (spilled > 0) trial.cycles *= 1.3 + static_cast<double>(spilled) / 24;
  if (!trial.fitsShared)
    trial.cycles = 1e30 * static_cast<double>(trial.sharedBytes * schedule.ctas);

  // The copy, and what its passes put on the host.
  while (grid.op->previous() != before) grid.op->previous()->erase();
  return trial;
}

} // namespace tkc::passes
