// The gradient of one value, with two steps put off for as long as possible.
//
//   y = where(c, log(x * s), 0)      dx = where(c, dy * (1 / (x * s)) * s, 0)
//
// The selection comes last, so the zero is exact even where a slope is infinite. A scalar factor
// passes through products and sums, and so can often leave a loop.
#pragma once

#include "grad/Maths.h"

namespace tkc::grad {

/// Why some elements of a gradient may be zeros that must stay so.
enum class Zeros : uint8_t {
  None,
  Padding, ///< They lie outside a tensor, where all that was loaded is finite.
  Selected ///< `where` did not take them, so the values there may be anything.
};

/// It stands for `where(live, value * factor, 0)`.
struct Adjoint {
  Value *value = nullptr;
  Zeros zeros = Zeros::None;
  Value *factor = nullptr, *live = nullptr;

  explicit operator bool() const { return value != nullptr; }

  Value *whole(Maths &b) const;
  /// The same gradient with no `live`.
  Adjoint selected(Maths &b) const;
  /// After `step`, which is linear.
  Adjoint through(Maths &b, llvm::function_ref<Value *(Value *)> step) const;
  /// The same gradient, whose zeros will now survive any elementwise work on `value`.
  Adjoint guarded(Maths &b) const;
  Adjoint times(Maths &b, Maths::Term slope) const;
  /// Zero where `condition` does not hold.
  Adjoint onlyWhere(Maths &b, Value *condition) const;
  /// Either may be empty.
  Adjoint plus(Maths &b, const Adjoint &other) const;
};

} // namespace tkc::grad
