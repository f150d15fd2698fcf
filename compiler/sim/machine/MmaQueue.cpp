#include "sim/machine/MmaQueue.h"

#include "sim/machine/Cluster.h"

#include <fmt/format.h>

namespace tkc::sim {

void MmaQueue::reset(size_t rows) {
  *this = {};
  registers.resize(rows);
}

void MmaQueue::wait(Warp &warp, uint32_t newest) {
  if (openGroup > newest) retired = std::max(retired, openGroup - 1 - newest);
  for (; !reads.empty() && reads[0].first <= retired; reads.pop_front()) {
    Access &access = warp.cluster.log[reads[0].second];
    access.pending = 0;
    access.done = warp.now();
  }
}

bool MmaQueue::reportInFlight(Warp &warp, const Register &held, const char *verb) const {
  const bool isResult = held.writer > retired;
  warp.fail("register-race",
            fmt::format("{} {} {} of a wgmma that may still be running", warp.name(), verb,
                        isResult ? "an accumulator" : "an A register"));
  warp.note(held.mmaPc, (isResult ? held.writer : held.reader) == openGroup
                            ? "the wgmma, which no `wgmma.commit_group` has followed"
                            : "the wgmma, which no `wgmma.wait_group` has retired");
  return false;
}

bool MmaQueue::checkFenced(Warp &warp, const Register &used) const {
  if (used.fencesAtWrite < fences) return true;
  warp.fail("missing-fence",
            fmt::format("{} needs a `wgmma.fence` before this wgmma", warp.name()));
  if (used.writePc) warp.note(used.writePc, "one of its registers was written here");
  return false;
}

bool MmaQueue::issue(Warp &warp, llvm::ArrayRef<Operand> accumulators, llvm::ArrayRef<Operand> a,
                     uint32_t shape, AccessId sharedReads) {
  if (registers.empty()) return true;
  if (sharedReads) reads.emplace_back(openGroup, sharedReads);
  for (const Operand operand : a) {
    if (operand.constant) continue;
    Register &used = registers[operand.row];
    if (used.writer > retired) return reportInFlight(warp, used, "multiplies");
    if (!checkFenced(warp, used)) return false;
    used.reader = openGroup;
    used.mmaPc = warp.pc;
  }
  for (const Operand operand : accumulators) {
    Register &used = registers[operand.row];
    if (used.reader > retired || (used.writer > retired && used.shape != shape))
      return reportInFlight(warp, used, "accumulates, in another shape, into");
    if (!checkFenced(warp, used)) return false;
    used.writer = openGroup;
    used.shape = shape;
    used.mmaPc = warp.pc;
  }
  return true;
}

bool MmaQueue::check(Warp &warp, const Instruction &instruction) {
  if (registers.empty() || instruction.kind == Instruction::AsyncMma) return true;
  // ptxas gives both sides of such a copy one register, so it is only another name for the value.
  if (instruction.kind == Instruction::Copy) {
    const Operand from = instruction.sources[0];
    registers[instruction.dests[0].row] = from.constant ? Register{} : registers[from.row];
    return true;
  }
  for (const Operand operand : instruction.sources)
    if (!operand.constant && registers[operand.row].writer > retired)
      return reportInFlight(warp, registers[operand.row], "reads");
  for (const Operand operand : instruction.dests) {
    Register &used = registers[operand.row];
    if (std::max(used.writer, used.reader) > retired) return reportInFlight(warp, used, "writes");
    used.fencesAtWrite = fences;
    used.writePc = warp.pc;
  }
  return true;
}

} // namespace tkc::sim
