#include "by/two/offset.h"
#include "one/offset.h"

#include <cuda_runtime.h>

template <class Kernel> static void show(Kernel kernel) {
  int *y = nullptr, values[2] = {};
  cudaMalloc(&y, sizeof values);
  const tk::Status status = kernel({y, {2}}, nullptr, {});
  cudaMemcpy(values, y, sizeof values, cudaMemcpyDeviceToHost);
  if (status)
    std::printf("%d on %d\n", values[0], values[1]);
  else
    std::printf("%s\n", status.message());
}

int main() {
  show(one::offset);
  show(by::two::offset);
  return tk_one_offset == tk_by_two_offset;
}
