// Warns of a forgotten `.T`, which the shapes cannot show where a tile is square.
#pragma once

#include "check/Tensors.h"

namespace tkc::check {

/// As in `a[m, k] @ b[n, k]`, or `q[m] @ k[n]`.
void warnOfCrossedProduct(Emitter &emitter, Location where, const Operand &a, const Operand &b);
/// As in `y[n, m] = x[m, n]`.
void warnOfCrossedWrite(Emitter &emitter, const Place &place, const Operand &value);

} // namespace tkc::check
