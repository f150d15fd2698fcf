// The files that are built into tkc, so that it runs wherever it is copied.
#pragma once

#include "llvm/ADT/ArrayRef.h"

#include <string_view>

namespace tkc::toolchain {

/// Both strings are followed by a null character.
struct EmbeddedFile {
  std::string_view path, text;
};

/// stdlib/, by paths such as "prelude.tk", sorted.
llvm::ArrayRef<EmbeddedFile> standardLibrary();
/// runtime/include/, by paths such as "tk/launch.cuh", sorted.
llvm::ArrayRef<EmbeddedFile> runtimeHeaders();

} // namespace tkc::toolchain
