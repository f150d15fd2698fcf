// Which tiles exist whole in registers.
//
// A change of shape within each thread is only another way to index its operand. Elementwise work
// that all ends in one tile is done an element at a time, where that tile is made. So only the
// remaining tiles take registers: the passes count those, and the printer declares those.
// A read of tensor memory joins such work, a few columns at a time, if nothing between them changes
// or gives up tensor memory; and a write to it may be the end.
#pragma once

#include "ir/IR.h"

#include "llvm/ADT/DenseMap.h"

namespace tkc::ir {

/// Whether `op` makes a tile without computing or holding anything.
bool isView(const Op &op);

class Fusion {
public:
  explicit Fusion(const Block &block);

  /// Whether `value` is computed only on the way to another tile.
  bool fused(const Value *value) const { return roots_.contains(value); }
  /// The op at which a fused value is computed; else null.
  const Op *root(const Value *value) const { return roots_.lookup(value); }
  /// Whether `value` is a tile with registers of its own.
  bool stored(const Value *value) const;
  /// The stored tiles that reading `values` reads.
  Values leaves(llvm::ArrayRef<Value *> values) const;

private:
  void analyse(const Block &block);

  llvm::DenseMap<const Value *, const Op *> roots_;
};

} // namespace tkc::ir
