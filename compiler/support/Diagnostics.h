// Messages for the user, and the stop for bugs in tkc.
#pragma once

#include "support/Source.h"

#include <deque>
#include <string>
#include <vector>

namespace tkc {

enum class Severity : uint8_t { Error, Warning, Note, Remark };

struct Diagnostic {
  struct Note {
    Location location; ///< May be unknown.
    std::string text;
  };

  Severity severity = Severity::Error;
  Location location;
  std::string id; ///< Such as "stages-do-not-fit".
  std::string text;
  std::vector<Note> notes;
  std::string fix;
  /// The user's name for what is at fault, where a caller adds advice of its own.
  std::string subject;

  Diagnostic &note(Location where, std::string what) {
    notes.push_back({where, std::move(what)});
    return *this;
  }
  Diagnostic &note(std::string what) { return note({}, std::move(what)); }
  Diagnostic &help(std::string what) {
    fix = std::move(what);
    return *this;
  }
  Diagnostic &about(std::string name) {
    subject = std::move(name);
    return *this;
  }
};

/// Collects diagnostics. Nothing is printed until its owner asks, so a trial can be discarded.
class Diagnostics {
public:
  Diagnostic &error(Location where, std::string id, std::string text) {
    return add({Severity::Error, where, std::move(id), std::move(text)});
  }
  Diagnostic &warning(Location where, std::string id, std::string text) {
    return add({Severity::Warning, where, std::move(id), std::move(text)});
  }
  /// Explains a choice of the compiler. Shown only on request.
  Diagnostic &remark(Location where, std::string id, std::string text) {
    return add({Severity::Remark, where, std::move(id), std::move(text)});
  }
  Diagnostic &add(Diagnostic diagnostic) {
    errors_ += diagnostic.severity == Severity::Error;
    return all_.emplace_back(std::move(diagnostic));
  }

  bool hasErrors() const { return errors_ > 0; }
  const std::deque<Diagnostic> &all() const { return all_; }

private:
  std::deque<Diagnostic> all_;
  int errors_ = 0;
};

/// `file:line:column: error: text [id]`, the source line, a caret, a note for each call that led
/// there, the notes and the fix.
std::string render(const Diagnostic &diagnostic, bool colour = false);

/// Reports a bug in tkc and exits with status 70. No input should reach this.
[[noreturn]] void internalError(const std::string &what);

} // namespace tkc
