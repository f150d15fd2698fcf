// What generated launchers do on a stream. It needs nvcc and the CUDA runtime, but not libcuda.
// Nothing here waits for the device, so a call can be captured in a graph.
#pragma once

#include "tk/host.h"
#include "tk/shared_memory.h"
#include "tk/steps.h"

#include <cuda_runtime.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <map>
#include <mutex>

namespace tk {

inline Status cuda_status(cudaError_t error, const char *what) {
  if (error == cudaSuccess) return {};
  static_cast<void>(cudaGetLastError()); // It is reported here, not to the caller's next check.
  return Status::failure(Status::Code::CudaError, "%s: %s", what, cudaGetErrorString(error));
}

/// The calling thread's device.
struct Card {
  /// Later ones work too, but are asked about on every call.
  static constexpr int kCached = 64;

  int ordinal = 0;
  int capability = 0; ///< Ten times the compute capability.
  int sm_count = 0;

  Status find() {
    TK_TRY(cuda_status(cudaGetDevice(&ordinal), "cannot use a GPU"));
    static std::atomic<int> cache[kCached];
    int packed = ordinal < kCached ? cache[ordinal].load(std::memory_order_relaxed) : 0;
    if (packed == 0) {
      int major = 0, minor = 0, sms = 0;
      TK_TRY(ask(cudaDevAttrComputeCapabilityMajor, major));
      TK_TRY(ask(cudaDevAttrComputeCapabilityMinor, minor));
      TK_TRY(ask(cudaDevAttrMultiProcessorCount, sms));
      packed = sms << 16 | (major * 10 + minor);
      if (ordinal < kCached) cache[ordinal].store(packed, std::memory_order_relaxed);
    }
    sm_count = packed >> 16;
    capability = packed & 0xFFFF;
    return {};
  }

  bool is_named(const char *name) const {
    thread_local int known = -1; // Asking takes milliseconds.
    thread_local cudaDeviceProp properties;
    if (known != ordinal)
      known = cuda_status(cudaGetDeviceProperties(&properties, ordinal), "") ? ordinal : -1;
    return known == ordinal && std::strcmp(properties.name, name) == 0;
  }

  /// The pool of default workspaces. The device's own gives its memory back at each
  /// synchronisation, and has to map it anew for the next call. This one keeps it, until another
  /// allocation needs it.
  Status workspace_pool(cudaMemPool_t &pool) const {
    static std::mutex mutex;
    static std::map<int, cudaMemPool_t> pools;
    const std::lock_guard<std::mutex> lock(mutex);
    if (pool = pools[ordinal]; pool) return {};
    cudaMemPoolProps properties{};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location.type = cudaMemLocationTypeDevice;
    properties.location.id = ordinal;
    uint64_t kept_bytes = UINT64_MAX;
    // In the usual mode, this would spoil a graph that is being captured.
    cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    static_cast<void>(cudaThreadExchangeStreamCaptureMode(&mode));
    cudaError_t error = cudaMemPoolCreate(&pool, &properties);
    if (error == cudaSuccess)
      error = cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &kept_bytes);
    static_cast<void>(cudaThreadExchangeStreamCaptureMode(&mode));
    if (error == cudaSuccess) pools[ordinal] = pool;
    return cuda_status(error, "cannot make a pool for workspaces");
  }

  Status ask(cudaDeviceAttr attribute, int &value) const {
    return cuda_status(cudaDeviceGetAttribute(&value, attribute, ordinal), "cannot query the GPU");
  }
};

/// A grid's device function.
struct DeviceFunction {
  const void *address;
  LaunchShape shape;
  /// A bit for each device on which its attributes are set.
  std::atomic<uint64_t> prepared{0};
};

/// Has the layout of the `tk::Tensor` that a device function takes.
template <int Rank> struct DeviceTensor {
  uint64_t address;
  int64_t strides[Rank];

  explicit DeviceTensor(const Geometry &tensor) : address(tensor.address) {
    std::copy_n(tensor.strides, Rank, strides);
  }
};

/// The same for `tk::Across`.
template <int Rank, int Ranks> struct DeviceAcross : DeviceTensor<Rank> {
  uint64_t slices[Ranks] = {};

  explicit DeviceAcross(const Geometry &tensor) : DeviceTensor<Rank>(tensor) {
    for (int peer = 0; tensor.slices && peer < Ranks; ++peer)
      slices[peer] = tensor.address_on(peer);
  }
};

namespace detail {

/// Null if the driver lacks it.
template <class Function> Function find_in_driver(const char *name) {
  void *function = nullptr;
#if CUDART_VERSION >= 12050
  static_cast<void>(cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault));
#else
  static_cast<void>(cudaGetDriverEntryPoint(name, &function, cudaEnableDefault));
#endif
  return reinterpret_cast<Function>(function);
}

