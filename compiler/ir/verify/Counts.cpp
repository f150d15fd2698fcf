// A grid may wait only for one that is sure to have started.
#include "ir/verify/Checks.h"

#include "llvm/ADT/STLExtras.h"

namespace tkc::ir {

std::optional<Violation> checkAwaitedCounts(const Op &grid) {
  const std::vector<Op *> awaits = collect(grid.body(), OpKind::AwaitCount);
  const auto counts = [&](const Op &other, const Op &await) {
    return other.is(OpKind::Grid) && llvm::any_of(await.operand(0)->uses(), [&](Use use) {
             return use.op->is(OpKind::CountItem) && other.contains(use.op);
           });
  };
  for (const Op *await : awaits) {
    const Op *earlier = grid.previous();
    while (earlier && !counts(*earlier, *await) && !grid.has(Attr::Beside))
      earlier = earlier->previous();
    if (!earlier || !counts(*earlier, *await))
      return violationAt(*await, grid.has(Attr::Beside)
                                     ? "must wait for the grid just before its own"
                                     : "must wait for an earlier grid");
  }
  return std::nullopt;
}

} // namespace tkc::ir
