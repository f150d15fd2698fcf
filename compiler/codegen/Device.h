// Prints the device functions of lowered kernels.
#pragma once

#include "ir/Kernel.h"
#include "targets/Target.h"

namespace tkc::codegen {

struct DeviceOptions {
  /// Writes `#line` directives, so that PTX and profilers name .tk lines.
  bool lineDirectives = false;
};

/// CUDA C++ for nvcc or NVRTC: the `#include` of the device runtime, the matrix instructions that
/// the kernels use, and one `extern "C" __global__` function for each grid.
std::string printDevice(llvm::ArrayRef<const ir::Kernel *> kernels, const Target &target,
                        const DeviceOptions &options);

} // namespace tkc::codegen