inline cudaError_t allow_shared_bytes(const void *symbol, unsigned bytes) {
  const FunctionAttribute attribute = shared_memory_attribute(bytes);
  if (!is_oversized(bytes))
    return cudaFuncSetAttribute(symbol, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                attribute.value);
  // Runtimes before CUDA 13.4 do not know the attribute, so it goes straight to the driver.
  const auto set = find_in_driver<decltype(&cuFuncSetAttribute)>("cuFuncSetAttribute");
  if (!set) return cudaErrorInsufficientDriver;
  cudaFunction_t function = nullptr;
  if (const cudaError_t error = cudaGetFuncBySymbol(&function, symbol)) return error;
  return static_cast<cudaError_t>(set(function, attribute.id, attribute.value));
}

/// Allows a function the shared memory and the cluster that its launches ask for.
inline cudaError_t allow(const void *symbol, const LaunchShape &shape) {
  const cudaError_t error = allow_shared_bytes(symbol, shape.shared_bytes);
  if (error != cudaSuccess || shape.cluster <= kLargestPortableCluster) return error;
  return cudaFuncSetAttribute(symbol, cudaFuncAttributeNonPortableClusterSizeAllowed, 1);
}

/// One launch, as the runtime wants it.
struct Configuration {
  cudaLaunchAttribute attributes[3] = {};
  cudaLaunchConfig_t config;

  Configuration(const LaunchShape &shape, unsigned ctas, bool early, Stream stream)
      : config{dim3(ctas), dim3(shape.threads), shape.shared_bytes, stream, attributes, 0} {
    if (shape.cluster > 1) {
      attributes[config.numAttrs].id = cudaLaunchAttributeClusterDimension;
      attributes[config.numAttrs++].val.clusterDim = {
          shape.least_cluster > 0 ? shape.least_cluster : shape.cluster, 1, 1};
    }
#if CUDART_VERSION >= 12080 // The targets that ask for this need a later toolkit anyway.
    if (shape.least_cluster > 0) {
      attributes[config.numAttrs].id = cudaLaunchAttributePreferredClusterDimension;
      attributes[config.numAttrs++].val.preferredClusterDim = {shape.cluster, 1, 1};
    }
#endif
    if (early) {
      attributes[config.numAttrs].id = cudaLaunchAttributeProgrammaticStreamSerialization;
      attributes[config.numAttrs++].val.programmaticStreamSerializationAllowed = 1;
    }
  }
  Configuration(const Configuration &) = delete;
  Configuration &operator=(const Configuration &) = delete;
};

// These are templates, so that only a file that uses one holds its code.
template <class Job> static __global__ void fill_kernel(const Job job) { fill(job); }
template <class Job> static __global__ void repack_kernel(const Job job) { repack(job); }
template <class Job> static __global__ void meet_kernel(const __grid_constant__ Job job) {
  meet(job);
}
/// It never runs. The driver says how many clusters of it would fit.
template <class> static __global__ void occupancy_probe() {}

} // namespace detail

/// Each file of kernels has its own copy, which uses that file's kernels above.
namespace {

/// What a launch list may ask of the card.
class CardQueries {
public:
  CardQueries(const Card &card, const Group *group) : card_(card), group_(group) {}

  int rank() const { return group_ ? group_->rank : 0; }
  int sm_count() const { return card_.sm_count; }

  /// How many clusters of `size` CTAs run at once, if an SM holds `ctas` CTAs.
  template <class Count> Status resident_clusters(Count &clusters, int size, int ctas) const {
    static std::mutex mutex;
    static std::map<std::array<int, 3>, int> known;
    const std::lock_guard<std::mutex> lock(mutex);
    int &count = known[{card_.ordinal, size, ctas}];
    if (count == 0) {
      int bytes_per_sm = 0;
      TK_TRY(card_.ask(cudaDevAttrMaxSharedMemoryPerMultiprocessor, bytes_per_sm));
      const void *probe = reinterpret_cast<const void *>(detail::occupancy_probe<Count>);
      const LaunchShape shape = probe_shape(bytes_per_sm, size, ctas);
      const detail::Configuration launch(shape, shape.cluster, false, nullptr);
      const char *what = "cannot ask how many clusters fit";
      TK_TRY(cuda_status(detail::allow(probe, shape), what));
      TK_TRY(cuda_status(cudaOccupancyMaxActiveClusters(&count, probe, &launch.config), what));
    }
    clusters = std::max(count, 1);
    return {};
  }

protected:
  Card card_;
  const Group *group_; ///< Null for one rank, and perhaps in a plan.
};

/// For `Steps`: learns whether a variant takes the call, and how long it would run.
class Planning : public CardQueries {
public:
  static constexpr bool kQueues = false;

  using CardQueries::CardQueries;

  void add_time(float microseconds) { estimate_us += microseconds; }
  /// The tensors lack the layout on which the variant relies.
  Status decline() {
    declined = true;
    return {};
  }

