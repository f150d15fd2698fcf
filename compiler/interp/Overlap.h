// Whether tensors share memory. The answers are exact, so interleaved slices of one buffer do not
// overlap; but strides too tangled to decide quickly count as overlapping.
#pragma once

#include "interp/Host.h"
#include "tk/geometry.h"

namespace tkc::interp {

/// The tensor as the runtime describes it, so that tkc and generated launchers decide alike.
tk::Geometry runtimeGeometry(const DeviceTensor &tensor);

bool overlap(const DeviceTensor &a, const DeviceTensor &b);

/// Whether two indices reach the same element.
bool overlapsItself(const TensorGeometry &geometry);

} // namespace tkc::interp
