// How a tile of indices, or a mask, varies over its dims.
#pragma once

#include "passes/GridContext.h"

namespace tkc::passes {

/// Whether it is a reshape that only adds or drops dims of extent 1.
bool addsUnitDims(const Op &op);

/// Whether `value`, which may be null or a scalar, is known to be the same all along `dim`.
bool constantAlong(const Value *value, int dim);

} // namespace tkc::passes
