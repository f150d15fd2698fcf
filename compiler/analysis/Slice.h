// Backward slices: the ops that some values are made by.
#pragma once

#include "analysis/GridContext.h"

#include "llvm/ADT/SetVector.h"

namespace tkc::passes {

struct BackwardSlice {
  /// Each comes after those that it reads.
  llvm::SmallSetVector<Op *, 8> ops;
  /// The block arguments that they read, such as a loop's iteration number and carried values.
  llvm::SmallSetVector<Value *, 4> arguments;

  /// Copies the ops, for other values of what they read. Those need not occur in the program, so
  /// the copies drop what was proved of them.
  void cloneFor(Builder &builder, ir::ValueMap &map) const;
};

using OpFilter = llvm::function_ref<bool(const Op &)>;

/// Follows `values` back for as long as they are `inside`. None if that meets an op that is not
/// `allowed`.
std::optional<BackwardSlice> backwardSlice(llvm::ArrayRef<Value *> values,
                                           llvm::function_ref<bool(const Value *)> inside,
                                           OpFilter allowed);
/// The same, for what is made within `scope`.
std::optional<BackwardSlice> backwardSlice(const Op &scope, llvm::ArrayRef<Value *> values,
                                           OpFilter allowed);
/// The same, but none if `values` may differ between the iterations of `loop`.
std::optional<BackwardSlice> invariantSlice(const Op &loop, llvm::ArrayRef<Value *> values,
                                            OpFilter allowed);
/// The same for a `for`, but it also follows each carried scalar to its next value. So it holds all
/// that is needed to compute `values` for every iteration, apart from the rest of the loop.
std::optional<BackwardSlice> recurrentSlice(Op &loop, llvm::ArrayRef<Value *> values,
                                            OpFilter allowed);

/// Moves the `movable` ops before `branch` into its first block, if they make tiles for it alone.
void sinkInto(const Op &branch, OpFilter movable);

/// The operands of `op`, and the outer values that its blocks use.
Values inputsOf(const Op &op);

/// Whether `op` may run again, or where the program would not have run it. It then gives the same
/// result, ends, and changes nothing.
bool isRepeatable(const Op &op);
/// Whether it is repeatable, and makes only scalars.
bool isScalarWork(const Op &op);

} // namespace tkc::passes
