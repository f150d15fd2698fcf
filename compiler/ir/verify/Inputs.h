// Makes up a kernel's arguments, such that a grid's loops run a chosen number of times.
#pragma once

#include "ir/Kernel.h"

#include "llvm/ADT/DenseMap.h"

namespace tkc::ir {

/// One set of made-up inputs.
struct Scenario {
  uint64_t seed;
  /// How often a loop that an extent bounds should run. With 0, each extent is drawn by itself.
  int64_t iterations;
  /// Whether every condition that one role relays to another says to go on.
  bool goesOn = false;
};

/// A scalar's bits, a slot's number, or the number of the MMA whose result a tile is.
using Environment = llvm::DenseMap<const Value *, Bits>;

/// SplitMix64. Unlike LLVM's hashes, it is the same in every process.
uint64_t mix(uint64_t a, uint64_t b);

/// An elementwise op's result, as the GPU would compute it.
Bits compute(const Op &op, const Environment &values);

/// By how much each scalar must grow for a loop that it bounds to run once more.
class Strides {
public:
  Strides(const Kernel &kernel, const Op &grid);

  /// The loops within an item come first, and then the number of items.
  int64_t of(const Value *scalar) const;
  /// For a scalar that bounds no loop by itself.
  int64_t longest() const { return longest_; }

private:
  llvm::DenseMap<const Value *, int64_t> loops_, items_;
  int64_t longest_ = 1;
};

/// The inputs of one scenario, and all that the host computes from them.
class Inputs {
public:
  Inputs(const Kernel &kernel, const Strides &strides, const Scenario &scenario);

  /// A small number, or a multiple of the longest stride, as a length or a position would be. A
  /// float may also be huge, so that a comparison with any limit goes both ways.
  Bits madeUp(ElementType type, uint64_t key) const;

  const Scenario scenario;
  const Strides &strides;
  Environment host;

private:
  void runHost(const Block &block);
  int64_t iterations(uint64_t key) const;
};

} // namespace tkc::ir
