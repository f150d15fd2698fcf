// Prints the statements of a launcher's functions from a kernel's host body and its launch list.
#pragma once

#include "codegen/Names.h"
#include "ir/Kernel.h"

namespace tkc::launch {

/// Which of the host body's ops a function is for. Each is printed with the arithmetic that it
/// needs.
enum class HostJob : uint8_t {
  CompareShapes, ///< Once for all of a kernel's variants, as `interp::bind` does for a recording.
  RunSteps,      ///< A variant's launch list, through the `tk::Steps` that is called `launch`.
};

/// What is in scope in each of a kernel's host functions.
struct HostScope {
  /// It has the parameters' identifiers, and those that the launcher keeps for itself.
  codegen::Names names;
  /// By parameter. A tensor is a `tk::Geometry`.
  std::vector<std::string> identifiers;
  /// By parameter, as in "bf16[M, K]".
  llvm::ArrayRef<std::string> declarations;
};

/// Lines of a function's body, which returns a `tk::Status` from them only on failure.
std::string printHostCode(const ir::Kernel &kernel, HostJob job, const HostScope &scope);

/// `head(a, b, c)tail` and a newline, broken between arguments to fit the page.
std::string printList(std::string_view head, llvm::ArrayRef<std::string> items,
                      std::string_view tail);

} // namespace tkc::launch
