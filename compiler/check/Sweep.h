// Removes what the checker made in case it was needed, and was not.
#pragma once

#include "ir/IR.h"

namespace tkc::check {

/// Whether `op` does nothing but give its result: it has no effect, and no fault to report.
bool isHarmless(const ir::Op &op);

/// Erases the harmless ops that nothing uses. Others stay, so the interpreter sees their faults.
/// An atomic loses its result if nothing uses that.
void sweep(ir::Block &block);

} // namespace tkc::check
