// Masks, in the one form that passes know: a `select` between a tile and what replaces it.
#pragma once

#include "analysis/GridContext.h"

namespace tkc::passes {

/// Which operand of a `select` is the tile that its mask keeps: 1 or 2. None unless the other is a
/// splat, or that tile with a splat added or multiplied in.
std::optional<size_t> keptOperand(const Op &select);

/// Whether each of an access's indices is an i32 scalar.
bool hasPlainIndices(const Access &access);

/// What `load`, which has plain indices, gives if `tile` is what lies at its place: the fill where
/// an element is masked or outside the tensor.
Value *withFill(Builder &builder, const Op &load, Value *tile);

/// Whether a tile of bools comes from scalars and integer coordinates alone.
bool followsFromIndices(Value *mask);

} // namespace tkc::passes
