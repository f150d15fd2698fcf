// Calls generated launchers as an application would: from several new threads at once, and, on a
// real card, in a graph and after a reset.
#include "all.h"

#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

namespace {

constexpr int kSide = 128;

void expect(bool condition, const char *what) {
  if (condition) return;
  std::printf("failed: %s\n", what);
  std::fflush(stdout);
  std::_Exit(1);
}
void expect(const tk::Status &status) { expect(status.ok(), status.message()); }
void expect(cudaError_t error) { expect(error == cudaSuccess, cudaGetErrorString(error)); }

template <class T> T *filled(size_t count, T value) {
  const std::vector<T> host(count, value);
  void *device = nullptr;
  expect(cudaMalloc(&device, count * sizeof(T)));
  expect(cudaMemcpy(device, host.data(), count * sizeof(T), cudaMemcpyHostToDevice));
  return static_cast<T *>(device);
}

/// c = ones @ ones.T, and then y = (c[0] + 1.5) * times, by way of a temp.
struct Job {
  int times;
  tk::bf16 *ones = filled(kSide * kSide, tk::cast<tk::bf16>(1.0F));
  float *c = filled(kSide * kSide, 0.0F), *y = filled(kSide, 0.0F);
  int *bounds = filled(1, 0);

  void launch(cudaStream_t stream) const {
    const tk::View<tk::bf16, 2> operand(ones, {kSide, kSide});
    expect(gemm(operand, operand, {c, {kSide, kSide}}, stream));
    expect(two_steps({c, {kSide}}, {bounds, {1}}, static_cast<tk::i8>(times), {}, {y, {kSide}},
                     stream));
  }

  long rightElements() const {
    std::vector<float> host(kSide);
    expect(cudaDeviceSynchronize());
    expect(cudaMemcpy(host.data(), y, kSide * sizeof(float), cudaMemcpyDeviceToHost));
    return std::count(host.begin(), host.end(), (kSide + 1.5F) * static_cast<float>(times));
  }
};

void fromThreads() {
  const Job jobs[] = {{1}, {2}, {3}};
  std::vector<std::thread> threads;
  for (const Job &job : jobs) threads.emplace_back([&job] { job.launch(nullptr); });
  for (std::thread &thread : threads) thread.join();
  for (const Job &job : jobs) expect(job.rightElements() == kSide, "results of threads");
}

void plans() {
  const Job job{1};
  const tk::Plan plan =
      two_steps_plan({job.c, {kSide}}, {job.bounds, {1}}, 1, {}, {job.y, {kSide}});
  expect(plan.status);
  expect(plan.workspace_bytes == kSide * sizeof(float), "the size of the workspace");
  const tk::Status refused = whole_tiles({job.c, {32}}, {job.y, {64}});
  expect(refused.code() == tk::Status::Code::InvalidArgument, "refusing a wrong shape");
  expect(job.rightElements() == 0, "launching nothing");
}

#if ON_CARD
void inAGraph() {
  const Job job{4};
  cudaStream_t stream = nullptr;
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  expect(cudaStreamCreate(&stream));
  expect(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  job.launch(stream);
  // An empty operand needs the spare buffer.
  expect(gemm({job.ones, {8, 0}}, {job.ones, {8, 0}}, {job.c, {8, 8}}, stream));
  expect(cudaStreamEndCapture(stream, &graph));
  expect(job.rightElements() == 0, "capturing without running");
  expect(cudaGraphInstantiate(&executable, graph, 0));
  for (int replay = 0; replay < 2; ++replay) expect(cudaGraphLaunch(executable, stream));
  expect(job.rightElements() == kSide, "results of a graph");
}
#endif

} // namespace

int main() {
#if ON_CARD
  inAGraph(); // First, so that the launchers' one-time work happens during the capture.
  expect(cudaDeviceReset());
#endif
  fromThreads();
  plans();
  std::puts("all agree");
}
