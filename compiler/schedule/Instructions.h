// What elementwise work takes of an SM's schedulers.
#pragma once

#include "ir/IR.h"
#include "targets/Target.h"

namespace tkc::passes {

/// For one element.
struct Instructions {
  double all, special; ///< The special functions are among all.
};

Instructions instructionsFor(const Target &target, const ir::Op &op);

} // namespace tkc::passes
