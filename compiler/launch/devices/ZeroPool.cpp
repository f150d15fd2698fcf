#include "launch/devices/ZeroPool.h"

#include <map>

namespace tkc::launch {
namespace {

/// Nothing says when a stream is destroyed, so only this many get a pool.
constexpr size_t kMostPools = 128;

} // namespace

ZeroPool *ZeroPool::of(const CudaDriver &driver, CUcontext context, CUstream stream) {
  CUstreamCaptureStatus capturing{};
  unsigned long long id = 0; // Unlike the handle, it is never used again.
  if (driver.isCapturing(stream, &capturing) != CUDA_SUCCESS ||
      capturing != CU_STREAM_CAPTURE_STATUS_NONE || driver.streamId(stream, &id) != CUDA_SUCCESS)
    return nullptr;

  static std::mutex mutex;
  static auto &pools = *new std::map<std::pair<CUcontext, uint64_t>, ZeroPool>;
  const std::scoped_lock lock(mutex);
  if (const auto known = pools.find({context, id}); known != pools.end()) return &known->second;
  if (pools.size() >= kMostPools) return nullptr;

  // In the usual mode, allocating would spoil a capture on another stream.
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  CUdeviceptr address = 0;
  driver.exchangeCaptureMode(&mode);
  const CUresult status = driver.allocate(&address, kBytes);
  driver.exchangeCaptureMode(&mode);
  if (status != CUDA_SUCCESS) return nullptr;
  ZeroPool &pool = pools[{context, id}];
  pool.driver_ = &driver;
  pool.address_ = address;
  return &pool;
}

llvm::Error ZeroPool::lend(int64_t bytes, CUstream stream,
                           llvm::function_ref<llvm::Error(uint64_t)> use) {
  const std::scoped_lock lock(mutex_);
  if (used_ + bytes > kBytes) {
    if (llvm::Error error = driver_->check(driver_->setBytes(address_, 0, kBytes, stream),
                                           "cannot fill GPU memory"))
      return error;
    used_ = 0;
  }
  return use(address_ + std::exchange(used_, used_ + bytes));
}

} // namespace tkc::launch
