// The meaning of each elementwise op on one element. Folding, the interpreter and the host share
// it.
#pragma once

#include "ir/IR.h"

namespace tkc::ir {

enum class Fault : uint8_t { None, Overflow, DivisionByZero, ShiftCount, Step };

struct Evaluated {
  /// After a fault, what generated code gives: the wrapped value, or 0 for a division by zero.
  Bits bits = 0;
  Fault fault = Fault::None;
};

/// `op` is elementwise, and `operands` holds one element of each of its operands.
/// An op with {wrap} never faults.
Evaluated evaluate(const Op &op, llvm::ArrayRef<Bits> operands);

} // namespace tkc::ir
