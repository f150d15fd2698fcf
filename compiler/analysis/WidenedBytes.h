// Whether an operand of an MMA is widened from elements of 8 bits, as quantised weights are.
#pragma once

#include "ir/IR.h"

namespace tkc::passes {

/// The tile of bytes that a 16-bit `operand` is made from, element by element; or null.
const ir::Value *widenedBytes(const ir::Value *operand);

} // namespace tkc::passes
