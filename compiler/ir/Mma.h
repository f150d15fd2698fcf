// An mma or issue op, in the instruction's terms: rows from the left operand, columns from the
// right.
#pragma once

#include "ir/IR.h"
#include "layout/MmaTiling.h"

namespace tkc::ir {

/// What one column of tensor memory holds of a row.
constexpr int64_t kColumnBits = 32;

/// The range of each slab's columns that a part of an operand has. Empty for any other address.
inline llvm::ArrayRef<int64_t> partOf(const Value *address) {
  const Op *tmem = address->definedBy(OpKind::Tmem);
  return tmem ? tmem->integers(Attr::Part) : llvm::ArrayRef<int64_t>();
}

inline MmaTiling tilingOf(const Op &op) {
  const llvm::ArrayRef<int64_t> t = op.integers(Attr::Tiling);
  return {t[0], t[1], t[2], t[3], t[4], t[5], t[6], t[7]};
}

struct MmaOp {
  static constexpr size_t kLeft = 0, kRight = 1, kAccumulator = 2;
  /// Of an issue: whether the accumulator holds a sum to add to.
  static constexpr size_t kFilled = 3;

  Op &op;

  Value *operand(size_t side) const { return op.operand(side); }
  Value *accumulator() const {
    return op.operands().size() > kAccumulator ? op.operand(kAccumulator) : nullptr;
  }
  /// Null unless it is block-scaled.
  Value *scales(size_t side) const {
    const size_t first = op.is(OpKind::Issue) ? 4 : 3;
    return op.operands().size() > first ? op.operand(first + side) : nullptr;
  }
  int depthDim(size_t side) const { return static_cast<int>(op.integers(Attr::Dims)[side]); }
  /// The result is the transpose of what the instruction gives.
  bool swapped() const { return op.integers(Attr::Dims)[2] == 1; }
  int64_t depth(size_t side) const { return operand(side)->type.shape[depthDim(side)]; }
  /// The rows or columns that an operand has.
  int64_t extent(size_t side) const { return operand(side)->type.shape[1 - depthDim(side)]; }
  /// Elements of K in one instruction.
  int64_t stepDepth() const {
    return op.integer(Attr::StepBytes, kMmaStepBytes) * 8 / bitWidth(operand(kLeft)->type.element);
  }
  int64_t steps() const { return ceilDiv(depth(kLeft), stepDepth()); }
  /// The right operand's step at which it starts, if the left one is a part.
  int64_t firstStep() const {
    const llvm::ArrayRef<int64_t> part = partOf(operand(kLeft));
    return part.empty() ? 0 : part.front() * kColumnBits / 8 / kMmaStepBytes;
  }

  MmaTiling tiling() const { return tilingOf(op); }
  void setTiling(const MmaTiling &t) const {
    op.set(Attr::Tiling,
           Ints{t.rowParts, t.columnParts, t.copies, t.slabs, t.strips, t.rows, t.columns, t.span});
  }
  /// What one instruction takes of an operand's rows or columns.
  int64_t instructionExtent(size_t side) const {
    return side == kLeft ? tiling().rows : tiling().span;
  }
  /// An operand's shape with the padding that the instructions read.
  Shape paddedShape(size_t side) const {
    Shape shape(2, side == kLeft ? tiling().allRows() : tiling().allColumns());
    shape[depthDim(side)] = steps() * stepDepth();
    return shape;
  }
};

} // namespace tkc::ir
