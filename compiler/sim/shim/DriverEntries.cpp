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

cudaError_t cudaGetDriverEntryPointByVersion(const char *symbol, void **funcPtr, unsigned,
                                             unsigned long long,
                                             cudaDriverEntryPointQueryResult *driverStatus) {
  constexpr decltype(&cuTensorMapEncodeTiled) encoder = encodeTiled;
  const bool known = std::strcmp(symbol, "cuTensorMapEncodeTiled") == 0;
  *funcPtr = known ? reinterpret_cast<void *>(encoder) : nullptr;
  if (driverStatus)
    *driverStatus = known ? cudaDriverEntryPointSuccess : cudaDriverEntryPointSymbolNotFound;
  return cudaSuccess;
}
