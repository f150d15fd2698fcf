// When TMA can move a tile, and in what boxes.
#pragma once

#include "analysis/GridContext.h"

namespace tkc::passes {

/// Whether a load moves whole blocks of scales, as they are stored.
bool isScales(const GridContext &grid, const Op &load);

/// Why TMA cannot move `access`'s tile in boxes laid out as `memory`, if it cannot.
Obstacle whyNoTma(const GridContext &grid, const Op &access, const SharedLayout &memory,
                  bool testedForAlignment = false);

/// Whether a large tile of aligned rows may start or be cut off between two multiples of 16 bytes.
/// A test at run time then finds the tiles that can still move fast.
bool mayStartUnaligned(const GridContext &grid, const Op &load, const SharedLayout &memory);

/// Whether it gathers in a way that no single box can, as one can take every few rows of a load.
bool gathersBeyondBox(const Op &op);

/// Whether a window cuts an axis that the tile walks.
inline bool isRagged(const ir::AxisIndex &axis) { return axis.windowed() && axis.dim >= 0; }

/// The most rows of `memory` that one box may take, if it is to be cut in at least `parts`.
/// 0 if it cannot be cut so.
int64_t boxRows(const SharedLayout &memory, int64_t parts);

/// The dim that numbers a tile's rows in `memory`; -1 if several do.
int rowDim(const SharedLayout &memory);

} // namespace tkc::passes
