#include "check/Reporter.h"

#include "check/Limits.h"

namespace tkc::check {

Failure Reporter::add(Diagnostic diagnostic) {
  const bool isError = diagnostic.severity == Severity::Error;
  errors_ += isError;
  const Location *place = &diagnostic.location;
  while (place->file == prelude && place->caller) place = place->caller;
  bool shown =
      !stopped_ && seen_.emplace(place->file, place->offset, place->length, diagnostic.id).second;
  if (shown && isError && shownErrors_++ == kMaxErrors) {
    diagnostics.push_back({Severity::Note,
                           {},
                           "too-many-errors",
                           fmt::format("stopped after {} errors", kMaxErrors)});
    stop();
    shown = false;
  }
  return shown ? Failure(diagnostics.emplace_back(std::move(diagnostic))) : silence();
}

} // namespace tkc::check
