// C++ identifiers that keep the user's names where that is safe.
#pragma once

#include "llvm/ADT/StringMap.h"

#include <string>
#include <string_view>

namespace tkc::codegen {

/// `name`, changed only if it could be a C++ keyword, a macro or a name of CUDA's.
std::string safeIdentifier(std::string_view name);

/// The same for a function or a namespace at the top level, where more names are taken.
std::string globalIdentifier(std::string_view name);

/// A C++ string literal that holds `text`.
std::string quoted(std::string_view text);

/// `text` as it may stand in a `//` comment.
std::string commentText(std::string_view text);

/// Hands out safe identifiers, each once.
class Names {
public:
  /// Keeps `name` for the printer's own use.
  void reserve(std::string_view name) { taken_.try_emplace(name, 0); }
  /// `wanted` if it is free, else `wanted_1`, `wanted_2`, ...
  std::string fresh(std::string_view wanted);

private:
  llvm::StringMap<int> taken_; ///< With the last suffix tried.
};

/// Whether `name` stands in `text` as a whole word.
bool mentions(llvm::StringRef text, llvm::StringRef name);

} // namespace tkc::codegen
