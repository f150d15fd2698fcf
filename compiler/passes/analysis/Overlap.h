// Whether two accesses to a tensor, within one work item, must be kept in order.
#pragma once

#include "passes/GridContext.h"

namespace tkc::passes {

/// Whether each loop round the access moves it clear of where it was. An index that overflows
/// is a fault.
bool neverReturns(const Op &op);

/// Whether they have the same place, and each element is touched by one thread, the same for both.
bool sameThreadsTouch(const Op &a, const Op &b);

/// An atomic addition whose old values are not wanted. Any two of these commute.
bool isBlindAddition(const Op &op);

/// Whether some run of `a` and another run of `b` may touch one element, with one of them writing.
/// They are accesses to the same tensor, and may be the same op.
bool mayConflict(const Op &a, const Op &b);

} // namespace tkc::passes
