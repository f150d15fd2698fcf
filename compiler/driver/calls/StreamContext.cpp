#include "driver/calls/StreamContext.h"

#include "driver/SharedLibrary.h"

#include <array>
#include <atomic>

namespace tkc::driver {
namespace {

constexpr int kSmResource = 1;

/// cuda.h's `CUdevResource`.
struct Resource {
  int type;
  uint8_t internal[92];
  uint32_t smCount;
  uint8_t rest[44];
};

struct ContextApi {
  int (*current)(cuda::Handle *) = nullptr;
  int (*ofStream)(cuda::Handle, cuda::Handle *) = nullptr;
  int (*id)(cuda::Handle, unsigned long long *) = nullptr;
  int (*currentDevice)(int *) = nullptr;
  /// From CUDA 12.4 on, as are green contexts.
  int (*resource)(cuda::Handle, Resource *, int) = nullptr;

  ContextApi() {
    SharedLibrary library("libcuda.so.1");
    library.bind(current, "cuCtxGetCurrent");
    library.bind(ofStream, "cuStreamGetCtx");
    library.bind(id, "cuCtxGetId");
    library.bind(currentDevice, "cuCtxGetDevice");
    library.bind(resource, "cuCtxGetDevResource");
  }
};

/// By ordinal. Cards may share a place, since another card's context also leads to the primary one.
std::array<std::atomic<cuda::Handle>, 64> primaries;

const ContextApi &api() {
  static const ContextApi loaded;
  return loaded;
}

} // namespace

StreamContext StreamContext::of(void *stream, int ordinal) {
  const ContextApi &driver = api();
  if (!driver.current || !driver.ofStream || !driver.id) return {};
  cuda::Handle handle = nullptr;
  const int status = stream ? driver.ofStream(static_cast<cuda::Handle>(stream), &handle)
                            : driver.current(&handle);
  if (status != 0 || !handle) return {};
  unsigned long long id = 0;
  if (handle != primaries[ordinal % primaries.size()] && driver.id(handle, &id) != 0) return {};
  return {handle, id};
}

void StreamContext::notePrimary(cuda::Handle handle, int ordinal) {
  primaries[ordinal % primaries.size()] = handle;
}

std::optional<int> StreamContext::currentDevice() {
  int device = 0;
  if (!api().currentDevice || api().currentDevice(&device) != 0) return std::nullopt;
  return device;
}

std::optional<int> StreamContext::smCount() const {
  alignas(8) Resource resource{};
  if (!api().resource || api().resource(handle, &resource, kSmResource) != 0) return std::nullopt;
  return resource.smCount;
}

} // namespace tkc::driver
