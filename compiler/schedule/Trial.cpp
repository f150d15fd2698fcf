#include "schedule/Trial.h"

#include "analysis/RegisterPressure.h"
#include "lower/async/LateStore.h"
#include "lower/async/SharedMemory.h"
#include "lower/async/TensorMemory.h"
#include "lower/place/Tasks.h"
#include "schedule/Choices.h"
#include "schedule/Price.h"

#include "llvm/Support/SaveAndRestore.h"

namespace tkc::passes {

namespace {

/// What a schedule's price is multiplied by if its registers are tight, and if it spills at all.
/// Each spilled register adds a share. They are estimates, with no recorded measurement.
constexpr double kTightPenalty = 1.08, kSpillPenalty = 1.3, kPenaltyPerSpill = 1.0 / 24;

/// A copy of a grid, beside it in the kernel, for as long as this lives.
class ScratchGrid {
public:
  ScratchGrid(const GridContext &grid, const Schedule &schedule)
      : copy_(grid.reportingTo(discarded_)), original_(*grid.op), before_(grid.op->previous()) {
    ir::ValueMap map;
    copy_.op = grid.host().clone(*grid.op, map);
    copy_.schedule = schedule;
  }
  ScratchGrid(const ScratchGrid &) = delete;
  ScratchGrid &operator=(const ScratchGrid &) = delete;
  /// Also removes what its passes put on the host.
  ~ScratchGrid() {
    while (original_.previous() != before_) original_.previous()->erase();
  }

  GridContext &grid() { return copy_; }

private:
  Diagnostics discarded_;
  GridContext copy_;
  const Op &original_;
  const Op *before_;
};

/// In a task, it is counted as if that had an even share.
int64_t heldBy(const Op &mma, const Schedule &schedule) {
  int64_t registers = registersOf(mma.result());
  if (mma.operand(0)->type.isTile()) registers += registersOf(mma.operand(0));
  for (const Op *outer = &mma; outer; outer = outer->parentOp())
    if (outer->is(OpKind::Task))
      return registers + schedule.registers - outer->integer(Attr::Registers);
  return registers;
}

} // namespace

bool isTight(const Trial &trial) { return trial.tileRegisters > trial.schedule.registers * 7 / 8; }

void rehearse(GridContext &grid) {
  ScratchGrid scratch(grid, grid.schedule);
  GridContext &copy = scratch.grid();
  llvm::ArrayRef<Pass> passes = grid.lowering;
  while (!passes.back().choose) passes = passes.drop_back();
  for (const Pass &pass : passes) {
    if (pass.choose) {
      const llvm::SaveAndRestore aloud(copy.diagnostics, grid.diagnostics);
      pass.choose(copy);
    }
    if (&pass != &passes.back()) pass.run(copy);
  }
  grid.schedule = copy.schedule;
}

Trial tryOut(const GridContext &grid, const Schedule &schedule) {
  ScratchGrid scratch(grid, schedule);
  GridContext &copy = scratch.grid();
  for (const Pass &pass : grid.lowering.take_while([](const Pass &pass) { return pass.priced; })) {
    if (pass.choose) pass.choose(copy);
    pass.run(copy);
  }
  chooseRingDepths(copy);

  const ir::Fusion fusion(copy.body());
  const RegisterPressure pressure(copy.body(), fusion);
  const SharedMemoryPlan memory(copy);
  const Price price = priceItem(copy);
  Trial trial{.schedule = schedule,
              .cycles = price.typical() / static_cast<double>(schedule.ctas),
              .tileRegisters = schedule.tasks > 1 ? taskPressure(copy) : pressure.peak(),
              .sharedBytes = memory.bytes(),
              .fitsShared = memory.fits(),
              .lacksColumns = schedule.tensorMemory && !TensorMemoryPlan(copy).fits()};
  trial.boundBySpecialFunctions = std::ranges::any_of(price.loops, &Price::boundBySpecialFunctions);
  trial.guessed = schedule.guesses && containsOp(copy.body(), OpKind::AnyInWarp);
  trial.copiesThroughRegisters = llvm::any_of(ir::collect(copy.body(), OpKind::Copy),
                                              [](const Op *op) { return !op->has(Attr::Async); });
  for (const Op *channel : ir::collect(copy.body(), OpKind::Channel))
    if (ChannelOp{*channel}.loads() && !ChannelOp{*channel}.perItem())
      trial.ringDepths.push_back(memory.stages(*channel));
  constexpr int64_t kFragmentRegisters = 16; // The least of a step, which is not yet cut.
  if (!copy.mma().async && schedule.multiplies()) trial.tileRegisters += kFragmentRegisters;
  for (const Op *product : ir::collect(copy.body(), OpKind::Mma))
    if (const int64_t held = copy.mma().async ? heldBy(*product, schedule) : 0;
        held > trial.mmaRegisters) {
      trial.mmaRegisters = held;
      trial.mmaLocation = product->location;
    }
  if (const std::optional<LateStore> late = findLateStore(copy.item()))
    trial.withLateStore =
        pressure.peakIn(late->loop->body()) + registersOf(late->store->operands().back());

  const int64_t spilled = trial.tileRegisters + kRegistersBesideTiles - schedule.registers;
  if (isTight(trial) && copy.mma().async) trial.cycles *= kTightPenalty;
  if (spilled > 0) trial.cycles *= kSpillPenalty + static_cast<double>(spilled) * kPenaltyPerSpill;
  // Among those that do not fit, the nearest to fitting is the one to report.
  constexpr double kNever = 1e30;
  if (!trial.fitsShared)
    trial.cycles = kNever * static_cast<double>(trial.sharedBytes * schedule.ctas);

  return trial;
}

} // namespace tkc::passes
