// The roles of a grid, as the printer will lay them out.
#pragma once

#include "ir/Channel.h"

namespace tkc::ir {

/// One role's warps and program. A grid that has no `role` ops has one actor, the math role.
struct Actor {
  Role role;
  int64_t warps; ///< Those that run its program, in one CTA.
  const Block *program;
};

llvm::SmallVector<Actor> actorsOf(const Op &grid);

} // namespace tkc::ir
