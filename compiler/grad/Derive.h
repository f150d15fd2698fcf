// Reverse-mode differentiation, from tile IR to tile IR. docs/gradients.md has the design.
//
//   kernel f(x: f32[N], w: f32[N]) -> (y: f32[N])
//
//   =>  kernel f_forward(x, w) -> (y, and what it saves)
//       kernel f_backward(x, w, y if it is read, what was saved, dy) -> (dx, dw)
#pragma once

#include "ir/Kernel.h"
#include "support/Diagnostics.h"

namespace tkc::grad {

/// The `tune` choices of one kernel, in order of preference. All have the same parameters.
using Kernels = std::vector<std::unique_ptr<ir::Kernel>>;

struct Request {
  /// The parameters whose gradients are wanted. Empty for every tensor that can have one.
  std::vector<std::string> inputs;
  /// The results and `inout` parameters whose gradients are given; the others' are zero. Empty for
  /// every one that can have one.
  std::vector<std::string> outputs;
  /// Sum in a fixed order wherever the program's own indices allow it.
  bool deterministic = false;
};

/// What a parameter of the backward kernel is, in terms of the derived forward kernel.
struct Binding {
  enum class Kind : uint8_t {
    Value,          ///< That parameter or result, as the forward call left it.
    OutputGradient, ///< Given: the gradient of that result, or of an `inout`'s last value.
    InputGradient,  ///< A result: the gradient of that parameter, or of an `inout`'s first value.
  };
  Kind kind = Kind::Value;
  size_t forwardParameter = 0;
};

struct Derived {
  /// The original parameters at their original positions, and then a result for each thing that it
  /// saves. Its choices are those of the original.
  Kernels forward;
  /// A value has its forward name, and the gradient of `x` is `dx`, or `d_x` or `grad_x` where that
  /// is taken. It writes only its results. Its choices are its own, and any of them may follow any
  /// forward one.
  Kernels backward;
  /// For each parameter of `backward`.
  std::vector<Binding> bindings;
};

/// Whether the parameter or result is a tensor of a type that has gradients.
bool isDifferentiable(const ir::Parameter &parameter);

/// `choices` come from the checker with `check::Request::gradients` set, so that `own_grad` ops
/// mark where a function has its own derivative. The derived kernels hold none of those. Gives
/// nothing after an error.
std::optional<Derived> derive(const Kernels &choices, const Request &request,
                              Diagnostics &diagnostics);

/// If its one result is its one parameter, cast, repeated and transposed: for each axis of the
/// result, that of the parameter, or -1 where it repeats. The parameter's other axes have the
/// extent 1.
std::optional<Ints> axesOfView(const ir::Kernel &backward);

} // namespace tkc::grad
