// The derivative of each op that has no blocks and touches no tensor.
//
//   c = a @ b      da = dc @ b.T, db = a.T @ dc
#pragma once

#include "grad/Adjoint.h"

namespace tkc::grad {

/// What `gradient`, that of `op`'s result, gives its operand number `index`.
Adjoint gradientOfOperand(Maths &b, const Op &op, size_t index, const Adjoint &gradient);

} // namespace tkc::grad
