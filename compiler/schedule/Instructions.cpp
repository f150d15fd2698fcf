#include "schedule/Instructions.h"

namespace tkc::passes {
namespace {

using ir::Attr;
using ir::Op;
using enum ir::OpKind;

Instructions plainInstructions(const Op &op) {
  switch (op.kind) {
  case Exp2:
  case Log2:
  case Rsqrt:
  case FastTanh: return {1, 1};
  case Exp:
  case Log:
  case Sqrt:
  case Div: return {3, 1};
  case Call:
  case Erf:
  case Tanh:
  case Expm1:
  case Log1p:
  case Pow:
  case Sin:
  case Cos: return {10, 1};
  case FloorDiv:
  case CeilDiv:
  case Mod: return {8, 0};
  case Cast: return {bitWidth(op.operand(0)->type.element) <= 8 ? 1.5 : 0.7, 0};
  default: return {0.7, 0}; // Many fuse.
  }
}

} // namespace

Instructions instructionsFor(const Target &target, const Op &op) {
  // What tk/packed_f32.cuh takes for each element that it does by a polynomial.
  constexpr double kPolynomialInstructions = 7.5;
  if (op.is(Bitcast) && op.operand(0)->type == op.result()->type) return {0, 0};
  auto [instructions, special] = plainInstructions(op);
  if (op.is(Exp) || op.is(Exp2)) special /= target.rates.exponentialSpeedup;
  if (op.has(Attr::Packed)) instructions /= 2;
  const double share = static_cast<double>(op.integer(Attr::Polynomial)) / 8;
  return {instructions + share * (kPolynomialInstructions - 1), special * (1 - share)};
}

} // namespace tkc::passes
