#include "driver/calls/ZeroPool.h"

#include "driver/SharedLibrary.h"

#include <map>

namespace tkc::driver {
namespace {

/// Nothing says when a stream is destroyed, so only this many get a pool.
constexpr size_t kMostPools = 128;
constexpr int kRelaxedCapture = 2;

struct StreamApi {
  int (*isCapturing)(cuda::Handle, int *) = nullptr;
  int (*id)(cuda::Handle, unsigned long long *) = nullptr;
  int (*exchangeCaptureMode)(int *) = nullptr;
  bool complete = false;

  StreamApi() {
    SharedLibrary library("libcuda.so.1");
    library.bind(isCapturing, "cuStreamIsCapturing");
    library.bind(id, "cuStreamGetId");
    library.bind(exchangeCaptureMode, "cuThreadExchangeStreamCaptureMode");
    complete = library.problem().empty();
  }
};

} // namespace

ZeroPool *ZeroPool::of(const cuda::Driver &driver, cuda::Handle context, cuda::Handle stream) {
  static const StreamApi api;
  int capturing = 0;
  unsigned long long id = 0; // Unlike the handle, it is never used again.
  if (!api.complete || api.isCapturing(stream, &capturing) != 0 || capturing != 0 ||
      api.id(stream, &id) != 0)
    return nullptr;

  static std::mutex mutex;
  static auto &pools = *new std::map<std::pair<cuda::Handle, uint64_t>, ZeroPool>;
  const std::scoped_lock lock(mutex);
  if (const auto known = pools.find({context, id}); known != pools.end()) return &known->second;
  if (pools.size() >= kMostPools) return nullptr;

  // In the usual mode, allocating would spoil a capture on another stream.
  int mode = kRelaxedCapture;
  uint64_t address = 0;
  api.exchangeCaptureMode(&mode);
  const int status = driver.allocate(&address, kBytes);
  api.exchangeCaptureMode(&mode);
  if (status != 0) return nullptr;
  ZeroPool &pool = pools[{context, id}];
  pool.driver_ = &driver;
  pool.address_ = address;
  return &pool;
}

llvm::Error ZeroPool::lend(int64_t bytes, cuda::Handle stream,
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

} // namespace tkc::driver
