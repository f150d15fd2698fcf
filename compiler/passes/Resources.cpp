#include "passes/Resources.h"

#include "passes/Pressure.h"

#include <fmt/format.h>

namespace tkc::passes {

void budgetRegisters(const Target &target, Schedule &schedule, int64_t loaderRegisters) {
  const auto roundDown = [](int64_t count) { return count / kRegisterUnit * kRegisterUnit; };
  const int64_t warps =
      roundUp(schedule.warps + schedule.loaderWarps, schedule.hasLoader() ? kWarpgroup : 1);
  const int64_t each =
      roundDown(target.registersPerSm / (roundUp(warps * schedule.ctas, kWarpgroup) * kLanes));
  schedule.registers = schedule.loaderRegisters =
      std::min<int64_t>(each, target.maxRegistersPerThread);
  if (!schedule.hasLoader() || !target.movesRegisters || each >= target.maxRegistersPerThread ||
      each <= loaderRegisters)
    return;
  const int64_t groups = schedule.warps / kWarpgroup, total = each * (groups + 1);
  schedule.registers = roundDown(
      std::min<int64_t>((total - loaderRegisters) / groups, target.maxRegistersPerThread));
  schedule.loaderRegisters = std::min(total - groups * schedule.registers, each);
}

bool launches(const Target &target, const Schedule &schedule) {
  constexpr int64_t kLeastRegisters = 40;
  return schedule.warps + roundUp(schedule.loaderWarps, kWarpgroup) <= target.maxWarpsPerCta &&
         schedule.registers >= kLeastRegisters;
}

void checkRegisters(const GridContext &grid, const Trial &trial) {
  constexpr int64_t kMostSpilled = 2048;
  const Schedule &schedule = trial.schedule;
  if (!trial.fitsShared) return; // No schedule did, so `allocate` names the real cause.
  for (auto [op, choice] : llvm::zip(ir::collect(grid.body(), OpKind::Mma), schedule.products)) {
    const Type &type = op->result()->type;
    const int64_t each = type.elements() / (choice.rowParts * choice.columnParts *
                                            grid.target->mma.groupWarps * kLanes);
    if (each + kRegistersBesideTiles <= schedule.registers) continue;
    grid.diagnostics
        ->error(op->location, "out-of-registers",
                fmt::format("this product's {} result needs {} registers in each of {} threads; {} "
                            "leaves them {}",
                            type.str(), each + kRegistersBesideTiles, schedule.warps * kLanes,
                            grid.target->name, schedule.registers))
        .help("use smaller tiles");
    return;
  }
  if (trial.tileRegisters > kMostSpilled)
    grid.diagnostics
        ->error(grid.op->location, "out-of-registers",
                fmt::format(
                    "this grid's tiles need {} registers in each of {} threads; {} leaves them {}",
                    trial.tileRegisters, schedule.warps * kLanes, grid.target->name,
                    schedule.registers))
        .help("use smaller tiles");
}

std::string shortage(const GridContext &grid, const Trial &trial) {
  Diagnostics found;
  checkRegisters(GridContext(*grid.op, *grid.kernel, *grid.target, found), trial);
  if (found.hasErrors()) return found.all().front().text;
  if (trial.fitsShared) return {};
  return fmt::format("an SM would need {} bytes of shared memory",
                     trial.sharedBytes * trial.schedule.ctas);
}

} // namespace tkc::passes
