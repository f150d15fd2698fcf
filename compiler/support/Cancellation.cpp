#include "support/Cancellation.h"

#include <ctime>
#include <utility>

namespace tkc {
namespace {

constexpr std::chrono::milliseconds kInterval(50);

thread_local Cancellation *innermost = nullptr;

/// It only reads the time of the kernel's last tick, so it is quicker than `steady_clock`.
std::chrono::nanoseconds coarseTime() {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

} // namespace

Cancellation::Cancellation(llvm::function_ref<bool()> ask)
    : ask_(ask), outer_(std::exchange(innermost, this)), lastAsked_(coarseTime()) {}

Cancellation::~Cancellation() { innermost = outer_; }

bool Cancellation::requested() {
  Cancellation *scope = innermost;
  if (!scope) return false;
  if (!scope->cancelled_ && coarseTime() - scope->lastAsked_ >= kInterval) {
    scope->cancelled_ = scope->ask_();
    scope->lastAsked_ = coarseTime();
  }
  return scope->cancelled_;
}

} // namespace tkc
