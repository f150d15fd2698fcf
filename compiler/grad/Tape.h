// A tensor that holds one tile for each point of some variables.
//
//   grid b in range(B), m in tiles(M, 64) {      temp tape: f32[B, cdiv(M, 64) * 64]
//     let total: f32[64, 1] = ...          =>    tape[b, m, None] = total
//
// A dim that a variable steps along shares an axis with it, so a reader may use other tile sizes.
#pragma once

#include "grad/Dims.h"

namespace tkc::grad {

/// Where each run of a variable whose count depends on data lies on a tape.
struct Packing {
  /// Among a tape's variables: the one that decides the count, and the one that has it.
  size_t outer, inner;
  Value *runs, *room;

  /// `within` counts from the start of the run of `sequence`. A tile takes `size` of the axis.
  ir::AxisIndex axisOf(Maths &b, Value *sequence, ir::AxisIndex within, int64_t size) const;
};

/// Makes a grid that packs the first of `variables` that the host cannot bound, if it can be
/// packed.
std::optional<Packing> packTiles(Maths &host, llvm::ArrayRef<Variable> variables);

/// Marks the load of a gradient whose place a forward item stored to, and so had to itself.
constexpr Attr kMirrorsStore = Attr::Once;
inline bool mirrorsStore(const Op &load) { return load.has(kMirrorsStore); }

struct TapeLayout {
  Shape shape;
  /// For each variable, the dim that it steps along, or -1.
  llvm::SmallVector<int> dims;
  /// Such an axis then ends at the variable's stop, and has no room for the last tile's padding.
  bool clipped = false;
  std::optional<Packing> packing;

  static TapeLayout of(const Value *tile, llvm::ArrayRef<Variable> variables, const Dims &dims);

  /// None if the host cannot know them, or there would be too many.
  std::optional<Values> extents(Maths &host, llvm::ArrayRef<Variable> variables) const;
  /// `map` has the variables' indices, if they are not their own.
  Access place(Maths &b, Value *tape, llvm::ArrayRef<Variable> variables, ValueMap &map) const;
};

/// The 16-bit type in which products read `value`, if they do. Else its own.
ElementType typeReadByProducts(const Value *value);

} // namespace tkc::grad
