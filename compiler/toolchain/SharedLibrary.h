// A library that is loaded on demand, so that tkc starts, and builds, without it.
#pragma once

#include "support/Failure.h"

#include <dlfcn.h>

namespace tkc::toolchain {

/// It stays loaded until the process ends.
class SharedLibrary {
public:
  explicit SharedLibrary(const std::string &name)
      : handle_(dlopen(name.c_str(), RTLD_LAZY | RTLD_LOCAL)) {
    if (!handle_) problem_ = dlerror();
  }

  template <typename Function> void bind(Function *&function, const char *symbol) {
    if (!handle_) return;
    function = reinterpret_cast<Function *>(dlsym(handle_, symbol));
    if (!function && problem_.empty())
      problem_ = std::string("it is too old to have `") + symbol + "`";
  }

  /// Why it did not load, or the first function that it lacks; empty if all is well.
  const std::string &problem() const { return problem_; }

private:
  void *handle_;
  std::string problem_;
};

} // namespace tkc::toolchain
