// Small buffers of zeros, for launches on one stream.
#pragma once

#include "launch/devices/CudaDriver.h"

#include <mutex>

namespace tkc::launch {

/// Many kernels need only a counter that starts at zero. To allocate and clear one costs the host
/// more than the launch does, so a pool hands out pieces in turn, and clears them all when it runs
/// out. The stream's order keeps that from overtaking a piece's user.
class ZeroPool {
public:
  static constexpr int64_t kLargestPiece = 1024;

  /// Null where a piece would not do: a graph that is being captured needs zeros at every replay.
  /// The stream's context must be current. A pool lasts as long as the process.
  static ZeroPool *of(const CudaDriver &driver, CUcontext context, CUstream stream);

  /// `use` gets the address of `bytes` zeros, and has to queue all its work on them before it
  /// returns.
  llvm::Error lend(int64_t bytes, CUstream stream, llvm::function_ref<llvm::Error(uint64_t)> use);

private:
  static constexpr int64_t kBytes = 128 << 10;

  const CudaDriver *driver_ = nullptr;
  uint64_t address_ = 0;
  int64_t used_ = kBytes;
  std::mutex mutex_;
};

} // namespace tkc::launch
