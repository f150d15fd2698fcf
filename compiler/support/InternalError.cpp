#include "support/InternalError.h"

#include "support/Diagnostics.h"

#include "llvm/Support/ErrorHandling.h"

#include <fmt/format.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>

namespace tkc {
namespace {

constexpr int kInternalErrorStatus = 70;

std::atomic<bool> throws = false;

} // namespace

void throwOnInternalErrors() {
  if (throws.exchange(true)) return;
  llvm::install_fatal_error_handler([](void *, const char *why, bool) { internalError(why); });
  llvm::install_bad_alloc_error_handler([](void *, const char *, bool) { throw std::bad_alloc(); });
}

void internalError(const std::string &what) {
  if (throws) throw InternalError(what);
  const std::string text =
      fmt::format("tkc: internal error: {}\nThis is a bug in tkc, not in your program.\n", what);
  std::fputs(text.c_str(), stderr);
  std::fflush(nullptr);
  std::_Exit(kInternalErrorStatus);
}

} // namespace tkc
