// Derived kernels for the commands and for Python, and a check of what they give.
#pragma once

#include "grad/Derive.h"
#include "interp/Binding.h"
#include "program/Comparison.h"
#include "program/Input.h"

namespace tkc::program {

struct Derivation : grad::Derived {
  /// The program detaches a value, or gives a function of its own a derivative. The gradients then
  /// need not be those of what it computes, and the derived kernels no longer say so.
  bool overridesDerivatives = false;
};

llvm::Expected<Derivation> derive(const Input &input, const check::Signature &kernel,
                                  check::Request request, const grad::Request &wanted,
                                  Diagnostics &diagnostics);

/// One call of a kernel, with gradients for what it writes.
struct Differentiated {
  const ir::Kernel &kernel;
  const interp::Binding &binding;
  /// For each parameter: its first value, and the gradient of its last; or an empty handle.
  llvm::ArrayRef<HostTensor> tensors, outputGradients;
  int smCount;
};

/// Compares `gradient`, that of one parameter, with central differences along a few directions. The
/// interpreter runs the kernel for those, with `f32` in place of every narrower float.
llvm::Expected<Comparison> compareWithDifferences(const Differentiated &call, size_t parameter,
                                                  const HostTensor &gradient,
                                                  Diagnostics &diagnostics);

} // namespace tkc::program
