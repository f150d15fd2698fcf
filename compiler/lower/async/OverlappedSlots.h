// Two slots for a result that tensor memory can almost hold twice. They share some columns, which
// the math role reads first and gives back through a channel of their own. The next item's MMAs
// then start while it reads the rest.
//
//   %s = receive %ring          %s = receive %ring;  receive %edge_ring
//   %c = tmem_read %s      =>   %edge = tmem_read %s {overlap};  release %edge_ring
//   release %ring, %s           %c = tmem_read %s, %edge;  release %ring, %s
#pragma once

#include "analysis/GridContext.h"

namespace tkc::passes {

/// The columns that a second slot must share with the first, to take no more than `spare`. None if
/// it cannot share so many.
std::optional<int64_t> overlapToFit(const GridContext &grid, const Op &channel, int64_t spare);

/// For a channel that has just been given its second slot.
void overlapSlots(const GridContext &grid, Op &channel, int64_t overlap);

} // namespace tkc::passes
