// Orders one block so that products run while other work goes on.
//
// Issue every ready product; else run ready vector work, first what feeds a product; else wait for
// the oldest product. Nothing leaves source order if that would outgrow the registers.
#pragma once

#include "analysis/RegisterPressure.h"

namespace tkc::passes {

/// Products that a loop's body leaves running, and the releases that wait for them.
struct Unfinished {
  llvm::SmallVector<Op *> products, releases;
};

/// Reorders `block` and inserts its awaits. With `mayRunOn`, products that only accumulate into
/// carried values are left running.
Unfinished scheduleBlock(Block &block, const ir::Fusion &fusion, int64_t liveAtStart,
                         int64_t registerLimit, bool mayRunOn);

/// Whether `op` is next to free, and so goes right before whatever needs it.
bool isLight(const Op &op, const ir::Fusion &fusion);

} // namespace tkc::passes
