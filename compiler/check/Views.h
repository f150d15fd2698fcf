// Views: each one is folded at once into the windows of ir/Access.h.
#pragma once

#include "check/Indexing.h"

namespace tkc::check {

/// `view tensor[indices]`.
Object makeView(Emitter &emitter, const Operand &tensor, Indices indices, Location where);
/// `tensor.T`.
Object transposeView(Emitter &emitter, const Operand &tensor, Location where);

/// An integer index as a scalar of a type that holds it; null for a negative constant.
ir::Value *scalarIndex(Emitter &emitter, const Operand &index, const Object &extent);

} // namespace tkc::check
