// A tensor that holds one tile for each point of some variables.
//
//   grid b in range(B), m in tiles(M, 64) {      temp tape: f32[B, cdiv(M, 64) * 64]
//     let total: f32[64, 1] = ...          =>    tape[b, m, None] = total
//
// A dim that a variable steps along shares an axis with it, so a reader may use other tile sizes.
#pragma once

#include "grad/Dims.h"

namespace tkc::grad {

struct TapeLayout {
  Shape shape;
  /// For each variable, the dim that it steps along, or -1.
  llvm::SmallVector<int> dims;
  /// Such an axis then ends at the variable's stop, and has no room for the last tile's padding.
  bool clipped = false;

  static TapeLayout of(const Value *tile, llvm::ArrayRef<Variable> variables, const Dims &dims);

  /// None if the host cannot know them, or there would be too many.
  std::optional<Values> extents(Maths &host, llvm::ArrayRef<Variable> variables) const;
  /// `map` has the variables' indices, if they are not their own.
  Access place(Maths &b, Value *tape, llvm::ArrayRef<Variable> variables, ValueMap &map) const;
};

/// The 16-bit type in which products read `value`, if they do. Else its own.
ElementType typeReadByProducts(const Value *value);

} // namespace tkc::grad
