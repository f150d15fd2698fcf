#include "analysis/TensorCores.h"

#include "analysis/Origins.h"
#include "analysis/Slice.h"

namespace tkc::passes {

Obstacle whyNoTensorMemory(const GridContext &grid) {
  if (grid.target->tensorMemory.columns == 0) return "this GPU has none";
  if (hinted(*grid.op, HintKind::TensorMemory) == 0)
    return {"a hint says not to", "remove `tensor_memory = False`"};
  using ElementType::I8;
  for (const Op *op : ir::collect(grid.body())) {
    if (!op->is(OpKind::Matmul) && !op->is(OpKind::Mma)) continue;
    const ElementType element = op->operand(0)->type.element;
    if (isInteger(element) && !llvm::is_contained(grid.target->tensorMemory.mma.operandTypes, I8))
      return {"it takes no products of integers", "multiply `e4m3` or `bf16`"};
  }
  const Origins origins(grid);
  for (const Op *variable : grid.variables())
    if (origins.of(variable->operand(0)) & Origins::kData)
      return {
          "the number of items depends on a tile, which the role that issues products cannot see",
          "compute it from scalars, which read-only tensors may supply"};
  return {};
}

bool onlyMultiplies(const Block &block, bool mayRead) {
  const auto isTile = [](const Value *value) { return value->type.isTile(); };
  return ir::isLoop(*block.parent()) && llvm::all_of(block, [&](const Op &op) {
           if (op.is(OpKind::Mma) || op.is(OpKind::Yield) || (mayRead && op.is(OpKind::Read)))
             return true;
           if (!op.blocks().empty()) return isScalarWork(op);
           return llvm::none_of(op.results(), isTile) && llvm::none_of(op.operands(), isTile);
         });
}

} // namespace tkc::passes
