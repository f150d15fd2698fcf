#include "tune/Stopwatch.h"

#include "llvm/ADT/STLExtras.h"

#include <unistd.h>

namespace tkc::tune {
namespace {

constexpr size_t kFlushesOfL2 = 4;
/// Work that waits for the card is never got ahead of.
constexpr int kLongestHeadStart = 32;
constexpr const char *kCannotTime = "cannot time the kernel";

} // namespace

Stopwatch::~Stopwatch() {
  for (CUevent event : events_) driver_.destroyEvent(event);
}

llvm::Expected<std::unique_ptr<Stopwatch>> Stopwatch::open(const launch::Card &card,
                                                           launch::Device &device) {
  llvm::Expected<const launch::CudaDriver &> driver = launch::CudaDriver::get();
  if (!driver) return driver.takeError();
  std::unique_ptr<Stopwatch> watch(new Stopwatch(*driver, device));
  int l2Bytes = 0;
  CUresult status = driver->synchronizeContext();
  if (status == CUDA_SUCCESS)
    status = driver->deviceAttribute(&l2Bytes, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, card.device);
  if (llvm::Error error = driver->check(status, kCannotTime)) return error;
  watch->flushBytes_ = kFlushesOfL2 * l2Bytes;
  if (llvm::Error error = device.allocateBytes(watch->flushBytes_, "the buffer that flushes L2")
                              .moveInto(watch->flushBuffer_))
    return error;
  return watch;
}

llvm::Error Stopwatch::copy(uint64_t to, uint64_t from, size_t bytes) const {
  return driver_.check(bytes == 0 ? CUDA_SUCCESS : driver_.copy(to, from, bytes, nullptr),
                       "cannot copy on the GPU");
}

llvm::Error Stopwatch::fill(uint64_t address, uint8_t byte, size_t bytes) const {
  return device_.setBytes(address, byte, bytes, nullptr);
}

llvm::Expected<bool> Stopwatch::queue(Work prepare, Work work, int count) {
  for (int i = 0; i < headStart_; ++i)
    if (llvm::Error error = fill(flushBuffer_, 0, flushBytes_)) return error;
  bool ahead = true;
  for (int i = 0; i < count; ++i) {
    CUevent start = events_[2 * i], end = events_[2 * i + 1];
    if (llvm::Error error = prepare()) return error;
    if (llvm::Error error = fill(flushBuffer_, 0, flushBytes_)) return error;
    if (llvm::Error error = driver_.check(driver_.recordEvent(start, nullptr), kCannotTime))
      return error;
    if (llvm::Error error = work()) return error;
    if (llvm::Error error = driver_.check(driver_.recordEvent(end, nullptr), kCannotTime))
      return error;
    ahead &= driver_.queryEvent(start) == CUDA_ERROR_NOT_READY;
  }
  if (llvm::Error error = device_.synchronize()) return error;
  return ahead;
}

llvm::Expected<std::vector<double>> Stopwatch::time(Work prepare, Work work, int count) {
  while (std::ssize(events_) < 2 * count) {
    CUevent event = nullptr;
    if (llvm::Error error = driver_.check(driver_.createEvent(&event, 0), kCannotTime))
      return error;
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
            driver_.elapsed(&milliseconds, events_[2 * i], events_[2 * i + 1]), kCannotTime))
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

} // namespace tkc::tune
