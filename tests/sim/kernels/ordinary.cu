// Everyday CUDA, as a whole program: it prints what its kernels compute.
#include <cuda_fp16.h>

#include <cassert>
#include <cstdio>
#include <cstdlib>

__device__ unsigned long long total;
__constant__ int weights[4];
__device__ const char *names[] = {"even", "odd"};

struct Digits {
  int counts[10];
};

__device__ __noinline__ Digits count_digits(long long number) {
  Digits digits = {};
  for (; number; number /= 10) ++digits.counts[number % 10];
  return digits;
}

__global__ void report(long long number, int digit, double x) {
  assert(digit < 10);
  printf("%lld is %s and has %d of %d; %.6f %8.3e %.4f 100%%\n", number, names[number % 2],
         count_digits(number).counts[digit], digit, sinf(float(x) * 1e6f), exp(x),
         __half2float(hexp(__float2half(1))));
}

// Lanes leave the loop at different times, and must meet again for the shuffles.
__global__ void collatz() {
  __shared__ unsigned sum;
  if (threadIdx.x == 0) sum = 0;
  __syncthreads();
  unsigned steps = 0;
  for (unsigned n = blockIdx.x * blockDim.x + threadIdx.x + 1; n != 1; ++steps)
    n = n % 2 ? 3 * n + 1 : n / 2;
  steps *= weights[threadIdx.x % 4];
  for (int distance = 16; distance; distance /= 2) steps += __shfl_xor_sync(~0u, steps, distance);
  if (threadIdx.x % 32 == 0) atomicAdd(&sum, steps);
  __syncthreads();
  if (threadIdx.x == 0) atomicAdd(&total, sum);
}

// Every thread takes the lock in turn, though its own warp's other lanes spin on it.
__global__ void lock_step(int *lock, volatile int *count) {
  while (atomicCAS(lock, 0, 1)) {}
  __threadfence();
  *count = *count + 1;
  __threadfence();
  atomicExch(lock, 0);
}

__global__ void __cluster_dims__(4) rotate(int *out) {
  __shared__ int value;
  value = 10 * blockIdx.x;
  const int *next;
  asm("mapa.u64 %0, %1, %2;" : "=l"(next) : "l"(&value), "r"((blockIdx.x + 1) % 4));
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
  out[blockIdx.x] = *next;
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

int main(int argc, char **argv) {
  report<<<1, 1>>>(7707077123457, argc > 1 ? strtol(argv[1], nullptr, 10) : 7, 2.5);

  const int host_weights[] = {1, 2, 3, 4};
  unsigned long long sum = 0;
  cudaMemcpyToSymbol(weights, host_weights, sizeof(host_weights));
  collatz<<<20, 96>>>();
  cudaMemcpyFromSymbol(&sum, total, sizeof(sum));

  cudaStream_t stream;
  int *words = nullptr, host[10] = {};
  cudaStreamCreate(&stream);
  cudaMallocAsync(&words, sizeof(host), stream);
  cudaMemsetAsync(words, 0, sizeof(host), stream);
  lock_step<<<3, 40, 0, stream>>>(words, words + 1);
  rotate<<<8, 64, 0, stream>>>(words + 2);
  cudaMemcpyAsync(host, words, sizeof(host), cudaMemcpyDeviceToHost, stream);
  cudaFreeAsync(words, stream);
  const cudaError_t error = cudaStreamSynchronize(stream);
  printf("collatz %llu\nlocked %d\nrotated", sum, host[1]);
  for (int i = 2; i < 10; ++i) printf(" %d", host[i]);
  printf("\n%s\n", cudaGetErrorName(error));
  return error != cudaSuccess;
}
