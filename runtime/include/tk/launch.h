// What generated launchers do on a stream. It needs nvcc and the CUDA runtime, but not libcuda.
// Nothing here waits for the device, so a call can be captured in a graph.
#pragma once

#include "tk/fill.h"
#include "tk/host.h"
#include "tk/shared_memory.h"
#include "tk/tensor_map.h"

#include <cuda_runtime.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <initializer_list>
#include <map>
#include <mutex>

namespace tk {

inline Status cuda_status(cudaError_t error, const char *what) {
  if (error == cudaSuccess) return {};
  static_cast<void>(cudaGetLastError()); // It is reported here, not to the caller's next check.
  return Status::failure(Status::Code::CudaError, "%s: %s", what, cudaGetErrorString(error));
}

namespace detail {

/// It never runs. The driver says how many clusters of it would fit.
template <int = 0> __global__ void occupancy_probe() {}

} // namespace detail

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

  /// How many clusters of `size` CTAs run at once, if an SM holds `ctas` CTAs.
  Status resident_clusters(int &clusters, int size, int ctas) const {
    static std::mutex mutex;
    static std::map<std::array<int, 3>, int> known;
    const std::lock_guard<std::mutex> lock(mutex);
    int &count = known[{ordinal, size, ctas}];
    if (count == 0) {
      int bytes_per_sm = 0;
      TK_TRY(ask(cudaDevAttrMaxSharedMemoryPerMultiprocessor, bytes_per_sm));
      const int bytes = bytes_of_one_share(bytes_per_sm, ctas);
      const void *probe = reinterpret_cast<const void *>(detail::occupancy_probe<>);
      cudaLaunchAttribute cluster{};
      cluster.id = cudaLaunchAttributeClusterDimension;
      cluster.val.clusterDim = {static_cast<unsigned>(size), 1, 1};
      const cudaLaunchConfig_t config{dim3(size), dim3(32), static_cast<size_t>(bytes),
                                      nullptr,    &cluster, 1};
      const char *what = "cannot ask how many clusters fit";
      TK_TRY(cuda_status(
          cudaFuncSetAttribute(probe, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes), what));
      TK_TRY(cuda_status(
          cudaFuncSetAttribute(probe, cudaFuncAttributeNonPortableClusterSizeAllowed, 1), what));
      TK_TRY(cuda_status(cudaOccupancyMaxActiveClusters(&count, probe, &config), what));
    }
    clusters = std::max(count, 1);
    return {};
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

private:
  Status ask(cudaDeviceAttr attribute, int &value) const {
    return cuda_status(cudaDeviceGetAttribute(&value, attribute, ordinal), "cannot query the GPU");
  }
};

/// A device function, and how it is launched.
struct Grid {
  const void *function;
  unsigned threads, shared_bytes, cluster;
  bool early; ///< It may start before the kernel ahead of it ends.
  /// A bit for each device on which its attributes are set.
  std::atomic<uint64_t> prepared{0};
};

/// Lays `temp` tensors out in a workspace, in the order that they are asked for.
class Workspace {
public:
  static constexpr size_t kAlignment = 256;

  explicit Workspace(uint64_t address = 0) : address_(address) {}
  size_t workspace_bytes() const { return bytes_; }

  Status temp(Geometry &tensor, const char *name, int bits, std::initializer_list<int> shape) {
    tensor.name = name;
    tensor.address = address_ + bytes_;
    tensor.bits = bits;
    tensor.rank = static_cast<int>(shape.size());
    tensor.written = true;
    std::copy(shape.begin(), shape.end(), tensor.shape);
    TK_TRY(check_extents(tensor));
    const int64_t bytes = tensor.make_contiguous();
    if (bytes > kMaxSpanBytes - static_cast<int64_t>(bytes_))
      return TK_INVALID("the temp `%s` is larger than any memory", name);
    bytes_ += padded(bytes, kAlignment);
    return {};
  }

private:
  uint64_t address_;
  size_t bytes_ = 0;
};

/// Has the layout of the `tk::Tensor` that a device function takes.
template <int Rank> struct DeviceTensor {
  uint64_t address;
  int64_t strides[Rank];

  explicit DeviceTensor(const Geometry &tensor) : address(tensor.address) {
    std::copy_n(tensor.strides, Rank, strides);
  }
};

namespace detail {

/// What the tensor maps of empty tensors point at.
alignas(kSpareBytes) static __device__ unsigned char spare_buffer[kSpareBytes];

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
  const auto set = find_in_driver<int (*)(cudaFunction_t, int, int)>("cuFuncSetAttribute");
  if (!set) return cudaErrorInsufficientDriver;
  cudaFunction_t function = nullptr;
  if (const cudaError_t error = cudaGetFuncBySymbol(&function, symbol)) return error;
  return static_cast<cudaError_t>(set(function, attribute.id, attribute.value));
}

static inline Status find_spare_buffer(void *&address) {
  return cuda_status(cudaGetSymbolAddress(&address, spare_buffer), "cannot load the kernels");
}

} // namespace detail

/// Each file of kernels has its own copy, which uses that file's spare buffer.
namespace {

/// The work of one call.
class Launcher : public Workspace {
public:
  Launcher(const Card &card, Stream stream, void *workspace)
      : Workspace(reinterpret_cast<uintptr_t>(workspace)), card_(card), stream_(stream) {}

  int sm_count() const { return card_.sm_count; }
  Status resident_clusters(int &clusters, int size, int ctas) const {
    return card_.resident_clusters(clusters, size, ctas);
  }

