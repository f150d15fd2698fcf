// Removes the ops, results and carried values that nothing needs.
#pragma once

#include "ir/IR.h"

namespace tkc::passes {

/// Keeps the ops that `needed` names, and all that they depend on.
void keepOnly(ir::Block &block, llvm::function_ref<bool(const ir::Op &)> needed);

/// Drops the effects that `unwanted` names, and what only they need. The block yields what it did.
void eraseEffects(ir::Block &block, llvm::function_ref<bool(const ir::Op &)> unwanted);

bool hasEffect(const ir::Op &op);

inline void removeDeadCode(ir::Block &block) { keepOnly(block, hasEffect); }

} // namespace tkc::passes
