#include "schedule/Resources.h"

#include "analysis/RegisterPressure.h"

#include <fmt/format.h>

namespace tkc::passes {

void budgetRegisters(const Target &target, Schedule &schedule, int64_t loaderRegisters) {
  const int64_t each = registersAtLaunch(target, schedule);
  schedule.registers = schedule.loaderRegisters =
      std::min<int64_t>(each, target.maxRegistersPerThread);
  if (!schedule.hasRoles() || !target.movesRegisters || each >= target.maxRegistersPerThread ||
      each <= loaderRegisters)
    return;
  const int64_t groups = schedule.allMathWarps() / kWarpgroup, total = each * (groups + 1);
  schedule.registers = roundDownRegisters(
      std::min<int64_t>((total - loaderRegisters) / groups, target.maxRegistersPerThread));
  schedule.loaderRegisters = std::min(total - groups * schedule.registers, each);
}

bool launches(const Target &target, const Schedule &schedule) {
  constexpr int64_t kLeastRegisters = 40;
  return warpsWithRoles(schedule) <= target.maxWarpsPerCta && schedule.registers >= kLeastRegisters;
}

void checkRegisters(const GridContext &grid, const Trial &trial) {
  constexpr int64_t kMostSpilled = 2048;
  const Schedule &schedule = trial.schedule;
  if (!trial.fitsShared || trial.lacksColumns) return; // `allocate` names the real cause.
  for (const Op *op : ir::collect(grid.body(), OpKind::Mma)) {
    const Schedule::MmaChoice &choice = schedule.mma(*op);
    const Type &type = op->result()->type;
    const int64_t each = type.elements() / (choice.rowParts * choice.columnParts *
                                            grid.target->mma.groupWarps * kLanes);
    if (schedule.tensorMemory || each + kRegistersBesideTiles <= schedule.registers) continue;
    grid.diagnostics
        ->error(op->location, "out-of-registers",
                fmt::format("this product's {} result needs {} registers in each of {} threads; {} "
                            "leaves them {}",
                            type.str(), each + kRegistersBesideTiles, schedule.warps * kLanes,
                            grid.target->name, schedule.registers))
        .help("use smaller tiles");
    return;
  }
  if (const int64_t held = trial.mmaRegisters + kRegistersBesideTiles; held > schedule.registers)
    grid.diagnostics
        ->error(trial.mmaLocation, "out-of-registers",
                fmt::format("this product and its left operand need {} registers in each of {} "
                            "threads; {} leaves them {}",
                            held, schedule.warps * kLanes, grid.target->name, schedule.registers))
        .help("use smaller tiles, or put the operand in `shared(...)`");
  else if (trial.tileRegisters > kMostSpilled)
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
  checkRegisters(grid.reportingTo(found), trial);
  if (found.hasErrors()) return found.all().front().text;
  if (trial.lacksColumns) return "the results would not fit in tensor memory";
  if (trial.fitsShared) return {};
  return fmt::format("an SM would need {} bytes of shared memory",
                     trial.sharedBytes * trial.schedule.ctas);
}

} // namespace tkc::passes
