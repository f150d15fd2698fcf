// Runs linear.tk on random data, and checks it against a loop on the CPU.
#include "linear.h"

#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <vector>

namespace {

void check(cudaError_t error) {
  if (error == cudaSuccess) return;
  std::fprintf(stderr, "CUDA: %s\n", cudaGetErrorString(error));
  std::exit(1);
}

/// Random numbers on the host, and a copy on the device.
template <class T> struct Buffer {
  std::vector<T> host;
  T *device = nullptr;

  Buffer(int count, std::mt19937 &random) {
    std::normal_distribution<float> normal(0, 0.25);
    for (int i = 0; i < count; ++i) host.push_back(T(normal(random)));
    check(cudaMalloc(&device, bytes()));
    check(cudaMemcpy(device, host.data(), bytes(), cudaMemcpyHostToDevice));
  }
  Buffer(const Buffer &) = delete;
  Buffer &operator=(const Buffer &) = delete;
  ~Buffer() { cudaFree(device); }

  size_t bytes() const { return host.size() * sizeof(T); }
  void download() { check(cudaMemcpy(host.data(), device, bytes(), cudaMemcpyDeviceToHost)); }
};

} // namespace

int main() {
  const int m = 200, n = 72, k = 136;
  std::mt19937 random(1);
  const Buffer<__half> x(m * k, random), w(n * k, random);
  const Buffer<float> bias(n, random);
  Buffer<float> y(m * n, random);

  // Each tensor is a pointer and a shape. The call picks the code for the current device.
  const tk::Status status =
      linear({x.device, {m, k}}, {w.device, {n, k}}, {bias.device, {n}}, {y.device, {m, n}});
  if (!status) {
    std::fprintf(stderr, "%s\n", status.message());
    return 1;
  }
  y.download();

  int wrong = 0;
  for (int row = 0; row < m; ++row)
    for (int column = 0; column < n; ++column) {
      double sum = bias.host[column];
      for (int i = 0; i < k; ++i) sum += float(x.host[row * k + i]) * float(w.host[column * k + i]);
      const double expected = sum * std::tanh(std::log1p(std::exp(sum)));
      wrong += !(std::abs(y.host[row * n + column] - expected) < 1e-4);
    }
  std::printf("linear: %d of %d elements are wrong\n", wrong, m * n);
  return wrong == 0 ? 0 : 1;
}
