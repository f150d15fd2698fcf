// Says why a schedule has each choice that is not explained where it is made.
#pragma once

#include "schedule/Trial.h"

namespace tkc::passes {

/// Of what the search decided by price, against the best for each number of warps and CTAs.
void giveReasons(const GridContext &grid, Trial &chosen, llvm::ArrayRef<Trial> finalists);

/// Of what follows from the rest by a rule.
void explainRules(GridContext &grid);

} // namespace tkc::passes
