// A grid made ready to run: each value has a numbered slot, and each op knows which tiles die with
// it.
#pragma once

#include "ir/Access.h"

#include "llvm/ADT/DenseMap.h"

namespace tkc::interp {

using Slots = llvm::SmallVector<unsigned, 3>;

struct Body;

struct Step {
  const ir::Op *op;
  Slots operands, results;
  /// Tiles of this block that nothing after this step uses.
  Slots dying;
  std::vector<Body> bodies;
  ir::Access access; ///< Of a load, store or atomic.
  /// The user's variable of a `for` or a `parallel`, if it has a name.
  const ir::Value *variable = nullptr;
};

struct Body {
  Slots arguments;
  std::vector<Step> steps; ///< The terminator is last.
};

class Program {
public:
  explicit Program(const ir::Op &grid);

  const Body &body() const { return body_; }
  /// What the grid uses from the host, constants included.
  llvm::ArrayRef<ir::Value *> captured() const { return captured_; }
  unsigned slotCount() const { return slots_.size(); }
  bool has(const ir::Value *value) const { return slots_.contains(value); }
  unsigned slotOf(const ir::Value *value) const { return slots_.at(value); }

private:
  Slots slotsOf(llvm::ArrayRef<ir::Value *> values);
  Body prepare(const ir::Block &block);

  ir::Values captured_;
  llvm::DenseMap<const ir::Value *, unsigned> slots_;
  /// For each block being prepared, the number of its current step.
  llvm::DenseMap<const ir::Block *, size_t> current_;
  /// For each tile, the last step of its own block that uses it, however deeply.
  llvm::DenseMap<const ir::Value *, size_t> lastUse_;
  Body body_;
};

} // namespace tkc::interp
