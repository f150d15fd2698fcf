// Reports each error once, however often unrolling and inlining come by it.
#pragma once

#include "check/Object.h"
#include "support/Diagnostics.h"

#include <fmt/core.h>

#include <set>

namespace tkc::check {

/// An error just reported. Returning it gives the caller's "no result", whatever the return type.
class Failure {
public:
  explicit Failure(Diagnostic &diagnostic) : diagnostic_(&diagnostic) {}

  template <class... Args> Failure help(fmt::format_string<Args...> text, Args &&...args) const {
    return helpText(fmt::format(text, std::forward<Args>(args)...));
  }
  /// An empty `text` changes nothing.
  Failure helpText(std::string text) const {
    if (!text.empty()) diagnostic_->help(std::move(text));
    return *this;
  }
  template <class... Args>
  Failure note(Location where, fmt::format_string<Args...> text, Args &&...args) const {
    diagnostic_->note(where, fmt::format(text, std::forward<Args>(args)...));
    return *this;
  }

  operator Object() const { return {}; }
  template <std::same_as<bool> Bool> operator Bool() const { return false; }
  operator ir::Value *() const { return nullptr; }
  template <class T> operator std::optional<T>() const { return std::nullopt; }

private:
  Diagnostic *diagnostic_;
};

class Reporter {
public:
  template <class... Args>
  Failure error(Location where, const char *id, fmt::format_string<Args...> text, Args &&...args) {
    return add({Severity::Error, where, id, fmt::format(text, std::forward<Args>(args)...)});
  }
  /// Drops a diagnostic that has the id and the place of an earlier one. In the prelude, the place
  /// is that of the user's call.
  Failure add(Diagnostic diagnostic);
  /// For a failure that has been explained already.
  Failure silence() { return Failure(discarded_ = {}); }

  /// The same, where the error that explains it was met before.
  Failure repeat() {
    ++errors_;
    return silence();
  }

  /// Including the repeats.
  size_t errors() const { return errors_; }
  /// Once stopped, it drops everything, and the checker unwinds.
  void stop() { stopped_ = true; }
  bool stopped() const { return stopped_; }

  std::deque<Diagnostic> diagnostics;
  const SourceFile *prelude = nullptr;

private:
  std::set<std::tuple<const SourceFile *, uint32_t, uint32_t, std::string>> seen_;
  Diagnostic discarded_;
  size_t errors_ = 0, shownErrors_ = 0;
  bool stopped_ = false;
};

} // namespace tkc::check
