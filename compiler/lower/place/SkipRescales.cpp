// Lets a warp skip `acc * f`, for an accumulator that a loop carries and a factor for each row,
// when a vote finds that all its factors are 1. That changes no result.
//
// Needs: layouts. Ensures: nothing more.
#include "ir/Mma.h"
#include "lower/Lowerings.h"

namespace tkc::passes {

void skipRescales(GridContext &grid) {
  constexpr int64_t kLeastSaving = 8; // Multiplications saved for each factor tested.
  for (Op *op : ir::collect(grid.body(), OpKind::Mma)) {
    const Value *accumulator = ir::MmaOp{*op}.accumulator();
    Op *scale = accumulator ? accumulator->definedBy(OpKind::Mul) : nullptr;
    if (!scale || !isFloat(accumulator->type.element)) continue;
    Value *carried = scale->operand(0), *factors = scale->operand(1);
    if (carried->def()) std::swap(carried, factors);
    if (carried->def() || !factors->definedBy(OpKind::Broadcast) ||
        factors->def()->operand(0)->type.elements() == 1 ||
        factors->def()->operand(0)->type.layout->registers() * kLeastSaving >
            accumulator->type.layout->registers())
      continue;
    scale->setOperands({carried, factors});
    scale->set(Attr::Vote, 1);
  }
}

} // namespace tkc::passes
