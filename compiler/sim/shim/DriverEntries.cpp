// The driver functions that programs look up through the runtime.
#include "sim/shim/Card.h"

#include <cuda.h>

#include <algorithm>
#include <cstring>

using namespace tkc::sim;
using namespace tkc::sim::shim;

static CUresult encodeTiled(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank, void *base,
                            const cuuint64_t *extents, const cuuint64_t *strides,
                            const cuuint32_t *box, const cuuint32_t *elementStrides,
                            CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                            CUtensorMapL2promotion, CUtensorMapFloatOOBfill fill) {
  auto refuse = [](const Fault &fault) {
    const auto card = Card::get();
    // An error of the driver's is not the runtime's last error.
    card->report(fault, cudaSuccess);
    return CUDA_ERROR_INVALID_VALUE;
  };
  if (interleave != CU_TENSOR_MAP_INTERLEAVE_NONE)
    return refuse({"unsupported", "the simulator has no interleaved tensor maps"});
  if (!map || addressOf(map) % 64)
    return refuse({"bad-tensor-map", "a `CUtensorMap` must be aligned to 64 bytes"});
  TensorMapSpec spec{.type = TensorMapSpec::Type(type),
                     .rank = rank,
                     .base = addressOf(base),
                     .swizzle = TensorMapSpec::Swizzle(swizzle),
                     .fillWithNaN = fill != CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE};
  if (rank >= 1 && rank <= spec.extents.size()) {
    std::copy_n(extents, rank, spec.extents.begin());
    std::copy_n(strides, rank - 1, spec.strideBytes.begin());
    std::copy_n(box, rank, spec.box.begin());
    std::copy_n(elementStrides, rank, spec.elementStrides.begin());
  }
  auto encoded = encodeTensorMap(spec);
  if (!encoded) return refuse(encoded.fault());
  std::memcpy(map, encoded->data(), encoded->size());
  return CUDA_SUCCESS;
}

static CUresult setFunctionAttribute(CUfunction handle, CUfunction_attribute attribute, int value) {
  const auto card = Card::get();
  Function *function = card->findFunction(handle);
  if (!function) return CUDA_ERROR_INVALID_HANDLE;
  // The runtime numbers the other attributes that matter here as the driver does.
  if (int(attribute) == runtimeSharedModeAttribute) return CUDA_ERROR_INVALID_VALUE;
  const int which =
      int(attribute) == driverSharedModeAttribute ? runtimeSharedModeAttribute : int(attribute);
  return card->setAttribute(*function, which, value) ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

static CUresult getDeviceAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
  if (device != 0) return CUDA_ERROR_INVALID_DEVICE;
  const auto found = Card::get()->attribute(attribute);
  if (found) *value = *found;
  return found ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

/// `Declared` checks the function against the driver's header.
template <typename Declared> static void *entry(Declared function) {
  return reinterpret_cast<void *>(function);
}

cudaError_t cudaGetDriverEntryPointByVersion(const char *symbol, void **funcPtr, unsigned,
                                             unsigned long long,
                                             cudaDriverEntryPointQueryResult *driverStatus) {
  const std::map<std::string_view, void *> entries = {
      {"cuTensorMapEncodeTiled", entry<decltype(&cuTensorMapEncodeTiled)>(encodeTiled)},
      {"cuFuncSetAttribute", entry<decltype(&cuFuncSetAttribute)>(setFunctionAttribute)},
      {"cuDeviceGetAttribute", entry<decltype(&cuDeviceGetAttribute)>(getDeviceAttribute)}};
  const bool known = entries.contains(symbol);
  *funcPtr = known ? entries.at(symbol) : nullptr;
  if (driverStatus)
    *driverStatus = known ? cudaDriverEntryPointSuccess : cudaDriverEntryPointSymbolNotFound;
  return cudaSuccess;
}
