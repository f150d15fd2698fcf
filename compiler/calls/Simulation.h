// Replays recordings in the simulator, on tensors in the host's memory.
#pragma once

#include "launch/Recorder.h"

namespace tkc::calls {

/// Copies the tensors to `simulator`, replays the recording, and copies the written ones back.
/// `tensors` has an entry for each of the kernel's parameters.
llvm::Error simulate(const launch::Recording &recording, const ir::Kernel &kernel,
                     llvm::ArrayRef<interp::DeviceTensor> tensors, launch::Device &simulator);

} // namespace tkc::calls
