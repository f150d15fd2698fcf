#include "driver/tune/Stopwatch.h"

#include "driver/SharedLibrary.h"

#include "llvm/ADT/STLExtras.h"

#include <unistd.h>

namespace tkc::driver {
namespace {

// The values of cuda.h.
constexpr int kL2Bytes = 38, kNotReady = 600;

constexpr size_t kFlushesOfL2 = 4;
/// Work that waits for the card is never got ahead of.
constexpr int kLongestHeadStart = 32;
constexpr const char *kCannotTime = "cannot time the kernel";

} // namespace

/// What only timing needs of libcuda.
struct Stopwatch::Api {
  int (*createEvent)(cuda::Handle *, unsigned);
  int (*destroyEvent)(cuda::Handle);
  int (*record)(cuda::Handle, cuda::Handle);
  int (*query)(cuda::Handle);
  int (*elapsed)(float *, cuda::Handle, cuda::Handle);
  int (*copy)(uint64_t, uint64_t, size_t, cuda::Handle);
  int (*synchronizeAll)();
};

Stopwatch::Stopwatch(const cuda::Driver &driver, Device &device)
    : driver_(driver), device_(device), api_(std::make_unique<Api>()) {}

Stopwatch::~Stopwatch() {
  for (cuda::Handle event : events_) api_->destroyEvent(event);
}

llvm::Expected<std::unique_ptr<Stopwatch>> Stopwatch::open(const Card &card, Device &device) {
  llvm::Expected<const cuda::Driver &> driver = cuda::Driver::get();
  if (!driver) return driver.takeError();
  std::unique_ptr<Stopwatch> watch(new Stopwatch(*driver, device));
  Api &api = *watch->api_;
  SharedLibrary library("libcuda.so.1");
  library.bind(api.createEvent, "cuEventCreate");
  library.bind(api.destroyEvent, "cuEventDestroy_v2");
  library.bind(api.record, "cuEventRecord");
  library.bind(api.query, "cuEventQuery");
  library.bind(api.elapsed, "cuEventElapsedTime");
  library.bind(api.copy, "cuMemcpyDtoDAsync_v2");
  library.bind(api.synchronizeAll, "cuCtxSynchronize");
  if (!library.problem().empty())
    return failure("the NVIDIA driver cannot time kernels: " + library.problem());

  int l2Bytes = 0;
  int status = api.synchronizeAll();
  if (status == 0) status = driver->deviceAttribute(&l2Bytes, kL2Bytes, card.device);
  if (llvm::Error error = driver->check(status, kCannotTime)) return error;
  watch->flushBytes_ = kFlushesOfL2 * l2Bytes;
  if (llvm::Error error = device.allocateBytes(watch->flushBytes_, "the buffer that flushes L2")
                              .moveInto(watch->flushBuffer_))
    return error;
  return watch;
}

llvm::Error Stopwatch::copy(uint64_t to, uint64_t from, size_t bytes) const {
  return driver_.check(bytes == 0 ? 0 : api_->copy(to, from, bytes, nullptr),
                       "cannot copy on the GPU");
}

llvm::Error Stopwatch::fill(uint64_t address, uint8_t byte, size_t bytes) const {
  return driver_.check(bytes == 0 ? 0 : driver_.setBytes(address, byte, bytes, nullptr),
                       "cannot fill GPU memory");
}

llvm::Expected<bool> Stopwatch::queue(Work prepare, Work work, int count) {
  for (int i = 0; i < headStart_; ++i)
    if (llvm::Error error = fill(flushBuffer_, 0, flushBytes_)) return error;
  bool ahead = true;
  for (int i = 0; i < count; ++i) {
    cuda::Handle start = events_[2 * i], end = events_[2 * i + 1];
    if (llvm::Error error = prepare()) return error;
    if (llvm::Error error = fill(flushBuffer_, 0, flushBytes_)) return error;
    if (llvm::Error error = driver_.check(api_->record(start, nullptr), kCannotTime)) return error;
    if (llvm::Error error = work()) return error;
    if (llvm::Error error = driver_.check(api_->record(end, nullptr), kCannotTime)) return error;
    ahead &= api_->query(start) == kNotReady;
  }
  if (llvm::Error error = device_.synchronize()) return error;
  return ahead;
}

llvm::Expected<std::vector<double>> Stopwatch::time(Work prepare, Work work, int count) {
  while (std::ssize(events_) < 2 * count) {
    cuda::Handle event = nullptr;
    if (llvm::Error error = driver_.check(api_->createEvent(&event, 0), kCannotTime)) return error;
    events_.push_back(event);
  }
  for (;; headStart_ *= 2) {
    llvm::Expected<bool> ahead = queue(prepare, work, count);
    if (!ahead) return ahead.takeError();
    if (*ahead || headStart_ >= kLongestHeadStart) break;
  }
  std::vector<double> times;
  double total = 0;
  for (int i = 0; i < count; ++i) {
    float milliseconds = 0;
    if (llvm::Error error = driver_.check(
            api_->elapsed(&milliseconds, events_[2 * i], events_[2 * i + 1]), kCannotTime))
      return error;
    total += times.emplace_back(1000.0 * milliseconds);
  }
  usleep(static_cast<useconds_t>(std::min(total, 999'999.0)));
  return times;
}

double median(std::vector<double> times) {
  llvm::sort(times);
  return (times[times.size() / 2] + times[(times.size() - 1) / 2]) / 2;
}

} // namespace tkc::driver
