// Prints the device functions of lowered kernels.
#pragma once

#include "ir/Kernel.h"
#include "layout/SharedAccess.h"
#include "targets/Target.h"

namespace tkc::codegen {

struct DeviceOptions {
  /// Writes `#line` directives, so that PTX and profilers name .tk lines.
  bool lineDirectives = false;
  /// Leaves comments in the PTX, by which the simulator's reports name roles and buffers.
  bool labels = false;
  /// The functions are `static`, for a file whose launchers alone call them.
  bool internal = false;
  /// The file is compiled for other targets too, for which the functions only trap. It gets its
  /// imports once, from `printImports`.
  bool oneOfSeveral = false;
};

/// One line of device code, and the place in the program that it came from.
struct ListedLine {
  std::string text;
  Location location;
  bool quotesSource = false; ///< It is the comment that shows that place.
};

/// The device function of one lowered grid.
std::vector<ListedLine> listGrid(const ir::Kernel &kernel, const ir::Op &grid,
                                 const Target &target);

/// The place to show for `location`: a line of the prelude says less than the user's call of it.
Location shownPlace(Location location, const ir::Kernel &kernel);

/// The instructions that a `read` or `write` is printed as.
struct SharedMove {
  SharedAccess access;
  int64_t bankCycles = 0; ///< Of each.
};
SharedMove describeMove(const ir::Op &op, const Target &target);

/// The imported headers of `kernels`, and what adapts their functions.
std::string printImports(llvm::ArrayRef<const ir::Kernel *> kernels);

/// CUDA C++ for nvcc or NVRTC: the `#include` of the device runtime, the matrix instructions that
/// the kernels use, and one `extern "C" __global__` function for each grid.
std::string printDevice(llvm::ArrayRef<const ir::Kernel *> kernels, const Target &target,
                        const DeviceOptions &options);

} // namespace tkc::codegen
