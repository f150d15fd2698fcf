// The meaning of each elementwise op on one element. Folding, the interpreter and the host share
// it.
#pragma once

#include "ir/IR.h"

#include <cmath>

namespace tkc::ir {

enum class Fault : uint8_t { None, Overflow, DivisionByZero, ShiftCount, Step };

struct Evaluated {
  /// After a fault, what generated code gives: the wrapped value, or 0 for a division by zero.
  Bits bits = 0;
  Fault fault = Fault::None;
};

/// `op` is elementwise, but no `call`, and `operands` holds one element of each of its operands.
/// An op with {wrap} never faults.
Evaluated evaluate(const Op &op, llvm::ArrayRef<Bits> operands);

// Parts of `evaluate`, for loops over many floats.

/// These pass NaN on, and count -0 as less than +0.
template <class Float> Float minimum(Float a, Float b) {
  return a < b || std::isnan(a) || (a == b && std::signbit(a)) ? a : b;
}
template <class Float> Float maximum(Float a, Float b) {
  return a > b || std::isnan(a) || (a == b && std::signbit(b)) ? a : b;
}

/// For `exp`, `sqrt`, `floor` and the like; null for any other op. It works in doubles, so that the
/// result in f32 is the correctly rounded one or its neighbour.
using MathsFunction = double (*)(double);
MathsFunction mathsFunction(OpKind kind);

} // namespace tkc::ir
