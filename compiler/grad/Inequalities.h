// What a condition on indices says, as affine forms that are at most 0.
//
//   (n.cols <= m.rows) & (n.start < min(N, M))     n + j - m - i <= 0, n - N + 1 <= 0, n - M + 1 <=
//   0
#pragma once

#include "grad/Positions.h"

namespace tkc::grad {

struct Inequalities {
  /// A form of a tile has a coordinate for each of its dims.
  std::vector<Affine> forms;
  /// Whether the condition says no more than they do.
  bool isWhole = true;

  /// What is true if `condition` is `value`.
  static Inequalities of(Value *condition, bool value);
  /// Whether `goal <= 0` follows from one of them, for every element of a tile of `shape`.
  bool imply(const Affine &goal, const Shape &shape) const;
};

} // namespace tkc::grad
