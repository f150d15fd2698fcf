// Loads programs with the standard library of the source tree.
#pragma once

#include "check/Check.h"

#include "llvm/Support/MemoryBuffer.h"

namespace tkc::check {

inline std::string readFile(const std::string &path) {
  const auto buffer = llvm::MemoryBuffer::getFile(path);
  return buffer ? (*buffer)->getBuffer().str() : std::string();
}

struct Harness {
  explicit Harness(std::string text, std::string path = "test.tk") {
    static const std::string kPrelude = readFile(TKC_SOURCE_DIR "/stdlib/prelude.tk");
    LoadOptions options;
    options.standardLibrary = [](std::string_view name) {
      return name == "prelude.tk" ? std::optional<std::string_view>(kPrelude) : std::nullopt;
    };
    program = Program::fromText(std::move(path), std::move(text), options, sources, diagnostics);
  }

  /// Of the first kernel.
  Instances instantiate(const Request &request = {}) {
    return program ? program->instantiate(program->kernels().front(), request, diagnostics)
                   : Instances{Outcome::Fault};
  }

  std::string messages() const {
    std::string text;
    for (const Diagnostic &diagnostic : diagnostics.all()) text += render(diagnostic);
    return text;
  }

  Sources sources;
  Diagnostics diagnostics;
  std::unique_ptr<Program> program;
};

} // namespace tkc::check
