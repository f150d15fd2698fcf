#pragma once

#include "ir/IR.h"
#include "targets/Target.h"

namespace tkc::passes {

/// Whether the tensor cores would keep fewer bits of this matmul's sum than it asks for. Such a
/// product must start from zero, so nothing may become its accumulator.
bool needsPromotion(const ir::Op &matmul, const Target &target);

} // namespace tkc::passes
