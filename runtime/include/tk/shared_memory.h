// How a device function is allowed the dynamic shared memory that its launches ask for.
#pragma once

#include <cuda.h>

namespace tk {

/// A larger cluster has to be allowed for each function.
inline constexpr unsigned kLargestPortableCluster = 8;

/// An attribute, and what to set it to.
struct FunctionAttribute {
  CUfunction_attribute id;
  int value;
};

/// Rubin gives a CTA more than 227 KiB only in a mode of its own, which shrinks L1 to 8 KiB.
constexpr bool is_oversized(unsigned shared_bytes) { return shared_bytes > 227 * 1024; }

inline FunctionAttribute shared_memory_attribute(unsigned shared_bytes) {
  // The mode takes the place of the limit. Headers before CUDA 13.4 lack its two names.
  constexpr int kSharedMemoryMode = 17, kAllowOversized = 3;
  if (is_oversized(shared_bytes))
    return {static_cast<CUfunction_attribute>(kSharedMemoryMode), kAllowOversized};
  return {CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, static_cast<int>(shared_bytes)};
}

} // namespace tk
