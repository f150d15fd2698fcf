// A libcuda that runs nothing and prints what it is asked. By its clock a
// launch takes 100 us, or 50 us if it has MOCK_FAST_THREADS threads.
#include <cuda.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <unistd.h>
#include <vector>

namespace {

int setting(const char *name, int otherwise) {
  const char *text = std::getenv(name);
  return text ? static_cast<int>(std::strtol(text, nullptr, 10)) : otherwise;
}

CUresult outcome(const char *name) { return static_cast<CUresult>(setting(name, CUDA_SUCCESS)); }

template <typename T> CUresult give(T *to, T value) {
  *to = value;
  return CUDA_SUCCESS;
}

void *host(CUdeviceptr address) { return reinterpret_cast<void *>(address); }

constexpr size_t kMemoryBytes = 16 << 20;
constexpr int kSharedBytes = 228 << 10;
float milliseconds = 0;
int loads = 0;
unsigned char *lastFilled = nullptr;
thread_local const CUtensorMap *lastMap = nullptr;

/// The primary context of card `n` is the number `n + 1`. With 100 added, it is a green context of
/// 16 SMs there. The last of the stack is current.
thread_local std::vector<CUcontext> contexts = {nullptr};

/// A function is only the number of shared bytes that it is allowed.
int &allowedSharedBytes(CUfunction function) { return *reinterpret_cast<int *>(function); }

} // namespace

CUresult cuInit(unsigned) { return outcome("MOCK_INIT"); }
CUresult cuDriverGetVersion(int *version) {
  return give(version, setting("MOCK_VERSION", CUDA_VERSION));
}
CUresult cuGetErrorName(CUresult, const char **name) { return give(name, "MOCK_ERROR"); }
CUresult cuGetErrorString(CUresult, const char **text) { return give(text, "as asked"); }
CUresult cuDeviceGetCount(int *count) { return give(count, setting("MOCK_CARDS", 1)); }
CUresult cuDeviceGet(CUdevice *device, int ordinal) { return give(device, ordinal); }
CUresult cuDevicePrimaryCtxRelease(CUdevice) { return CUDA_SUCCESS; }
CUresult cuCtxSetCurrent(CUcontext context) { return give(&contexts.back(), context); }
CUresult cuCtxGetCurrent(CUcontext *context) { return give(context, contexts.back()); }
CUresult cuModuleUnload(CUmodule) { return CUDA_SUCCESS; }
CUresult cuModuleGetFunction(CUfunction *function, CUmodule, const char *) {
  return give(function, reinterpret_cast<CUfunction>(new int(48 << 10)));
}
CUresult cuStreamSynchronize(CUstream) { return CUDA_SUCCESS; }
CUresult cuStreamCreate(CUstream *stream, unsigned) {
  static CUdeviceptr made = 0;
  return give(stream, static_cast<CUstream>(host(++made)));
}
CUresult cuStreamDestroy(CUstream) { return CUDA_SUCCESS; }
CUresult cuCtxEnablePeerAccess(CUcontext, unsigned) { return outcome("MOCK_PEER_ACCESS"); }

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
  return give(context, static_cast<CUcontext>(host(device + 1)));
}

CUresult cuCtxGetId(CUcontext context, unsigned long long *id) {
  return give(id, reinterpret_cast<unsigned long long>(context));
}
CUresult cuCtxGetDevice(CUdevice *device) {
  return give(device, static_cast<CUdevice>(reinterpret_cast<size_t>(contexts.back()) % 100 - 1));
}
CUresult cuCtxGetDevResource(CUcontext, CUdevResource *resource, CUdevResourceType type) {
  return type == CU_DEV_RESOURCE_TYPE_SM ? give(&resource->sm.smCount, 16U)
                                         : CUDA_ERROR_INVALID_VALUE;
}
/// Every stream behaves as the default one.
CUresult cuStreamGetCtx(CUstream, CUcontext *context) {
  return contexts.back() ? give(context, contexts.back()) : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuCtxPushCurrent(CUcontext context) { return give(&contexts.emplace_back(), context); }

CUresult cuCtxPopCurrent(CUcontext *context) {
  *context = contexts.back();
  contexts.pop_back();
  return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream, CUstreamCaptureStatus *status) {
  return give(status, static_cast<CUstreamCaptureStatus>(setting("MOCK_CAPTURING", 0)));
}
CUresult cuStreamGetId(CUstream stream, unsigned long long *id) {
  return give(id, reinterpret_cast<unsigned long long>(stream));
}
CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *) { return CUDA_SUCCESS; }

