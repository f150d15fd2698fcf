#include "launch/devices/StreamContext.h"

#include <array>
#include <atomic>

namespace tkc::launch {
namespace {

/// By ordinal. Cards may share a place, since another card's context also leads to the primary one.
std::array<std::atomic<CUcontext>, 64> primaries;

} // namespace

StreamContext StreamContext::of(CUstream stream, int ordinal) {
  const CudaDriver *driver = CudaDriver::getIfUsable();
  if (!driver) return {};
  CUcontext handle = nullptr;
  const CUresult status =
      stream ? driver->streamContext(stream, &handle) : driver->currentContext(&handle);
  if (status != CUDA_SUCCESS || !handle) return {};
  unsigned long long id = 0;
  if (handle != primaries[ordinal % primaries.size()] &&
      driver->contextId(handle, &id) != CUDA_SUCCESS)
    return {};
  return {handle, id};
}

void StreamContext::notePrimary(CUcontext handle, int ordinal) {
  primaries[ordinal % primaries.size()] = handle;
}

} // namespace tkc::launch
