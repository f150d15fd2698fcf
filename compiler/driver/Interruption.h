#pragma once

namespace tkc::driver {

/// Takes SIGINT and SIGTERM for the rest of the process's life. They end it at once, until
/// `deferInterruption`. Call this before any thread starts: NVRTC installs its own handlers while
/// it compiles, so the signals are blocked in every thread, and one thread waits for them.
void watchForInterruption();

/// From now on the first signal is only noted, and a second ends the process.
void deferInterruption();

bool wasInterrupted();

/// Ends the process by the signal that was noted, so that a shell's loop stops too.
[[noreturn]] void endByInterruption();

} // namespace tkc::driver
