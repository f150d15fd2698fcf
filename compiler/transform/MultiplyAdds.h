// The products that no single matrix instruction makes: those of f32, and those too small for one.
#pragma once

#include "analysis/GridContext.h"

namespace tkc::passes {

/// Whether the matrices of a product would be nearly all padding in a matrix instruction.
bool isTinyProduct(const Op &matmul);

/// `initial + left @ right` without the tensor cores, for operands of rank 2 or 3.
Value *multiplyAdd(Builder &builder, Value *left, Value *right, Value *initial);

/// Whether a product of f32 gains by `multiplyInParts`.
bool gainsByParts(const Op &matmul, const Target &target);

/// `initial + left @ right` for matrices of f32, as accurate as multiply-adds, from six products of
/// bf16. `initial` may be null.
Value *multiplyInParts(Builder &builder, Value *left, Value *right, Value *initial);

/// Whether it is the branch by which that falls back on multiply-adds, which is hardly ever taken.
bool fallsBackFromParts(const Op &branch);

/// Takes the transposes off an operand. Returns it, and which of its dims is K.
std::pair<Value *, int64_t> untransposed(Value *operand, int64_t depthDim);

} // namespace tkc::passes
