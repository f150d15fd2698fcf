// A CUDA header and the user's files that it includes, as one text.
//
// Clang, NVRTC and nvcc all get this text, so they cannot disagree on which files are meant, and a
// generated .cu file stands alone. No condition is evaluated: an `#include` under `#if` is replaced
// where it stands, since another architecture may take that branch.
#pragma once

#include "check/FileSnapshot.h"
#include "support/Diagnostics.h"

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/STLFunctionalExtras.h"

#include <optional>
#include <set>

namespace tkc::check {

struct HeaderText {
  struct Range {
    size_t begin = 0, end = 0;
  };
  /// From `begin` up to the next piece, the text is a copy of what starts at `from`.
  struct Piece {
    size_t begin;
    Location from;
  };

  std::string text;
  std::vector<Piece> pieces;
  /// The lines that include the toolkit's headers, outside any braces.
  std::vector<Range> toolkitIncludes;
  /// Those that the text defines or undefines.
  std::set<std::string> macros;

  Location locate(size_t offset, size_t length) const;
};

/// Reads a file, or reports why it cannot at the place that asked for it and gives null. One file
/// has one address, by whatever path.
using FileReader = llvm::function_ref<const SourceFile *(const std::string &path, Location asked)>;

/// Nothing after an error. `files` says which of the user's files there are.
std::optional<HeaderText> joinIncludes(const SourceFile &header,
                                       llvm::ArrayRef<std::string> includeFolders, FileReader read,
                                       Diagnostics &diagnostics, const FileSnapshot &files = {});

} // namespace tkc::check
