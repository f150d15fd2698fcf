// Which CUDA context a caller's stream belongs to.
#pragma once

#include "launch/devices/CudaDriver.h"

namespace tkc::launch {

/// It is usually the card's primary context, but a program may make another current, such as a
/// green context, which has some of the SMs and a default stream of its own.
struct StreamContext {
  /// Null if the stream has none, like the default stream of a thread that has not used CUDA.
  CUcontext handle = nullptr;
  /// Unlike the handle, it is never used again. It is 0 for a context that is known as primary.
  uint64_t id = 0;

  /// For a stream that is to serve this card. Quick enough for every launch.
  static StreamContext of(CUstream stream, int ordinal);
  /// Spares later launches a question to the driver. The context has to be retained for good.
  static void notePrimary(CUcontext handle, int ordinal);
};

} // namespace tkc::launch
