// The parameters of the derived kernels.
//
//   f(x, n) -> (y)   =>   f_backward(x, n, y, what may be saved, dy) -> (dx)
//
// In the end, the results and savings that the backward kernel does not read are taken out again.
#pragma once

#include "grad/Derivation.h"

namespace tkc::grad {

class Interface {
public:
  /// None after an error in the request.
  static std::optional<Interface> of(Derivation &derivation);

  /// The tensors of the models whose gradients are wanted, and those whose gradients are given.
  Values inputs, outputs;

  /// Adds the parameters for gradients, and fills `Derivation::gradients`.
  void addGradients(const Activity &active);
  /// Adds the grids that give each `inout` its gradient, after all the others.
  void finishGradients();
  /// Drops what is not read, and lets the forward kernel save the rest.
  std::vector<Binding> bind();

private:
  explicit Interface(Derivation &derivation) : derivation_(derivation) {}
  Value *addGradientOf(Value *tensor, Binding::Kind kind);

  Derivation &derivation_;
  llvm::DenseMap<const Value *, Binding> bindings_;
  /// For each output, its given gradient; and for each input, its wanted one.
  ValueMap given_, wanted_;
};

} // namespace tkc::grad
