#include "support/Cancellation.h"

#include <utility>

namespace tkc {
namespace {

constexpr std::chrono::milliseconds kInterval(50);

thread_local Cancellation *innermost = nullptr;

} // namespace

Cancellation::Cancellation(llvm::function_ref<bool()> ask)
    : ask_(ask), outer_(std::exchange(innermost, this)) {}

Cancellation::~Cancellation() { innermost = outer_; }

bool Cancellation::requested() {
  Cancellation *scope = innermost;
  if (!scope) return false;
  const auto now = std::chrono::steady_clock::now();
  if (!scope->lastAsked_) scope->lastAsked_ = now;
  if (!scope->cancelled_ && now - *scope->lastAsked_ >= kInterval) {
    scope->cancelled_ = scope->ask_();
    scope->lastAsked_ = std::chrono::steady_clock::now();
  }
  return scope->cancelled_;
}

} // namespace tkc
