// Failures that have no place in a source file, and the exit status that each leads to.
#pragma once

#include "llvm/Support/Error.h"

#include <string>

namespace tkc {

enum class ExitStatus : uint8_t { Success = 0, Fault = 1, Usage = 2, Bug = 70 };

class Failure : public llvm::ErrorInfo<Failure> {
public:
  static char ID;

  Failure(ExitStatus status, std::string text, std::string help)
      : status(status), text(std::move(text)), help(std::move(help)) {}
  void log(llvm::raw_ostream &out) const override;
  std::error_code convertToErrorCode() const override { return llvm::inconvertibleErrorCode(); }

  ExitStatus status;
  std::string text; ///< Empty if diagnostics tell the story.
  std::string help;
};

/// A fault in an input, a tool or the machine.
inline llvm::Error failure(std::string text, std::string help = {}) {
  return llvm::make_error<Failure>(ExitStatus::Fault, std::move(text), std::move(help));
}

/// A fault in the command line.
inline llvm::Error usageError(std::string text, std::string help = {}) {
  return llvm::make_error<Failure>(ExitStatus::Usage, std::move(text), std::move(help));
}

/// Says only that the diagnostics hold an error.
inline llvm::Error diagnosed(ExitStatus status = ExitStatus::Fault) {
  return llvm::make_error<Failure>(status, "", "");
}

} // namespace tkc
