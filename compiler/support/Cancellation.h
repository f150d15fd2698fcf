// Lets the caller of the interpreter or the simulator stop a long run, as for Ctrl-C.
#pragma once

#include "llvm/ADT/STLFunctionalExtras.h"

#include <chrono>
#include <optional>

namespace tkc {

/// While one lasts, loops that run a program on this thread call `ask` many times a second, and
/// stop with a fault once it has returned true.
class Cancellation {
public:
  static constexpr const char *kId = "cancelled", *kText = "the run was cancelled";

  explicit Cancellation(llvm::function_ref<bool()> ask);
  ~Cancellation();
  Cancellation(const Cancellation &) = delete;
  Cancellation &operator=(const Cancellation &) = delete;

  /// It reads the clock, and asks if enough time has passed.
  static bool requested();

private:
  llvm::function_ref<bool()> ask_;
  Cancellation *outer_;
  /// Unset until a loop first checks, so that a launch on a GPU never reads the clock.
  std::optional<std::chrono::steady_clock::time_point> lastAsked_;
  bool cancelled_ = false;
};

} // namespace tkc
