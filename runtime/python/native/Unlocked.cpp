#include "native/Unlocked.h"

#include <thread>

namespace tkc::python {
namespace {

// The interpreter lock guards these, so a launch pays for no lock of its own.
int working = 0, forking = 0;
/// A signal's handler may fork, or call a kernel, in the middle of its own thread's work.
thread_local int workingHere = 0;
/// So may another function that `os.register_at_fork` was given.
thread_local int forkingHere = 0;

void waitWhile(llvm::function_ref<bool()> condition) {
  while (condition()) {
    PyThreadState *state = PyEval_SaveThread();
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    PyEval_RestoreThread(state);
  }
}

bool signalRaised() { return PyErr_Occurred() || PyErr_CheckSignals() != 0; }

} // namespace

void Unlocked::leave() {
  if (forking > 0 && forkingHere == 0 && workingHere == 0) waitWhile([] { return forking > 0; });
  ++working;
  ++workingHere;
  state_ = PyEval_SaveThread();
}

void Unlocked::comeBack() {
  PyEval_RestoreThread(std::exchange(state_, nullptr));
  --working;
  --workingHere;
}

bool Unlocked::interrupted() {
  if (holds_ == Holds::Nothing) {
    comeBack();
    const bool raised = signalRaised();
    leave();
    return raised;
  }
  PyEval_RestoreThread(std::exchange(state_, nullptr));
  const bool raised = signalRaised();
  state_ = PyEval_SaveThread();
  return raised;
}

void Unlocked::beforeFork() {
  ++forking;
  ++forkingHere;
  waitWhile([] { return working > workingHere; });
}

void Unlocked::afterForkInParent() {
  --forking;
  --forkingHere;
}

void Unlocked::afterForkInChild() {
  forking = forkingHere = 0;
  working = workingHere;
}

} // namespace tkc::python
