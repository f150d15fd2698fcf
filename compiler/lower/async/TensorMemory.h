// Which columns of tensor memory each buffer takes.
#pragma once

#include "analysis/GridContext.h"

namespace tkc::passes {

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

} // namespace tkc::passes
