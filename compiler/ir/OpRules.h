// The rules that Ops.def states for each op's types and attributes. Only the verifier needs them.
#pragma once

#include "ir/Kernel.h"

namespace tkc::ir {

/// What `op` does wrong, to follow its spelling in a message; empty if nothing. Its numbers of
/// operands, results and blocks, its types and its blocks' terminators are already known to be
/// sound. Ops of LoweredOps.def have no rules here.
std::string brokenRule(const Op &op, const Kernel &kernel);

} // namespace tkc::ir
