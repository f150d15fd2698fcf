// Keeps a bug in tkc from ending a process that is not tkc's own.
#pragma once

#include <stdexcept>

namespace tkc {

class InternalError : public std::logic_error {
public:
  using std::logic_error::logic_error;
};

/// From now on `internalError` throws `InternalError`, and so do LLVM's fatal errors. Only the
/// embedder catches it. Code that starts a thread has to pass on what that thread throws.
void throwOnInternalErrors();

} // namespace tkc
