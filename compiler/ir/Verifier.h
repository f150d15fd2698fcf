// Checks what each level of the IR guarantees; docs/ir.md lists it.
#pragma once

#include "ir/Kernel.h"

namespace tkc::ir {

struct Violation {
  const Op *op = nullptr;
  std::string text;
};

/// The first broken rule, if any. It is cheap enough to run after every pass.
std::optional<Violation> verify(const Kernel &kernel);

/// The same, and then it plays out the synchronisation of a kernel whose roles are split.
std::optional<Violation> verifyAll(const Kernel &kernel);

} // namespace tkc::ir
