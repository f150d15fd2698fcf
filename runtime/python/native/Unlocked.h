// Work that runs without Python's interpreter lock, and what Ctrl-C and `fork` do to it.
#pragma once

#include "native/Object.h"

#include "support/Cancellation.h"

namespace tkc::python {

/// While one lasts, other threads run Python. One that forks waits for it to end: the child would
/// inherit the locks of tkc and NVRTC, without the thread that frees them.
class Unlocked {
public:
  /// Whether the work holds any of those locks when it checks for signals.
  enum class Holds : uint8_t { Locks, Nothing };

  explicit Unlocked(Holds holds) : holds_(holds) { leave(); }
  /// Python ends a daemon thread that asks for the lock at exit, by unwinding its stack.
  ~Unlocked() noexcept(false) {
    if (state_) comeBack();
  }
  Unlocked(const Unlocked &) = delete;
  Unlocked &operator=(const Unlocked &) = delete;

  /// Runs Python's signal handlers, and says whether one has raised. A fork may happen meanwhile,
  /// if the work holds nothing.
  bool interrupted();

  // For `os.register_at_fork`.
  static void beforeFork();
  static void afterForkInParent();
  static void afterForkInChild();

private:
  void leave();
  void comeBack();

  Holds holds_;
  PyThreadState *state_ = nullptr;
};

/// If a signal's handler stops the work, that gives an error, and the handler's exception is set.
auto withoutInterpreterLock(auto work, Unlocked::Holds holds = Unlocked::Holds::Locks) {
  Unlocked unlocked(holds);
  const auto ask = [&] { return unlocked.interrupted(); };
  const Cancellation cancellation(ask);
  return work();
}

} // namespace tkc::python
