// Which ops are statements, and in which statement each of the others is spelled.
#pragma once

#include "ir/IR.h"

#include "llvm/ADT/DenseMap.h"

namespace tkc::unparse {

/// Whether the op is so short that it is spelled again for each use, as `2.0`, `x.T` or `m.rows`.
bool isRepeated(const ir::Op &op);
/// Whether the op gives one value, and can be spelled within any expression.
bool isExpression(const ir::Op &op);
/// Whether a reshape only adds or drops dims of extent 1.
bool onlyMovesUnitDims(const ir::Op &reshape);
/// Whether a scan is a `cumsum`.
bool isRunningSum(const ir::Op &scan);

class Placement {
public:
  explicit Placement(const ir::Block &body) { place(body); }

  bool isStatement(const ir::Op &op) const { return statements_.lookup(&op) == &op; }
  /// Whether a statement that follows `op` in its block reads `value`.
  bool isReadAfter(const ir::Value *value, const ir::Op &op) const;
  static bool isReadWithin(const ir::Value *value, const ir::Op &op);

private:
  void place(const ir::Block &block);
  const ir::Op *statementFor(const ir::Op &op) const;

  llvm::DenseMap<const ir::Op *, const ir::Op *> statements_;
  llvm::DenseMap<const ir::Op *, int> positions_; ///< Within its block.
};

} // namespace tkc::unparse
