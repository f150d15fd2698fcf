// What happens to the registers of a wgmma's accumulator.
#pragma once

#include "ir/Mma.h"

namespace tkc::codegen {

/// Whether an MMA may still be adding to it.
bool isRunning(const ir::Value *accumulator);
/// Whether the accumulator's variable gets its next value before the last wait for the sum, as when
/// a loop swaps two variables.
bool isReplacedInFlight(const ir::MmaOp &mma);

} // namespace tkc::codegen
