// Whether a grid's products can lie in tensor memory, and which columns each buffer takes.
#pragma once

#include "passes/GridContext.h"

namespace tkc::passes {

/// What keeps a grid's products, as matmuls or mmas, on the target's general instruction.
Obstacle whyNoTensorMemory(const GridContext &grid);

class TensorMemoryPlan {
public:
  explicit TensorMemoryPlan(const GridContext &grid);

  int64_t columns() const { return columns_; }
  int64_t limit() const { return limit_; }
  bool fits() const { return columns_ <= limit_; }
  /// Whether the CTA shuts all others out, and how many columns it asks for.
  bool exclusive() const { return exclusive_; }
  int64_t allocated() const;
  /// Of a tmem op's first slot.
  int64_t offset(const Op &tmem) const;

private:
  llvm::DenseMap<const Op *, int64_t> offsets_; ///< By channel; the scales have none.
  int64_t columns_ = 0, limit_;
  bool exclusive_;
};

/// A channel of one slot, with the issuer at one end.
Op *newProductChannel(Builder &builder, const std::string &name);

/// The channel that a value in tensor memory is a slot of.
inline Op *channelOfColumns(const Value *tmem) { return tmem->def()->operand(0)->def(); }

} // namespace tkc::passes
