// What the fuzzers share. Each must survive any bytes, and checks what else it can.
#pragma once

#include "support/Diagnostics.h"

#include "llvm/ADT/StringRef.h"

#include <cstdio>
#include <cstdlib>
#include <sys/mman.h>
#include <unistd.h>

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer fixes the name.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

namespace tkc::fuzz {

inline std::string textOf(const uint8_t *data, size_t size) {
  return {reinterpret_cast<const char *>(data), size};
}

inline void expect(bool holds, const std::string &what) {
  if (holds) return;
  std::fprintf(stderr, "ERROR: %s\n", what.c_str());
  std::abort();
}

/// Which reads the source at each place.
inline std::string renderAll(const Diagnostics &diagnostics) {
  std::string text;
  for (const Diagnostic &diagnostic : diagnostics.all()) text += render(diagnostic);
  return text;
}

/// The path of a file in memory that holds `contents` until the next call.
inline std::string pathHolding(llvm::StringRef contents) {
  static const int kFile = memfd_create("input", 0);
  expect(ftruncate(kFile, 0) == 0 &&
             pwrite(kFile, contents.data(), contents.size(), 0) == ssize_t(contents.size()),
         "cannot write the input");
  return "/proc/self/fd/" + std::to_string(kFile);
}

} // namespace tkc::fuzz
