// How a warp moves a register tile to or from shared memory.
#pragma once

#include "layout/Layout.h"
#include "layout/SharedLayout.h"

#include <vector>

namespace tkc {

/// Element c of the tile is element `starts + c * steps` of the memory.
struct SharedRegion {
  Shape shape;
  Ints starts, steps;
};

struct SharedAccess {
  enum class Kind : uint8_t { Vector, Matrix, TransposedMatrix };

  Kind kind = Kind::Vector;
  /// Registers that one instruction moves.
  int64_t width = 1;
  /// For each lane, the tile coordinate whose address it gives in the first instruction of warp 0.
  std::vector<Ints> lanes;
  /// The registers, in the order in which the instructions take them.
  Digits order;
};

/// The widest instructions that fit. `matrices` allows ldmatrix or stmatrix.
SharedAccess planSharedAccess(const Layout &layout, const SharedLayout &memory,
                              const SharedRegion &region, bool matrices);

/// The same, if the registers need not move in their own order.
SharedAccess planReorderedAccess(const Layout &layout, const SharedLayout &memory,
                                 const SharedRegion &region, bool matrices);

/// The cycles that one instruction keeps the 32 banks busy, conflicts included.
int64_t bankCycles(const SharedAccess &access, const SharedLayout &memory,
                   const SharedRegion &region);

} // namespace tkc
