// What the steps of one derivation share, and the steps that need it. Derive.cpp runs them.
//
// The backward kernel starts as a copy of the forward one, whose grids are the *models*. Each step
// that follows rewrites the models or adds grids. `reverseGrids` then replaces the models.
#pragma once

#include "grad/Activity.h"
#include "grad/Derive.h"
#include "grad/Nest.h"

namespace tkc::grad {

/// A parameter of the backward kernel that the forward kernel can give as a further result. It does
/// so only if the backward kernel reads it in the end.
struct Saving {
  Value *parameter;
  /// Makes a choice of the forward kernel, given with its number, write that result.
  std::function<void(ir::Kernel &, size_t choice, Value *result)> write;
};

/// A tensor as one grid found it, and as the grid left it.
struct Versions {
  Value *before = nullptr, *after = nullptr;
};

struct Derivation {
  Derivation(const Request &request, Diagnostics &diagnostics)
      : request(request), diagnostics(diagnostics) {}

  const Request &request;
  Diagnostics &diagnostics;
  Kernels forward;
  std::unique_ptr<ir::Kernel> backward;
  std::vector<Op *> models;
  std::vector<Saving> savings;
  /// For each `atomic_max` and `atomic_min` of the models.
  llvm::DenseMap<const Op *, Versions> extrema;
  /// For each active tensor, where its gradient is read from or added to.
  ValueMap gradients;
  /// The stores that may replace a value which has a gradient.
  llvm::DenseSet<const Op *> overwrites;
};

/// An `own_grad` that gives `value`, and passes its gradient to `source`, if there is one.
Value *standIn(Builder &builder, Value *value, Value *source);
/// Makes every use of `value` see `other`, while its gradient goes where it went.
void substitute(Value *value, Value *other);
/// Replaces each `own_grad` within `block` by its values.
void dropOwnGradients(const Block &block);

// Prepare.cpp
void prepareModels(ir::Kernel &kernel);
/// Repeats, within each loop, the cheap active work that it takes from outside.
void sinkIntoLoops(Op &grid, const Activity &active);

// Unguard.cpp
void unguardMasks(const Block &block);

// History.cpp
void recordHistory(Derivation &derivation);
void findOverwrites(Derivation &derivation, const Activity &active, llvm::ArrayRef<Value *> inputs);
/// Reports the reads that `recordHistory` could not repeat, if the backward kernel needs them.
void refuseLostReads(const ir::Kernel &kernel, Diagnostics &diagnostics);

// Reverse.cpp
void reverseGrids(Derivation &derivation, const Activity &active);

} // namespace tkc::grad
