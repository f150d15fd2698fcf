// Products of `scaled` loads that the tensor cores take as they lie in memory.
#pragma once

#include "analysis/GridContext.h"

namespace tkc::passes {

/// For each such matmul, its {packed} loads: left, right, and their scales. K is their last dim.
llvm::DenseMap<const Op *, Values> packScaledProducts(const GridContext &grid);

/// Makes each such matmul a sum of products of bf16, for a kernel that would not fit otherwise.
/// Each takes a part of K, so that no operand is ever widened whole.
void applyScalesFirst(GridContext &grid);

} // namespace tkc::passes
