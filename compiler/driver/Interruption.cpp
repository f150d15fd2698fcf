#include "driver/Interruption.h"

#include "llvm/Support/Signals.h"

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <thread>

namespace tkc::driver {
namespace {

std::atomic<bool> deferred = false;
std::atomic<int> noted = 0;

sigset_t interruptions() {
  sigset_t set;
  sigemptyset(&set);
  for (const int number : {SIGINT, SIGTERM}) sigaddset(&set, number);
  return set;
}

} // namespace

void watchForInterruption() {
  const sigset_t set = interruptions();
  pthread_sigmask(SIG_BLOCK, &set, nullptr);
  std::thread([set] {
    for (int number = 0; sigwait(&set, &number) == 0;)
      if (noted.exchange(number) != 0 || !deferred) endByInterruption();
  }).detach();
}

void deferInterruption() { deferred = true; }

bool wasInterrupted() { return noted != 0; }

void endByInterruption() {
  llvm::sys::RunInterruptHandlers(); // Removes half-written files.
  const sigset_t set = interruptions();
  std::signal(noted, SIG_DFL);
  pthread_sigmask(SIG_UNBLOCK, &set, nullptr);
  std::raise(noted);
  std::_Exit(128 + noted);
}

} // namespace tkc::driver
