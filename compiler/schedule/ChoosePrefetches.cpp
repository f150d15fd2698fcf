// In a grid without MMAs, which loads start before their iteration or item, and how.
#include "analysis/Effects.h"
#include "analysis/RegisterPressure.h"
#include "analysis/Walks.h"
#include "lower/pipeline/Opportunities.h"
#include "lower/pipeline/Pipeliner.h"
#include "schedule/Choices.h"
#include "schedule/PlainSearch.h"

namespace tkc::passes {
namespace {

using enum OpKind;

/// How many iterations make up what an SM should have on its way. Measured on an H100: more than
/// this loses, and so does any beside an iteration of 32 KiB that is loaded early.
int64_t iterationsInFlight(const GridContext &grid, int64_t iterationBytes, bool early) {
  constexpr int64_t kBytesOnSm = 48 << 10, kFarthest = 4;
  const int64_t iterations = kBytesOnSm * grid.schedule.spread / iterationBytes;
  return std::clamp<int64_t>(iterations + (early && iterations > 2), 1, kFarthest);
}

void chooseForLoop(GridContext &grid, const Op &loop, int64_t tileRegisters) {
  constexpr int64_t kLeastBytes = 1024;
  std::vector<const Op *> loads;
  int64_t bytes = 0, registers = 0;
  bool asked = false;
  for (const Op &op : loop.body()) {
    if (!op.is(Load) || hinted(op, HintKind::Prefetch) == 0 ||
        !movingPlace(op, loop.body().argument(0)))
      continue;
    // Most of a sliding window is in L1 already.
    if (slides(op) && !op.hint(HintKind::Prefetch)) continue;
    loads.push_back(&op);
    asked |= op.hint(HintKind::Prefetch) != nullptr;
    bytes += tileBytes(op.result()->type);
    registers += registersOf(op.result());
  }
  if ((bytes < kLeastBytes && !asked) || ir::constantInt(loop.operand(0)).value_or(2) < 2) return;

  // Where CTAs are many they hide each other's waits, and the registers are better spent on them.
  const int64_t ctas = residentCtas(grid, tileRegisters);
  const bool wanted = asked || (ctas <= 2 && residentCtas(grid, tileRegisters + registers) == ctas);
  Schedule::LoopChoice &choice = grid.schedule.loops[ir::siteOf(loop)];
  choice.loadsEarly =
      wanted && tileRegisters + registers + kRegistersBesideTiles <= grid.schedule.registers &&
      llvm::all_of(loads, [](const Op *load) { return isReadOnly(*load) && canTurnOff(*load); });
  if (const int64_t distance = iterationsInFlight(grid, bytes, choice.loadsEarly);
      distance > (choice.loadsEarly ? 1 : 0)) {
    choice.l2Distance = distance;
    choice.l2IfFew = !asked && ctas > 1;
  }
  for (const Op *load : loads) {
    grid.schedule.accesses[ir::siteOf(*load)].prefetch = true;
    grid.explain(*load, HintKind::Prefetch,
                 choice.loadsEarly
                     ? "an SM holds too few CTAs to hide the wait, and registers are free"
                     : "asking L2 for a later tile takes no registers");
  }
}

} // namespace

void choosePrefetches(GridContext &grid) {
  if (grid.schedule.multiplies()) return;
  const ir::Fusion fusion(grid.body());
  const RegisterPressure pressure(grid.body(), fusion);
  for (const Op *loop : ir::collect(grid.body(), For))
    if (loop->has(Attr::Site) && !containsOp(loop->body(), For) && !containsOp(loop->body(), While))
      chooseForLoop(grid, *loop, pressure.peakIn(loop->body()));
  const Value *cta = ctaIndexOf(grid);
  for (const Op &op : grid.body())
    if (cta && op.is(Load) && hinted(op, HintKind::Prefetch) == 1 && movingPlace(op, cta)) {
      grid.schedule.accesses[ir::siteOf(op)].prefetch = true;
      grid.schedule.prefetchedCtas = residentCtas(grid, pressure.peakIn(grid.body()));
    }
}

} // namespace tkc::passes
