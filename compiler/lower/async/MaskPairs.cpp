// A mask that is the same in every iteration, on a tile that is then narrowed, is worked out once
// as bits. One instruction then clears two elements, where each took a comparison and a choice.
//
//   for { bf16(where(mask, x, 0)) }   =>   keep = where(mask, 0xffff, 0)
//                                          for { bf16(x) & keep }
//
// Needs: ordered blocks, so that the registers that are left are known. Ensures: nothing more.
#include "analysis/Liveness.h"
#include "analysis/RegisterPressure.h"
#include "analysis/Slice.h"
#include "lower/Lowerings.h"

namespace tkc::passes {
namespace {

using enum OpKind;
using enum ElementType;

bool isCheapStep(const Op &op) {
  return op.has(ir::kElementwise) || ir::isView(op) || op.is(Const);
}

/// The `where(mask, x, 0)` that `cast` alone reads and narrows in pairs, or null.
Op *narrowedChoice(const Op &cast) {
  const Type &type = cast.result()->type;
  Op *select = cast.operand(0)->definedBy(Select);
  const bool fits = select && type.isTile() && llvm::is_contained({BF16, F16}, type.element) &&
                    select->result()->type.element == F32 && type.layout->registers() % 2 == 0 &&
                    select->result()->uses().size() == 1 &&
                    ir::constantBits(select->operand(2)) == Bits{0} &&
                    llvm::none_of(cast.result()->uses(),
                                  [](ir::Use use) { return use.op->has(ir::kElementwise); });
  return fits ? select : nullptr;
}

void clearByBits(Op &loop, Op &cast, Op &select, llvm::ArrayRef<Op *> steps) {
  Type bits = cast.result()->type;
  bits.element = U16;
  Builder before(&loop), after = Builder::after(&cast);
  before.location = after.location = select.location;
  ir::ValueMap map;
  for (const Op *step : steps) before.clone(*step, map);
  Value *mask = map.lookup_or(select.operand(0), select.operand(0));
  Value *keep =
      before.value(Select, {mask, before.number(bits, 0xffff), before.number(bits, 0)}, bits);
  keep->name = "keep";

  Value *narrow = after.value(Cast, select.operand(1), cast.result()->type);
  Value *kept = after.value(And, {after.value(Bitcast, narrow, bits), keep}, bits);
  Value *result = after.value(Bitcast, kept, narrow->type);
  result->name = select.result()->name;
  cast.replaceWith(result);
}

} // namespace

void maskPairs(GridContext &grid) {
  if (!grid.schedule.multiplies()) return;
  const ir::Fusion fusion(grid.body());
  llvm::DenseMap<const Op *, int64_t> spare; // Registers, in each task; null is the whole item.
  const auto spareIn = [&](const Op *task) -> int64_t & {
    if (!spare.contains(task))
      spare[task] = (task ? task->integer(Attr::Registers) : grid.schedule.registers) -
                    RegisterPressure(task ? task->body() : grid.body(), fusion).peak() -
                    kRegistersBesideTiles;
    return spare[task];
  };
  for (Op *cast : ir::collect(grid.body(), Cast)) {
    Op *select = narrowedChoice(*cast), *loop = cast->parentOp();
    if (!select || !loop->is(For)) continue;
    const auto steps = invariantSlice(*loop, select->operand(0), isCheapStep);
    if (!steps) continue;
    int64_t &left = spareIn(cast->enclosing(Task));
    if (left < registersOf(cast->result())) continue;
    left -= registersOf(cast->result());
    clearByBits(*loop, *cast, *select, steps->ops.getArrayRef());
  }
  removeDeadCode(grid.body());
}

} // namespace tkc::passes
