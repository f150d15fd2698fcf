#include "analysis/WidenedBytes.h"

namespace tkc::passes {
namespace {

const ir::Value *findBytes(const ir::Value *tile, int depth) {
  constexpr int kDeepest = 6;
  const ir::Op *op = tile->def();
  if (!op || !op->has(ir::kElementwise))
    return bitWidth(tile->type.element) == 8 && tile->type.element != ElementType::Bool &&
                   !tile->definedBy(ir::OpKind::Broadcast) && !tile->definedBy(ir::OpKind::Splat)
               ? tile
               : nullptr;
  if (depth < kDeepest)
    for (const ir::Value *operand : op->operands())
      if (const ir::Value *bytes = findBytes(operand, depth + 1)) return bytes;
  return nullptr;
}

} // namespace

const ir::Value *widenedBytes(const ir::Value *operand) {
  return bitWidth(operand->type.element) == 16 ? findBytes(operand, 0) : nullptr;
}

} // namespace tkc::passes
