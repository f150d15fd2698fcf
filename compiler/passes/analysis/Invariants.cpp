#include "passes/analysis/Invariants.h"

namespace tkc::passes {

std::optional<llvm::SmallSetVector<Op *, 8>>
invariantSteps(const Op &loop, llvm::ArrayRef<Value *> values,
               llvm::function_ref<bool(const Op &)> allowed) {
  constexpr int kDeepest = 12;
  llvm::SmallSetVector<Op *, 8> steps;
  const auto collect = [&](const auto &again, llvm::ArrayRef<Value *> needed, int depth) -> bool {
    for (const Value *value : needed) {
      Op *step = value->def();
      if (!loop.defines(value) || steps.contains(step)) continue;
      if (!step || depth == kDeepest || !allowed(*step) ||
          !again(again, step->operands(), depth + 1))
        return false;
      steps.insert(step);
    }
    return true;
  };
  if (!collect(collect, values, 0)) return std::nullopt;
  return steps;
}

} // namespace tkc::passes
