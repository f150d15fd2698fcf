// What is the same in every trip of a loop.
#pragma once

#include "passes/GridContext.h"

#include "llvm/ADT/SetVector.h"

namespace tkc::passes {

/// The ops of `loop` that make `values`, each after those that it reads. None if a value may differ
/// between trips, takes an op that is not `allowed`, or takes a chain of more than twelve.
std::optional<llvm::SmallSetVector<Op *, 8>>
invariantSteps(const Op &loop, llvm::ArrayRef<Value *> values,
               llvm::function_ref<bool(const Op &)> allowed);

} // namespace tkc::passes
