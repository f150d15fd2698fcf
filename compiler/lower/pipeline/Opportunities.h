// What the passes of this folder could do to a loop. The planner asks before it chooses.
#pragma once

#include "analysis/Slice.h"
#include "ir/Fusion.h"

namespace tkc::passes {

/// Whether the loop's first MMAs can be issued an iteration ahead.
bool canIssueAhead(Op &loop);
/// Whether some computed operand can go to the issuer in parts.
bool canSendParts(const GridContext &grid);
/// What keeps each group of math warps from having MMAs and barriers of its own in tensor memory.
Obstacle whyNotStagger(const GridContext &grid);

/// What keeps the loop's {late} MMAs from running late.
Obstacle whyNotRotate(Op &loop);

/// The first and last MMA of each run that is issued with no wait or work between.
std::vector<std::pair<Op *, Op *>> findBursts(const Block &body, const ir::Fusion &fusion);
/// What keeps groups of warps from taking turns at those.
Obstacle whyNoPingPong(const GridContext &grid, const Op &loop);

/// The scalar work by which a load's place follows from `counter`, which numbers the iterations or
/// the CTAs. None if it takes more than that, or does not change with it.
std::optional<BackwardSlice> movingPlace(const Op &load, const Value *counter);
/// The index of the CTA, if a grid whose items are dealt has just one op for it.
Value *ctaIndexOf(const GridContext &grid);

} // namespace tkc::passes
