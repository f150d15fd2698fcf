// Rounds to tf32 as a tile is loaded, which TMA does for nothing. A product can then read the tile
// where it lands. A load rounds ties to even and a cast away from zero, so only operands qualify.
//
//   %x = load %a : f32[128, 32]         %r = parameter ... : tensor<tf32[?, ?]>    the same tensor
//   %t = cast %x : tf32[128, 32]   =>   %t = load %r : tf32[128, 32]
//
// Needs: nothing. Ensures: nothing more.
#include "transform/Transforms.h"

namespace tkc::passes {
namespace {

using enum OpKind;

/// The cast to tf32 that is all that becomes of `tile`, perhaps after a transpose; or null.
Op *soleRounding(const Value *tile) {
  if (tile->uses().size() != 1) return nullptr;
  Op *user = tile->uses().front().op;
  if (user->is(Permute)) return soleRounding(user->result());
  return user->is(Cast) && user->result()->type.element == ElementType::TF32 ? user : nullptr;
}

bool isOnlyMultiplied(const Value *tile) {
  return llvm::all_of(tile->uses(), [](ir::Use use) {
    return use.op->is(Matmul) || (use.op->is(Permute) && isOnlyMultiplied(use.op->result()));
  });
}

/// Nothing writes an input, so a second name for it hides no dependence.
Value *asTf32(Value *tensor) {
  Op &parameter = *tensor->def();
  const Op *next = parameter.next();
  if (next->is(Parameter) && next->attrs == parameter.attrs) return next->result();
  ir::ValueMap map;
  Value *rounded = Builder::after(&parameter).clone(parameter, map)->result();
  rounded->type.element = ElementType::TF32;
  return rounded;
}

} // namespace

void roundLoads(GridContext &grid) {
  for (Op *load : ir::collect(grid.body(), Load)) {
    const ir::Parameter *parameter = grid.kernel->parameterOf(load->operand(0));
    if (!parameter || parameter->direction != ir::Parameter::Direction::In || parameter->across ||
        load->result()->type.element != ElementType::F32 || !load->result()->type.isTile() ||
        Access::of(*load).data)
      continue;
    Op *cast = soleRounding(load->result());
    if (!cast || !isOnlyMultiplied(cast->result())) continue;
    load->setOperand(0, asTf32(load->operand(0)));
    for (Value *tile = load->result(); tile != cast->result();
         tile = tile->uses().front().op->result())
      tile->type.element = ElementType::TF32;
    cast->replaceWith(cast->operand(0));
  }
}

} // namespace tkc::passes
