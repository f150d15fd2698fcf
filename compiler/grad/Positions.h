// How the indices of accesses relate to the positions of variables.
//
//   grid l in tiles(L, 128) { for r in range(3) { ... x[l + r] ... } }
//
// The axis of `x` follows `l`, with a shift of `r`.
#pragma once

#include "analysis/Affine.h"
#include "grad/Nest.h"

namespace tkc::grad {

inline Affine formOf(Value *scalar) { return *AffineForms().of(scalar); }
/// `a + factor * b`.
Affine plus(Affine a, const Affine &b, int64_t factor = 1);
Value *emit(Maths &b, const Affine &form);
inline bool isZero(const Affine &form) { return form.terms.empty() && form.constant == 0; }
/// The block arguments that its terms are computed from.
llvm::SmallVector<Value *> argumentsBehind(const Affine &form);
/// The operands of a tree of `min` or of `max`.
Values termsOf(Value *bound, OpKind kind);

/// How far the index along this axis is from the variable's position, if it moves with it by
/// exactly the length of the access. A loop that counts down has the same positions.
std::optional<Affine> shiftOf(const Op &access, size_t axis, Variable variable);
bool isNeverNegative(const Affine &form);
/// Whether `a >= b` for certain.
bool isAtLeast(Value *a, Value *b);
/// Whether `count * step >= extent` for certain.
bool spansInSteps(Value *count, int64_t step, Value *extent);
/// Whether the variable starts at 0, and stops at `extent` or later.
bool spansExtent(Variable variable, Value *extent);
/// The same, but the padding of its last tile counts too.
bool tilesSpanExtent(Variable variable, Value *extent);
/// Adds `distance` to the position that everything in the variable's block sees. Unless all that
/// uses the index is a multiple of the position, `distance` must be a multiple of the size.
void movePosition(Maths &b, Variable variable, Value *distance);

} // namespace tkc::grad
