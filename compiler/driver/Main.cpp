#include "driver/Session.h"
#include "support/Files.h"
#include "support/InternalError.h"

#include "llvm/Support/Signals.h"

#include <cstdlib>
#include <unistd.h>

namespace {

using namespace tkc::driver;
using tkc::ExitStatus;

/// Safe in a signal handler, and with no memory left.
[[noreturn]] void stop(std::string_view message, ExitStatus status) {
  std::ignore = write(STDERR_FILENO, message.data(), message.size());
  _exit(static_cast<int>(status));
}

void handleCrashes(const char *program) {
  llvm::sys::PrintStackTraceOnErrorSignal(program);
  llvm::sys::AddSignalHandler(
      [](void *) {
        stop("tkc: internal error: it crashed.\nThis is a bug in tkc, not in your program.\n",
             ExitStatus::Bug);
      },
      nullptr);
  std::set_new_handler([] { stop("error: out of memory\n", ExitStatus::Fault); });
  llvm::install_bad_alloc_error_handler(
      [](void *, const char *, bool) { stop("error: out of memory\n", ExitStatus::Fault); });
}

/// tkc uses one stream, and the driver's eight queues take a third of its time to start.
void setQueues(const auto &) { setenv("CUDA_DEVICE_MAX_CONNECTIONS", "1", /*overwrite=*/0); }

/// Ranks wait for each other, so two must never share a queue.
void setQueues(const RunOptions &options) {
  if (options.source.ranks.value_or(1) == 1) return setQueues(options.source);
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", /*overwrite=*/1);
}

struct Execute {
  int operator()(Answered answered) const { return answered.status; }
  int operator()(const auto &options) const {
    setQueues(options);
    Session session;
    try {
      return session.finish(execute(options, session));
    } catch (const tkc::InternalError &error) {
      session.diagnostics.error(session.loweredInput, "invalid-ir",
                                "this is not IR that the passes leave: " +
                                    llvm::StringRef(error.what()).split('\n').first.str());
      return session.finish(llvm::Error::success());
    } catch (const std::bad_alloc &) {
      stop("error: out of memory\n", ExitStatus::Fault);
    }
  }
};

} // namespace

int main(int argc, char **argv) {
  handleCrashes(argv[0]);
  tkc::removeUnfinishedFilesOnSignals();
  return std::visit(Execute(), parseCommandLine({argv + 1, argv + argc}));
}