CUresult cuDeviceGetName(char *name, int size, CUdevice) {
  std::snprintf(name, size, "Mock Card%s", setting("MOCK_OTHER_CARD", 0) ? " 2" : "");
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice) {
  const int capability = setting("MOCK_CAPABILITY", 90);
  switch (attribute) {
  case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return give(value, capability / 10);
  case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return give(value, capability % 10);
  case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return give(value, setting("MOCK_SMS", 132));
  case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR: return give(value, kSharedBytes);
  case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE: return give(value, 1 << 10);
  case CU_DEVICE_ATTRIBUTE_CLOCK_RATE: return give(value, 1'000'000);
  case CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE: return give(value, 500'000);
  case CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH: return give(value, 800);
  default: return CUDA_ERROR_INVALID_VALUE;
  }
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
  if (bytes == 0) return CUDA_ERROR_INVALID_VALUE;
  if (bytes > kMemoryBytes) return CUDA_ERROR_OUT_OF_MEMORY;
  return give(address, reinterpret_cast<CUdeviceptr>(std::aligned_alloc(256, (bytes | 255) + 1)));
}

CUresult cuMemFree(CUdeviceptr address) {
  std::free(host(address));
  return CUDA_SUCCESS;
}

CUresult cuMemGetInfo(size_t *free, size_t *total) {
  *free = *total = kMemoryBytes;
  return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t bytes) {
  std::memcpy(host(to), from, bytes);
  return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t bytes) {
  std::memcpy(to, host(from), bytes);
  return outcome("MOCK_DOWNLOAD");
}

CUresult cuMemsetD8Async(CUdeviceptr address, unsigned char byte, size_t bytes, CUstream) {
  lastFilled = static_cast<unsigned char *>(std::memset(host(address), byte, bytes));
  return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream) {
  std::memcpy(host(to), host(from), bytes);
  return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize() { return CUDA_SUCCESS; }
CUresult cuEventQuery(CUevent) { return CUDA_ERROR_NOT_READY; }
CUresult cuEventCreate(CUevent *event, unsigned) {
  return give(event, reinterpret_cast<CUevent>(new float));
}
CUresult cuEventDestroy(CUevent event) {
  delete reinterpret_cast<float *>(event);
  return CUDA_SUCCESS;
}
CUresult cuEventRecord(CUevent event, CUstream) {
  return give(reinterpret_cast<float *>(event), milliseconds);
}
// Drivers keep the first version, which is the only one before CUDA 12.8.
#undef cuEventElapsedTime
extern "C" CUresult cuEventElapsedTime(float *elapsed, CUevent start, CUevent end) {
  return give(elapsed, *reinterpret_cast<float *>(end) - *reinterpret_cast<float *>(start));
}

CUresult cuModuleLoadData(CUmodule *, const void *image) {
  if (++loads == setting("MOCK_INTERRUPT_AT_LOAD", 0)) {
    kill(getpid(), SIGINT);
    usleep(500'000); // Another thread takes the signal.
  }
  if (std::memcmp(image, "//", 2) == 0) {
    std::fputs("assembling PTX\n", stderr);
    return CUDA_SUCCESS;
  }
  return std::memcmp(image, "\177ELF", 4) == 0 ? outcome("MOCK_LOAD") : CUDA_ERROR_INVALID_IMAGE;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) return CUDA_ERROR_INVALID_VALUE;
  return give(&allowedSharedBytes(function), value);
}

/// With one CTA on each SM, this gives the answers of an H200: 66 pairs, 30 fours and 15 eights.
CUresult cuOccupancyMaxActiveClusters(int *clusters, CUfunction function,
                                      const CUlaunchConfig *config) {
  const int bytes = static_cast<int>(config->sharedMemBytes);
  if (bytes > allowedSharedBytes(function) || !contexts.back() || config->numAttrs != 1)
    return CUDA_ERROR_INVALID_VALUE;
  const int size = static_cast<int>(config->attrs[0].value.clusterDim.x);
  *clusters = 0;
  for (const int smsInGroup : {18, 18, 18, 18, 18, 16, 16, 10})
    *clusters += smsInGroup * (kSharedBytes / (bytes + 1024)) / size;
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **, void **) {
  if (static_cast<int>(config->sharedMemBytes) > allowedSharedBytes(function) || !contexts.back())
    return CUDA_ERROR_INVALID_VALUE;
  const int threads = static_cast<int>(config->blockDimX);
  if (threads == setting("MOCK_REFUSED_THREADS", 0)) return CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES;
  if (threads == setting("MOCK_WRONG_THREADS", 0)) std::memset(lastFilled, 0, 4);
  milliseconds += threads == setting("MOCK_FAST_THREADS", 0) ? 0.05F : 0.1F;
  if (setting("MOCK_QUIET", 0)) return CUDA_SUCCESS;
  std::fprintf(stderr, "launch ctas=%u threads=%u shared_bytes=%u",
               config->gridDimX * config->gridDimY * config->gridDimZ,
               config->blockDimX * config->blockDimY * config->blockDimZ, config->sharedMemBytes);
  for (unsigned i = 0; i < config->numAttrs; ++i) {
    const auto &[id, padding, value] = config->attrs[i];
    if (id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
      std::fprintf(stderr, " cluster=%u",
                   value.clusterDim.x * value.clusterDim.y * value.clusterDim.z);
    if (id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)
      std::fprintf(stderr, " early=%d", value.programmaticStreamSerializationAllowed);
  }
  if (lastMap) std::fprintf(stderr, " bit85=%d", static_cast<int>(lastMap->opaque[1] >> 21 & 1));
  lastMap = nullptr;
  std::fprintf(stderr, " card=%zu stream=%zu\n", reinterpret_cast<size_t>(contexts.back()) - 1,
               reinterpret_cast<size_t>(config->hStream));
  return CUDA_SUCCESS;
}

CUresult cuTensorMapEncodeTiled(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank, void *,
                                const cuuint64_t *extents, const cuuint64_t *strides,
                                const cuuint32_t *, const cuuint32_t *steps,
                                CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
  if (reinterpret_cast<uintptr_t>(map) % 64 != 0 || steps[0] != 1 ||
      interleave != CU_TENSOR_MAP_INTERLEAVE_NONE || fill != CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE ||
      promotion != CU_TENSOR_MAP_L2_PROMOTION_L2_128B)
    return CUDA_ERROR_INVALID_VALUE;
  lastMap = static_cast<CUtensorMap *>(std::memset(map, 0xFF, sizeof *map));
  if (type == CU_TENSOR_MAP_DATA_TYPE_BFLOAT16 && rank == 2 &&
      swizzle == CU_TENSOR_MAP_SWIZZLE_128B)
    std::fprintf(stderr, "swizzled bf16 map of %zu by %zu, stride %zu\n", size_t{extents[0]},
                 size_t{extents[1]}, size_t{strides[0]});
  return CUDA_SUCCESS;
}
