#include "schedule/Trends.h"

#include "analysis/Slice.h"
#include "ir/Mma.h"

namespace tkc::passes {
namespace {

using enum OpKind;

bool followsPosition(const Op &loop, Value *term) {
  const std::optional<BackwardSlice> slice = backwardSlice(loop, term, [&](const Op &op) {
    return !op.is(Mma) && !(op.is(Load) && op.result()->type.isTile());
  });
  return slice && !slice->arguments.empty() &&
         llvm::all_of(slice->arguments, [](const Value *value) { return value->type.isScalar(); });
}

} // namespace

bool scoresMayClimb(const Op &update) {
  const Op &loop = *enclosingLoop(update);
  const auto addsTrend = [&](const Op &op) {
    if (op.is(Mma) && op.operands().size() > ir::MmaOp::kAccumulator)
      return followsPosition(loop, op.operand(ir::MmaOp::kAccumulator));
    return (op.is(Add) || op.is(Sub)) && isFloat(op.result()->type.element) &&
           op.result()->type.elements() > update.result()->type.elements() &&
           llvm::any_of(op.operands(), [&](Value *term) { return followsPosition(loop, term); });
  };
  return !backwardSlice(loop, update.operands(),
                        [&](const Op &op) { return !ir::isOrHolds(op, addsTrend); });
}

} // namespace tkc::passes
