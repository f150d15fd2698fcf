// Runs the work items of one grid, one after another.
#pragma once

#include "interp/Host.h"
#include "interp/Memory.h"

namespace tkc::interp {

/// A host value as a grid receives it.
using GridArgument = std::variant<Bits, Memory *>;

/// `arguments` holds each of `ir::deviceArguments(grid)`; `device` takes what is printed. Gives the
/// first fault, if there is one.
std::optional<Diagnostic> runWorkItems(const ir::Op &grid, llvm::ArrayRef<GridArgument> arguments,
                                       Device &device, const DeviceCall &call);

} // namespace tkc::interp
