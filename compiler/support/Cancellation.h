// Lets the caller of the interpreter or the simulator stop a long run, as for Ctrl-C.
#pragma once

#include "llvm/ADT/STLFunctionalExtras.h"

#include <chrono>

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

  /// Cheap enough for every iteration of a loop.
  static bool requested();

private:
  llvm::function_ref<bool()> ask_;
  Cancellation *outer_;
  std::chrono::nanoseconds lastAsked_{};
  bool cancelled_ = false;
};

} // namespace tkc
