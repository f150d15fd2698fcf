// The parts of `legalize` that rewrite sorts and gathers.
#pragma once

#include "analysis/GridContext.h"

namespace tkc::passes {

/// Leaves only sorts of unsigned keys, upwards, which give no more of each line than is used.
///
///   argsort(x)[:, :8]   =>   the low bits of sort(key(x) << 32 | iota), of length 8
///
/// A gather from `x` by those indices takes its values from the keys.
void expandSorts(const GridContext &grid);

/// One element of each line is picked by a reduction. More are looked up in shared memory.
void expandGather(Op &gather);

} // namespace tkc::passes
