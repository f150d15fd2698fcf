// How long an iteration of a loop takes, if several roles run it and wait for each other's slots.
#pragma once

#include "lower/async/SharedMemory.h"
#include "schedule/Price.h"

namespace tkc::passes {

/// Takes the price of each role's copy of the loop, and plays their steps until they settle. Loads
/// are taken to be there in time.
double paceOf(llvm::ArrayRef<const Price *> roles, const SharedMemoryPlan &memory);

} // namespace tkc::passes
