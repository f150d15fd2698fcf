// libcuda, which is loaded when it is needed, so that tkc also starts on a machine without it.
#pragma once

#include "support/Failure.h"

#include "llvm/ADT/Twine.h"

#include <cuda.h>

namespace tkc::launch {

struct CudaDriver {
#define TK_CUDA(member, symbol) decltype(&symbol) member;
#include "launch/devices/CudaDriver.def"
#undef TK_CUDA
  /// Null before CUDA 12.4, which has no green contexts either.
  decltype(&cuCtxGetDevResource) contextResource;

  /// Loaded and started once. Fails if there is no driver, or it has no card.
  static llvm::Expected<const CudaDriver &> get();
  /// The same, or null. Quick enough for every launch.
  static const CudaDriver *getIfUsable();
  /// Whether there is a libcuda at all, working or not.
  static bool isInstalled();

  /// Success for `CUDA_SUCCESS`; else "`what`: the driver's words".
  llvm::Error check(CUresult status, const llvm::Twine &what, const llvm::Twine &help = {}) const;
};

} // namespace tkc::launch
