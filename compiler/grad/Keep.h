// What the forward kernel can keep of its loops, so that the backward kernel need not run them
// again.
//
//   for k { acc += ... }               for k { acc += ... }
//   y[m, n] = gelu(acc + bias)   =>    acc_saved[m, n] = acc + bias
//                                      y[m, n] = gelu(acc + bias)
#pragma once

#include "analysis/RescaledSums.h"
#include "grad/Derivation.h"
#include "grad/Tape.h"

namespace tkc::grad {

/// A loop with rescaled sums, and the values that describe it once its reference is fixed.
struct Rescaling {
  RescaledSums loops;
  /// The reference, and the sums that go with it.
  Value *reference = nullptr;
  Values sums;
  /// The reference is the log-sum-exp, in the loop's own units, so the total is 1.
  bool isNormalised = false;
  /// A reference by which every term is 0.
  Value *infinity = nullptr;
};

// Rescale.cpp
/// Finds such loops, and computes their fixed references after them. The program is as it was.
std::vector<Rescaling> addFixedReferences(const ir::Kernel &kernel);
/// In a model, lets the gradient pass through a copy of the loops that only adds.
void makePlainSums(const Rescaling &rescaling);

/// A value after a loop, which the item could save.
struct Keepable {
  Value *value;
  ElementType element;
  TapeLayout layout;
  /// What to read for the padding of the item's tile, or null for 0.
  Value *fill = nullptr;
};

// Keep.cpp
/// With `isOnlyChoice`, a layout may depend on the tile sizes.
std::vector<Keepable> findKeepables(const ir::Kernel &kernel, llvm::ArrayRef<Rescaling> rescalings,
                                    bool isOnlyChoice);
/// Lets the models read each of `own` from a result or from a saving. `choices` has the same list
/// for each choice of the forward kernel.
void readKeptValues(Derivation &derivation, llvm::ArrayRef<Keepable> own,
                    const std::vector<std::vector<Keepable>> &choices);

} // namespace tkc::grad
