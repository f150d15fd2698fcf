// Streams and events. All work is done when it is issued, so they only keep the time.
#include "sim/shim/Card.h"

#include <chrono>

using tkc::sim::shim::Card;

// NOLINTBEGIN(readability-identifier-naming): the runtime declares these names.
struct CUstream_st {};
struct CUevent_st {
  std::chrono::steady_clock::time_point time;
};
// NOLINTEND(readability-identifier-naming)

cudaError_t cudaStreamCreate(cudaStream_t *pStream) {
  *pStream = new CUstream_st;
  return Card::get()->state();
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *pStream, unsigned) {
  return cudaStreamCreate(pStream);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  delete stream;
  return Card::get()->state();
}

cudaError_t cudaStreamSynchronize(cudaStream_t) { return Card::get()->state(); }
cudaError_t cudaStreamQuery(cudaStream_t) { return Card::get()->state(); }
cudaError_t cudaStreamWaitEvent(cudaStream_t, cudaEvent_t, unsigned) {
  return Card::get()->state();
}

cudaError_t cudaEventCreate(cudaEvent_t *event) {
  *event = new CUevent_st;
  return Card::get()->state();
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned) {
  return cudaEventCreate(event);
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return Card::get()->state();
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t) {
  event->time = std::chrono::steady_clock::now();
  return Card::get()->state();
}

cudaError_t cudaEventSynchronize(cudaEvent_t) { return Card::get()->state(); }

cudaError_t cudaEventElapsedTime(float *ms, cudaEvent_t start, cudaEvent_t end) {
  *ms = std::chrono::duration<float, std::milli>(end->time - start->time).count();
  return Card::get()->state();
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode *mode) {
  thread_local cudaStreamCaptureMode current = cudaStreamCaptureModeGlobal;
  std::swap(current, *mode);
  return cudaSuccess;
}
