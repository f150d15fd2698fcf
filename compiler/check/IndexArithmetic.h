// The integer arithmetic that the checker invents, for loops, spans and views.
#pragma once

#include "check/Object.h"
#include "ir/Builder.h"

namespace tkc::check {

/// An add, sub or mul that wraps without a fault. It folds constants, and skips `+ 0` and `* 1`.
ir::Value *wrapping(ir::Builder &builder, ir::OpKind kind, ir::Value *a, ir::Value *b);

/// i32 if that holds every value that this integer constant or scalar can have, else i64.
ElementType indexType(const Object &integer);

/// An integer, with bounds on its value.
struct Bounded {
  ir::Value *value = nullptr; ///< Null if the bounds are equal.
  Integer least = 0, greatest = 0;

  static Bounded exactly(Integer integer) { return {nullptr, integer, integer}; }
};

/// Exact arithmetic. The bounds pick i32 where that is enough and i64 where it is not, and leave
/// out each clamp that cannot act.
class ExactArithmetic {
public:
  explicit ExactArithmetic(ir::Builder &builder) : builder_(builder) {}

  /// Of an integer constant or scalar. Values beyond 2^61, far outside any tensor, are clamped.
  Bounded of(const Object &integer);
  /// Of an i32 that is known not to be negative.
  static Bounded natural(ir::Value *value);

  Bounded add(const Bounded &a, const Bounded &b);
  Bounded subtract(const Bounded &a, const Bounded &b);
  Bounded min(const Bounded &a, const Bounded &b);
  Bounded max(const Bounded &a, const Bounded &b);

  /// `x` clamped to the range of `type`, and to `least` from below.
  ir::Value *saturate(const Bounded &x, ElementType type, std::optional<Integer> least = {});
  /// The low bits of `x`.
  ir::Value *wrap(const Bounded &x, ElementType type);

private:
  Bounded combine(ir::OpKind kind, const Bounded &a, const Bounded &b, Integer least,
                  Integer greatest);

  ir::Builder &builder_;
};

} // namespace tkc::check
