// Whether two neighbouring items can share their products, and which of Rubin's features pay.
#pragma once

#include "analysis/GridContext.h"

namespace tkc::passes {

/// Whether a product, so split, runs on whole instructions of the most rows, as written. Pairs and
/// block scales need that.
bool fillsInstructions(const GridContext &grid, const Op &mma, const Schedule::MmaChoice &choice);

/// Fills in `pair` and the features of a schedule that uses tensor memory.
void planTensorFeatures(const GridContext &grid, Schedule &schedule);

} // namespace tkc::passes
