// A header as a CUDA programmer would have it, with host code and a kernel of its own.
#ifndef FUNCTIONS_CUH
#define FUNCTIONS_CUH

#include "constants.cuh"

#include <cmath>
#include <cstdint>
#include <cuda_bf16.h>
#include <cuda_runtime.h>
#include <iostream>
#include <type_traits>

__device__ float gelu(float x) { return lane * x * (1 + std::erf(x * float(M_SQRT1_2))); }

__device__ inline float leaky(const float &x, float slope = kSlope) { return x > 0 ? x : slope * x; }

// Each overload gives another result, so that a test sees which one ran.
__device__ inline int which(float) { return 1; }
__device__ inline int which(__nv_bfloat16) { return 2; }
__device__ inline int which(int) { return 3; }
__device__ inline int which(int64_t) { return 4; }
__device__ inline int which(bool) { return 5; }
__device__ inline int which(uint32_t) { return 6; }

/// It overloads a function of the toolkit's, and calls that.
__device__ inline __nv_bfloat16 sqrt(__nv_bfloat16 x) { return sqrt(fabsf(__bfloat162float(x))); }

template <class T> __device__ auto triple(T x) {
  if constexpr (std::is_integral_v<T>) return x * N;
  else return x + x + x;
}

namespace hashing {
__constant__ uint32_t kPrimes[4] = {2654435761u, 2246822519u, 3266489917u, 668265263u};

__device__ __noinline__ uint32_t mix(uint32_t x, int rounds) {
  for (int i = 0; i < rounds; ++i) x = (x ^ x >> 15) * kPrimes[x & 3];
  return x;
}
} // namespace hashing
using hashing::mix;

__host__ __device__ inline int8_t saturate8(int x) { return x < -128 ? -128 : x > 127 ? 127 : x; }

__device__ inline float larger(float a, float b) {
  float result;
  asm("max.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
}

__device__ inline bool within(float x, float low, float high, bool closed) {
  return closed ? low <= x && x <= high : low < x && x < high;
}

__global__ void gelu_kernel(float *x) { x[threadIdx.x] = ::gelu(x[threadIdx.x]); }

__host__ inline void launch_gelu(float *x, cudaStream_t stream) {
#ifndef NDEBUG
  std::cout << "launching {" << std::endl;
#endif
  gelu_kernel<<<1, 32, 0, stream>>>(x);
}

#endif
