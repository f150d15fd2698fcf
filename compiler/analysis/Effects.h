// Which elements of a tensor an access may touch, and so which accesses must be kept in order.
#pragma once

#include "analysis/GridContext.h"

namespace tkc::passes {

/// Marks as {read_only} each load whose elements no item of the grid writes.
void markReadOnlyLoads(const GridContext &grid);
inline bool isReadOnly(const Op &access) { return access.has(Attr::ReadOnly); }
/// Whether it is a store or an atomic, or a load of what one of those may write.
inline bool touchesWrittenElements(const Op &op) { return ir::isAccess(op) && !isReadOnly(op); }

/// Null if a CTA may run another's item, provided that its writes are sent outside their tensors.
const char *whyNotRepeatable(const GridContext &grid);

/// The grid's stores and atomics on any part of `tensor`.
llvm::SmallVector<const Op *> writesTo(const GridContext &grid, const Value *tensor);

/// Whether all that would follow the first `extent` elements of the tile along `dim`, or by default
/// the whole tile, is outside the tensor.
bool endsAtEdge(const Op &access, int dim, std::optional<int64_t> extent = {});

/// Whether each loop round the access moves it clear of where it was.
bool neverReturns(const Op &op);

/// Whether they have the same place, and each element is touched by one thread, the same for both.
bool sameThreadsTouch(const Op &a, const Op &b);

/// An atomic addition whose old values are not wanted. Any two of these commute.
bool isBlindAddition(const Op &op);

/// Whether, within one item, some run of `a` and another run of `b` may touch one element, with one
/// of them writing. They are accesses to the same tensor, and may be the same op.
bool mayConflict(const Op &a, const Op &b);

} // namespace tkc::passes
