// Which elements of a tensor a load, store or atomic touches. Views are resolved into windows.
#pragma once

#include "ir/IR.h"

namespace tkc::ir {

/// How one axis of the tensor is indexed. For the tile element at `coordinate`, with no wrapping,
///
///   i = index + (dim < 0 ? 0 : coordinate[dim])
///
/// The element is inside if `0 <= i < extent`, and is at position `i`. With a window, it is inside
/// if `begin <= i < end`, and is at position `offset + i`.
struct AxisIndex {
  /// A scalar of any integer type (i32 if there is a `dim`); or, to gather, an integer tile of the
  /// access's shape.
  Value *index = nullptr;
  /// The dim of the tile that walks this axis, or -1. No two axes have the same.
  int dim = -1;
  /// i32 scalars, all or none. Whatever the inputs, `begin >= 0`, `end >= 0`, and every `i` between
  /// them is at a position inside the tensor.
  Value *offset = nullptr, *begin = nullptr, *end = nullptr;

  bool windowed() const { return offset != nullptr; }
  bool gathers() const { return index->type.isTile(); }
};

/// As an op, the operands are the tensor; each axis's index and window; the mask; and the data.
/// The attributes are {dims, windows, masked}.
struct Access {
  Value *tensor = nullptr;
  llvm::SmallVector<AxisIndex, 4> axes;
  /// Bools of the access's shape, or null.
  Value *mask = nullptr;
  /// What is written, of the access's shape. For a load, the scalar that outside elements give, or
  /// null for zero bits. Either has the tensor's element type.
  Value *data = nullptr;

  static Access of(const Op &op);
  /// Sets `op`'s operands and attributes.
  void applyTo(Op &op) const;

  /// The i32 extent of the tensor's `axis`.
  Value *extent(size_t axis) const { return tensor->def()->operand(axis); }
  bool gathers() const;
  /// The axis that `dim` walks, or -1.
  int axisOf(int dim) const;
};

} // namespace tkc::ir
