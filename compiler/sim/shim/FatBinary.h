// Reads the device code that nvcc embeds in a host program.
#pragma once

#include "sim/Simulator.h"

namespace tkc::sim::shim {

/// The PTX for the newest architecture up to `architecture`. `image` is a fat binary, nvcc's
/// wrapper round one, or PTX text.
Result<std::string> extractPtx(const void *image, unsigned architecture);

} // namespace tkc::sim::shim
