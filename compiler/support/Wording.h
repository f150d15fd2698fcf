// Words that messages share.
#pragma once

#include "llvm/ADT/ArrayRef.h"

#include <string>

namespace tkc {

/// "`a`, `b` and `c`"
std::string listNames(llvm::ArrayRef<std::string> names);

/// What the user's way into tkc calls its options. Advice is written with these, so that it fits
/// the command line and Python alike.
struct OptionNames {
  /// Before a constant's `NAME=VALUE`, and between two of those.
  std::string_view define = "-D ", betweenDefines = " ";
  /// Before a target's name.
  std::string_view arch = "--arch ";
  // These stand in a sentence as they are.
  std::string_view defines = "`-D`", includeFolder = "`-I DIR`";
  std::string_view simulator = "`--on sim`", interpreter = "`--on ref`";
};

/// The command line's, until an embedder changes them, before it loads a program.
OptionNames &optionNames();

/// Adds one constant to a list such as "-D M=64 -D N=8".
void appendDefine(std::string &defines, std::string_view name, std::string_view value);

} // namespace tkc
