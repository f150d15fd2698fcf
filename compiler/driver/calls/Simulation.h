// Replays plans in the simulator, on tensors in the host's memory.
#pragma once

#include "driver/calls/Plan.h"

namespace tkc::driver {

/// Copies the tensors to `simulator`, runs the plan, and copies the written ones back. `tensors`
/// has an entry for each of the kernel's parameters.
llvm::Error simulate(const Plan &plan, const ir::Kernel &kernel,
                     llvm::ArrayRef<interp::DeviceTensor> tensors, Device &simulator);

} // namespace tkc::driver
