// Times work on a card's default stream.
#pragma once

#include "launch/devices/CudaDriver.h"
#include "launch/devices/Gpu.h"

namespace tkc::tune {

class Stopwatch {
public:
  using Work = llvm::function_ref<llvm::Error()>;

  /// `device` is `card`, opened on the default stream. Waits for all of the card's streams.
  static llvm::Expected<std::unique_ptr<Stopwatch>> open(const launch::Card &card,
                                                         launch::Device &device);
  ~Stopwatch();

  /// Queues `prepare`, a flush of L2 and `work`, `count` times, and gives the microseconds of each
  /// `work`. The host stays ahead of the card, so its own costs stay out. The card then rests for
  /// as long as it worked, since its clock follows its power draw.
  llvm::Expected<std::vector<double>> time(Work prepare, Work work, int count);

  // These are queued.
  llvm::Error copy(uint64_t to, uint64_t from, size_t bytes) const;
  llvm::Error fill(uint64_t address, uint8_t byte, size_t bytes) const;

private:
  Stopwatch(const launch::CudaDriver &driver, launch::Device &device)
      : driver_(driver), device_(device) {}
  /// Gives whether the host stayed ahead.
  llvm::Expected<bool> queue(Work prepare, Work work, int count);

  const launch::CudaDriver &driver_;
  launch::Device &device_;
  std::vector<CUevent> events_;
  uint64_t flushBuffer_ = 0;
  size_t flushBytes_ = 0;
  int headStart_ = 1; ///< In flushes.
};

double median(std::vector<double> times);

} // namespace tkc::tune