  /// Sets every element, and zeroes the padding of a `blocked` tensor.
  template <class T> Status fill(const Geometry &tensor, T value) {
    if (tensor.empty()) return {};
    using Word = std::conditional_t<
        sizeof(T) == 8, u64,
        std::conditional_t<sizeof(T) == 4, u32, std::conditional_t<sizeof(T) == 2, u16, u8>>>;
    const auto pattern = static_cast<Word>(to_bits(value) * (bit_width<T> < 8 ? 0x11 : 1));
    detail::FillJob job = detail::FillJob::of(tensor, pattern);
    after_fill_ = true;
    const bool one_byte = pattern == static_cast<Word>(pattern % 256 * 0x0101010101010101);
    if (one_byte && job.footprint.dense() && job.matrix_words == 0)
      return cuda_status(cudaMemsetAsync(reinterpret_cast<void *>(job.footprint.base),
                                         static_cast<int>(pattern % 256), job.footprint.run_bytes,
                                         stream_),
                         "cannot fill a tensor");
    constexpr unsigned kThreads = detail::FillJob::kThreads;
    cudaLaunchConfig_t config{};
    config.gridDim.x = std::min<u64>((job.words + kThreads - 1) / kThreads, 8 * card_.sm_count);
    config.blockDim.x = kThreads;
    config.gridDim.y = config.gridDim.z = config.blockDim.y = config.blockDim.z = 1;
    config.stream = stream_;
    void *parameter = &job;
    return cuda_status(cudaLaunchKernelExC(
                           &config, reinterpret_cast<const void *>(detail::fill<Word>), &parameter),
                       "cannot fill a tensor");
  }

  /// For a `blocked` result that the kernel writes whole.
  template <class T> Status clear_padding(const Geometry &tensor) {
    const int last = tensor.rank - 1;
    if (tensor.shape[last - 1] % kBlockRows == 0 && tensor.shape[last] % kBlockColumns == 0)
      return {};
    return fill(tensor, T{});
  }

  Status map(EncodedMap &encoded, const Geometry &tensor, const MapLayout &layout) const {
    static const MapEncoder encoder = detail::find_in_driver<MapEncoder>("cuTensorMapEncodeTiled");
    if (!encoder)
      return Status::failure(Status::Code::CudaError, "the driver is too old to make tensor maps");
    void *spare = nullptr;
    if (tensor.empty()) TK_TRY(detail::find_spare_buffer(spare));
    const MapDescription map = describe_map(tensor, layout, reinterpret_cast<uintptr_t>(spare));
    int error = encode_map(encoder, card_.capability, map, encoded);
    // The driver needs a context, which a thread lacks until its first real CUDA call.
    if (error == cudaErrorDeviceUninitialized && cudaSetDevice(card_.ordinal) == cudaSuccess)
      error = encode_map(encoder, card_.capability, map, encoded);
    if (error == 0) return {};
    return Status::failure(Status::Code::CudaError,
                           "the driver refuses the tensor map of `%s`, with error %d", tensor.name,
                           error);
  }

  template <class... Parameters>
  Status run(Grid &grid, int64_t ctas, const Parameters &...parameters) {
    if (ctas <= 0) return {};
    const void *pointers[] = {&parameters..., nullptr};
    return start(grid, static_cast<unsigned>(ctas), const_cast<void **>(pointers));
  }

private:
  static cudaError_t prepare(const Grid &grid) {
    constexpr unsigned kLargestPortableCluster = 8;
    const cudaError_t error = detail::allow_shared_bytes(grid.function, grid.shared_bytes);
    if (error != cudaSuccess || grid.cluster <= kLargestPortableCluster) return error;
    return cudaFuncSetAttribute(grid.function, cudaFuncAttributeNonPortableClusterSizeAllowed, 1);
  }

  Status start(Grid &grid, unsigned ctas, void **parameters) {
    cudaLaunchAttribute attributes[2] = {};
    cudaLaunchConfig_t config{dim3(ctas), dim3(grid.threads), grid.shared_bytes,
                              stream_,    attributes,         0};
    if (grid.cluster > 1) {
      attributes[config.numAttrs].id = cudaLaunchAttributeClusterDimension;
      attributes[config.numAttrs++].val.clusterDim = {grid.cluster, 1, 1};
    }
    // A launch can overlap only a kernel that expects it, not a fill.
    if (grid.early && !after_fill_) {
      attributes[config.numAttrs].id = cudaLaunchAttributeProgrammaticStreamSerialization;
      attributes[config.numAttrs++].val.programmaticStreamSerializationAllowed = 1;
    }
    after_fill_ = false;

    const uint64_t bit = card_.ordinal < Card::kCached ? uint64_t{1} << card_.ordinal : 0;
    if (grid.prepared.load(std::memory_order_acquire) & bit) {
      const cudaError_t error = cudaLaunchKernelExC(&config, grid.function, parameters);
      // After cudaDeviceReset the attributes are gone, and the shared memory is refused.
      if (error != cudaErrorInvalidValue) return cuda_status(error, "cannot launch");
      static_cast<void>(cudaGetLastError());
    }
    TK_TRY(cuda_status(prepare(grid), "cannot prepare the kernel"));
    grid.prepared.fetch_or(bit, std::memory_order_release);
    return cuda_status(cudaLaunchKernelExC(&config, grid.function, parameters), "cannot launch");
  }

  Card card_;
  Stream stream_;
  bool after_fill_ = false;
};

} // namespace
} // namespace tk
