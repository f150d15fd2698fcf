// Whether two neighbouring items can share their products, and which of Rubin's features pay.
#pragma once

#include "passes/GridContext.h"

namespace tkc::passes {

/// Whether a product, so split, runs on whole instructions of the most rows, as written. Pairs and
/// block scales need that.
bool fillsInstructions(const GridContext &grid, const Op &mma, const Schedule::Product &choice);

/// Fills in `pair` and the features of a schedule that uses tensor memory.
void planTensorFeatures(const GridContext &grid, Schedule &schedule);

/// How each CTA of a pair holds its half of a product's right operand.
SharedLayout halfLayout(const SharedLayout &whole, int depthDim);

} // namespace tkc::passes
