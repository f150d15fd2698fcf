// Checks the rules of Ops.def.
#pragma once

#include "ir/Kernel.h"

namespace tkc::ir {

struct Violation {
  const Op *op = nullptr;
  std::string text;
};

/// The first broken rule, if any.
std::optional<Violation> verify(const Kernel &kernel);

} // namespace tkc::ir
