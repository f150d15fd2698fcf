// The meaning of `-D NAME=VALUE`.
#pragma once

#include "interp/Binding.h"
#include "program/Input.h"

namespace tkc::program {

/// In the order given. A name appears once.
using Assignments = std::vector<std::pair<std::string, std::string>>;

/// Splits each `NAME=VALUE` of the option `flag`.
llvm::Expected<Assignments> parseAssignments(llvm::ArrayRef<std::string> texts,
                                             std::string_view flag);

/// Refuses a name that means nothing to any of `kernels`. Extents and scalars count if `running`.
llvm::Error checkDefines(const Assignments &defines, llvm::ArrayRef<check::Signature> kernels,
                         bool running);

/// The constants, and the optional tensors that are set to true.
llvm::Expected<check::Request> makeRequest(const Assignments &defines,
                                           const check::Signature &kernel, int arch);

/// Adds the run-time extents and the scalars.
llvm::Error addRunTimeValues(const Assignments &defines, const ir::Kernel &kernel,
                             interp::Given &given);

/// Nothing unless `text` is a value of `type`. A float is rounded, but not to infinity.
std::optional<Bits> parseScalar(llvm::StringRef text, ElementType type);

} // namespace tkc::program
