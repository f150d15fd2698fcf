// Which values need a gradient: those that vary with a wanted input and reach a given output.
//
//   let s = x[m] * w[m]         with only dx wanted, `x`, `s` and `y` are active
//   y[m] = s + floor(s)         `floor(s)` has no gradient, and `w` needs none
#pragma once

#include "grad/Maths.h"

#include "llvm/ADT/DenseSet.h"

namespace tkc::grad {

class Activity {
public:
  /// Follows `ops`, and what they hold. A tensor counts as one value, whatever its elements.
  Activity(llvm::ArrayRef<Op *> ops, llvm::ArrayRef<Value *> inputs,
           llvm::ArrayRef<Value *> outputs);

  bool operator()(const Value *value) const { return active_.contains(value); }
  /// Whether a gradient passes through `op`, or something within it.
  bool reaches(const Op &op) const;

private:
  llvm::DenseSet<const Value *> active_;
};

/// Reports each op within `ops` that a gradient would have to pass, but cannot.
void refuseWhatHasNoGradient(llvm::ArrayRef<Op *> ops, const Activity &active,
                             Diagnostics &diagnostics);

} // namespace tkc::grad
