// Which ops of a block must precede which, through values, memory and channels.
#pragma once

#include "analysis/GridContext.h"

namespace tkc::passes {

struct Dependences {
  explicit Dependences(const Block &block);

  /// In order, the terminator last.
  std::vector<Op *> ops;
  llvm::DenseMap<const Op *, size_t> positions;
  /// For each op, the positions of those that it directly follows.
  std::vector<llvm::SmallVector<size_t, 4>> before;
};

} // namespace tkc::passes
