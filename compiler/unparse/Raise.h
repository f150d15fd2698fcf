// Rewrites loops and accesses into the forms that the language can spell.
#pragma once

#include "ir/Access.h"

namespace tkc::unparse {

/// The result is only for printing, since two things change their meaning:
///
/// - The count of each `for` and `parallel` is a `trip_count`, and its block takes the variable in
///   place of the iteration. A `for` with {reverse} counts down.
/// - A window is the view `offset:end`, from whose start its index counts.
///
/// Also, an access walks its dims in the order of its axes, an atomic has no mask, and a branch
/// that holds a grid has no results.
void raise(ir::Block &body);

/// The dims that an access's index tiles span, from the first up to the second.
std::pair<int, int> gatheredDims(const ir::Access &access, int rank);

/// The tile that `value` is a broadcast of, or else `value`.
ir::Value *unstretched(ir::Value *value);

} // namespace tkc::unparse
