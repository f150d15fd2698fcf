// Integers as affine forms: how an index varies with scalars, along a tile, and round a loop.
//
// An index that overflows is a fault in the program, so a form need not agree with wrapped values.
#pragma once

#include "analysis/GridContext.h"

#include "llvm/ADT/MapVector.h"

namespace tkc::passes {

/// A constant, plus a multiple of each of some scalars, plus one of each coordinate in a tile.
struct Affine {
  int64_t constant = 0;
  llvm::SmallMapVector<Value *, int64_t, 4> terms; ///< No factor is 0.
  Ints coordinates;                                ///< A factor for each of a tile's dims.

  /// How much more this is than `other`, if that is a constant.
  std::optional<int64_t> distanceFrom(const Affine &other) const;
};

/// Computes on demand, so it may not outlive the values that it was asked about.
class AffineForms {
public:
  /// A scalar always has one, if only as its own term. A tile may have none.
  std::optional<Affine> of(Value *value);
  /// How much a scalar changes from one iteration of `loop` to the next, if that is a constant.
  /// `counter` is the loop's argument that changes by `step`.
  std::optional<int64_t> strideIn(const Op &loop, Value *value, const Value *counter,
                                  int64_t step = 1);

private:
  std::optional<Affine> compute(const Op &op);

  llvm::DenseMap<const Value *, std::optional<Affine>> known_;
};

/// Whether one i32 gives the place along the axis. Such an index can be moved outside the tensor.
inline bool isPlainIndex(const ir::AxisIndex &axis) {
  return axis.index->type == Type::scalar(ElementType::I32);
}

/// The first element of a tile that has an affine form.
Value *firstElement(Builder &builder, Value *tile);

/// Whether it is a reshape that only adds or drops dims of extent 1.
bool addsUnitDims(const Op &op);
/// For each dim of `from`, the one of `to` that it becomes in such a reshape; -1 if its extent
/// is 1.
Ints matchingDims(const Shape &from, const Shape &to);

/// Whether `value`, which may be null or a scalar, is known to be the same all along `dim`.
bool constantAlong(Value *value, int dim);

} // namespace tkc::passes
