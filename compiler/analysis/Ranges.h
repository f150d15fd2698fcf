// What is known of each integer: its bounds, and a power of two that divides it. Generated code
// wraps, so these hold whatever overflows.
#pragma once

#include "ir/IR.h"

#include "llvm/ADT/DenseMap.h"

namespace tkc::passes {

/// Holds any sum or product of two 64-bit bounds that matters.
using Wide = __int128;

struct Range {
  Wide least = 0, most = 0;
  int64_t divisor = 1;
  /// Its op gives the mathematical result, and divides no negative number.
  bool exact = false;
};

/// Computes on demand, so it may not outlive the values that it was asked about.
class Ranges {
public:
  /// Of an integer scalar, or of every element of an integer tile.
  Range of(const ir::Value *value);

private:
  Range compute(const ir::Value *value);
  /// Of a variable that a loop only adds to.
  int64_t carriedDivisor(const ir::Value *argument);

  llvm::DenseMap<const ir::Value *, Range> known_;
  int depth_ = 0;
};

/// Sets {exact} on the integer arithmetic for which that is known.
void markExact(const ir::Block &block);

} // namespace tkc::passes
