// Whether tensors share memory. The answers are exact, so interleaved slices of one buffer do not
// overlap; but strides too tangled to decide quickly count as overlapping.
#pragma once

#include "interp/Host.h"

namespace tkc::interp {

bool overlap(const DeviceTensor &a, const DeviceTensor &b);

/// Whether two indices reach the same element.
bool overlapsItself(const TensorGeometry &geometry);

} // namespace tkc::interp
