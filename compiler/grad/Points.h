// A grid whose items only add to gradients is a set of independent points. They may be visited in
// any order, and cut into tiles of other sizes. Regroup.cpp decides how, with the steps declared
// here.
#pragma once

#include "grad/Dims.h"
#include "grad/Passes.h"
#include "grad/Positions.h"

namespace tkc::grad {

/// A grid that is being edited as a graph, so its ops may be out of order until `rebuild`.
struct Points {
  Op *grid;
  /// Those that the items will run over, and those that each item will loop over.
  Variables outer, inner;
  /// The innermost block.
  Block *body;

  /// A copy of `grid`, before it, with only the writes that have these numbers. Gives those too.
  /// All its variables are inner ones.
  static std::pair<Points, std::vector<Op *>> copyOf(Op &grid, llvm::ArrayRef<size_t> numbers);

  /// Inserts anywhere in the graph.
  Maths builder() const { return Builder(body->front()); }
  /// Writes each scalar index as its affine form, without what was added and taken away again.
  void cancelTerms() const;
  /// Erases the grid.
  void discard() const;
  /// Replaces the grid by one with its variables in this order, and every op after its operands.
  void rebuild();
};

/// The start and the stop of a variable's positions.
std::pair<Value *, Value *> boundsOf(Maths &b, Variable variable);
void setRange(Maths &b, Variable variable, Maths::Term start, Value *stop);

// Separability.cpp
/// Whether every write is a sum of parts, one for each element of the dims in `walked`. Any run of
/// those elements can then be done alone.
bool isSumOverElements(const Points &points, const Dims &dims, Dims::Class walked);
/// Whether some variable walks a dim whose elements meet, as those of a chunk do.
bool hasTiedTiles(const Points &points, const Dims &dims);
/// Whether the variable matters only through the positions of the elements that it walks over.
bool seesOnlyPositions(const Points &points, const Dims &dims, Variable variable);
/// Whether `value` is zero wherever the results of the ops that `isSource` picks are.
bool isZeroWith(const Value *value, llvm::function_ref<bool(const Op &)> isSource);
/// Whether `value` is zero before the variable's start and from its stop on; or with `padded`, past
/// the end of its last tile.
bool vanishesOutside(const Value *value, Variable variable, bool padded);
/// Whether the write drops whatever lies before the variable's start or from its stop on.
bool clipsOutside(const Op &write, Variable variable);

// Interchange.cpp
/// The variable that steps along that axis of a write, if any. `divisor` is set if the axis takes
/// the variable's quotient by it.
struct Owner {
  Variable variable;
  Affine shift;
  Value *divisor = nullptr;
};
std::optional<Owner> ownerOf(const Op &write, size_t axis, llvm::ArrayRef<Variable> variables);
/// Whether the variable may run over other positions. The points that this adds and removes must
/// all add zeros, or add outside the tensor.
bool mayShift(const Points &points, const Op &write, Variable variable);
/// Rewrites the variables so that as few as possible decide the place of `lead`, and puts those
/// outside.
void interchange(Points &points, const Op &lead);

// Transpose.cpp
void putOwnDimsInRows(const Points &points);

// Retile.cpp
void retileProducts(Points &points, Budget budget);
void shrinkTiles(Points &points);
/// Gives a variable to each wide dim of a product that has none, so that its tiles can be chosen.
/// Returns the grid that then stands for this one.
Op *cutWideDims(Op &grid);

} // namespace tkc::grad
