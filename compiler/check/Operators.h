// Operators and elementwise functions, on operands of every kind.
#pragma once

#include "check/Fold.h"

namespace tkc::check {

Object unary(Emitter &emitter, const Operation &operation, const Operand &x);
Object binary(Emitter &emitter, const Operation &operation, const Operand &a, const Operand &b);
/// `where(condition, a, b)`.
Object select(Emitter &emitter, const Operand &condition, const Operand &a, const Operand &b,
              Location where);

} // namespace tkc::check