  double estimate_us = 0;
  bool declined = false;

protected:
  static uint64_t place(const char *, size_t, size_t) { return 0; }
  static void place_across(Geometry &, size_t, size_t) {}
};

/// For `Steps`: puts the work on a stream. The same arguments have been through `Planning`.
class Streaming : public CardQueries {
public:
  static constexpr bool kQueues = true;

  Streaming(const Card &card, const Group *group, Stream stream, void *workspace)
      : CardQueries(card, group), stream_(stream),
        workspace_(reinterpret_cast<uintptr_t>(workspace)) {}

  static void add_time(float) {}
  static Status decline() { return {}; }

protected:
  uint64_t place(const char *, size_t offset, size_t) const { return workspace_ + offset; }

  void place_across(Geometry &tensor, size_t offset, size_t) const {
    tensor.slices = group_->memory;
    tensor.slice_offset = offset;
    tensor.address = tensor.address_on(group_->rank);
  }

  template <class Job = MeetJob> Status queue_meeting(uint32_t signature, bool early) const {
    DeviceFunction kernel{reinterpret_cast<const void *>(detail::meet_kernel<Job>),
                          meet_shape(group_->ranks, early), ~uint64_t{0}};
    const auto address = [&](int peer) {
      return reinterpret_cast<uintptr_t>(group_->memory[peer]);
    };
    cudaPointerAttributes failure{};
    TK_TRY(cuda_status(cudaPointerGetAttributes(&failure, group_->failure),
                       "cannot reach the failure word"));
    return queue_launch(kernel, 1, early,
                        describe_meeting(group_->rank, group_->ranks, address,
                                         reinterpret_cast<uintptr_t>(failure.devicePointer),
                                         group_->timeout_seconds, signature));
  }

  Status queue_memset(uint64_t address, uint8_t byte, size_t bytes) const {
    return cuda_status(cudaMemsetAsync(reinterpret_cast<void *>(address), byte, bytes, stream_),
                       "cannot fill a tensor");
  }

  template <class Job> Status queue_fill(const Job &job) const {
    static DeviceFunction kernel{reinterpret_cast<const void *>(detail::fill_kernel<Job>),
                                 kFillShape};
    return queue_launch(kernel, fill_ctas(job, card_.sm_count), false, job);
  }

  template <class Job> Status queue_repack(const Job &job) const {
    static DeviceFunction kernel{reinterpret_cast<const void *>(detail::repack_kernel<Job>),
                                 kRepackShape};
    return queue_launch(kernel, static_cast<unsigned>(repack_ctas(job)), false, job);
  }

  Status encode(CUtensorMap &encoded, const MapDescription &map, const char *name) const {
    static const MapEncoder encoder = detail::find_in_driver<MapEncoder>("cuTensorMapEncodeTiled");
    if (!encoder)
      return Status::failure(Status::Code::CudaError, "the driver is too old to make tensor maps");
    CUresult error = encode_map(encoder, card_.capability, map, encoded);
    // The driver needs a context, which a thread lacks until its first real CUDA call.
    if (error == CUDA_ERROR_INVALID_CONTEXT && cudaSetDevice(card_.ordinal) == cudaSuccess)
      error = encode_map(encoder, card_.capability, map, encoded);
    if (error == CUDA_SUCCESS) return {};
    return Status::failure(Status::Code::CudaError,
                           "the driver refuses the tensor map of `%s`, with error %d", name, error);
  }

  template <class... Arguments>
  Status queue_launch(DeviceFunction &function, unsigned ctas, bool early,
                      const Arguments &...arguments) const {
    const void *pointers[] = {&arguments..., nullptr};
    return start(function, detail::Configuration(function.shape, ctas, early, stream_).config,
                 const_cast<void **>(pointers));
  }

private:
  Status start(DeviceFunction &function, const cudaLaunchConfig_t &config, void **arguments) const {
    const uint64_t bit = card_.ordinal < Card::kCached ? uint64_t{1} << card_.ordinal : 0;
    if (function.prepared.load(std::memory_order_acquire) & bit) {
      const cudaError_t error = cudaLaunchKernelExC(&config, function.address, arguments);
      // After cudaDeviceReset the attributes are gone, and the shared memory is refused.
      if (error != cudaErrorInvalidValue) return cuda_status(error, "cannot launch");
      static_cast<void>(cudaGetLastError());
    }
    TK_TRY(
        cuda_status(detail::allow(function.address, function.shape), "cannot prepare the kernel"));
    function.prepared.fetch_or(bit, std::memory_order_release);
    return cuda_status(cudaLaunchKernelExC(&config, function.address, arguments), "cannot launch");
  }

  Stream stream_;
  uint64_t workspace_;
};

using Planner = Steps<Planning>;
using Launcher = Steps<Streaming>;

} // namespace
} // namespace tk
