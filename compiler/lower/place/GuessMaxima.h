// What `guess-maxima` leaves in a loop.
#pragma once

#include "ir/IR.h"

namespace tkc::passes {

/// Whether it is the branch in which a warp starts again, which is hardly ever taken.
bool isSecondTry(const ir::Op &branch);

} // namespace tkc::passes
