#include "driver/calls/StreamContext.h"

#include "driver/SharedLibrary.h"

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
  int (*ofStream)(cuda::Handle, cuda::Handle *) = nullptr;
  int (*id)(cuda::Handle, unsigned long long *) = nullptr;
  int (*currentDevice)(int *) = nullptr;
  /// From CUDA 12.4 on, as are green contexts.
  int (*resource)(cuda::Handle, Resource *, int) = nullptr;

  ContextApi() {
    SharedLibrary library("libcuda.so.1");
    library.bind(ofStream, "cuStreamGetCtx");
    library.bind(id, "cuCtxGetId");
    library.bind(currentDevice, "cuCtxGetDevice");
    library.bind(resource, "cuCtxGetDevResource");
  }
};

const ContextApi &api() {
  static const ContextApi loaded;
  return loaded;
}

} // namespace

StreamContext StreamContext::of(void *stream) {
  const ContextApi &driver = api();
  cuda::Handle handle = nullptr;
  unsigned long long id = 0;
  if (!driver.ofStream || !driver.id ||
      driver.ofStream(static_cast<cuda::Handle>(stream), &handle) != 0 ||
      driver.id(handle, &id) != 0)
    return {};
  return {handle, id};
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
