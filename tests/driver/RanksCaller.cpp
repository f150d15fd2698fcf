// Calls a launcher for two ranks. On a card, each has a stream. libtksim ends each call before the
// next, so there only the errors can be tried.
#include "sum.h"

#include <cuda_runtime_api.h>

#include <cstdio>
#include <vector>

namespace {

constexpr int kLength = 64;
constexpr size_t kGroupBytes = 1 << 16;

float *floatsOf(float value, size_t count) {
  const std::vector<float> values(count, value);
  void *address = nullptr;
  cudaMalloc(&address, count * sizeof value);
  cudaMemcpy(address, values.data(), count * sizeof value, cudaMemcpyHostToDevice);
  return static_cast<float *>(address);
}

struct Pair {
  void *memory[2] = {floatsOf(0, kGroupBytes / 4), floatsOf(0, kGroupBytes / 4)};
  float *x[2] = {floatsOf(1, kLength), floatsOf(2, kLength)};
  float *y[2] = {floatsOf(0, kLength), floatsOf(0, kLength)};
  tk::Group groups[2];
  cudaStream_t streams[2];

  explicit Pair(double seconds) {
    for (int rank = 0; rank < 2; ++rank) {
      void *failure = nullptr;
      cudaMallocHost(&failure, sizeof(uint32_t));
      groups[rank] = {rank, 2, memory, kGroupBytes, static_cast<uint32_t *>(failure), seconds};
      *groups[rank].failure = 0;
      cudaStreamCreateWithFlags(&streams[rank], cudaStreamNonBlocking);
    }
    cudaDeviceSynchronize();
  }

  tk::Status call(int rank) {
    tk::Options options;
    options.group = &groups[rank];
    return sum_ranks({x, {kLength}}, {y[rank], {kLength}}, streams[rank], options);
  }
};

void show(const tk::Status &status) { std::puts(status.ok() ? "ok" : status.message()); }

} // namespace

int main() {
  Pair lonely(20e-6);
  show(sum_ranks({lonely.x, {kLength}}, {lonely.y[0], {kLength}}));
  show(lonely.call(0));
  cudaDeviceSynchronize();
  show(tk::group_status(lonely.groups[0]));
  show(lonely.call(0));

  Pair wrong(1);
  wrong.groups[1].memory_bytes = 4096;
  show(wrong.call(1));
  alignas(16) static float onHost[kLength];
  wrong.x[1] = onHost;
  show(wrong.call(0));

  if (!ON_CARD) return 0;
  Pair pair(5);
  for (int rank = 0; rank < 2; ++rank) show(pair.call(rank));
  cudaDeviceSynchronize();
  for (const float *y : pair.y) {
    float last = 0;
    cudaMemcpy(&last, y + kLength - 1, sizeof last, cudaMemcpyDeviceToHost);
    std::printf("%g\n", last);
  }
}
