// `--check`: how far a result may be from the interpreter's, and how far it is.
#pragma once

#include "ir/Kernel.h"
#include "support/HostTensor.h"

namespace tkc::program {

/// The relative error that the kernel's types explain. It follows from the coarsest type that the
/// kernel rounds to, and from how many places do.
double toleranceOf(const ir::Kernel &kernel);

struct Comparison {
  bool agrees = true;
  /// The error, and for a disagreement the first element at fault.
  std::string text;
};

/// Integers must be equal, and infinities and NaNs in the same places. Floats must be within
/// `tolerance` in the 2-norm, and no single one far off. The tensors have the same geometry.
Comparison compare(const HostTensor &result, const HostTensor &reference, double tolerance);

/// An element as `-D` would spell it, to six digits.
std::string formatRounded(Bits bits, ElementType type);

} // namespace tkc::program
