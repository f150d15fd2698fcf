// Where the matrix instructions want their operands and leave their results (PTX ISA, "Register
// Fragments and Shared Memory Matrix Layouts").
#pragma once

#include "layout/Layout.h"
#include "layout/SharedLayout.h"
#include "targets/Target.h"

namespace tkc {

/// One instruction takes this much of K from each operand.
constexpr int kMmaStepBytes = 32;

/// How groups of warps share a product, in the instruction's own orientation.
struct MmaTiling {
  int64_t rowParts = 1, columnParts = 1, copies = 1; ///< Their product is the number of groups.
  int64_t slabs = 1;                                 ///< Instructions down each group's rows.
  int64_t strips = 1;                                ///< Instructions across its columns.
  int64_t columns = 0;                               ///< Of one instruction.

  /// Padding included.
  int64_t allRows(const Target &target) const { return rowParts * slabs * target.mma.rows; }
  int64_t allColumns() const { return columnParts * strips * columns; }
};

MmaTiling tileProduct(const Target &target, ElementType operand, int64_t rows, int64_t columns,
                      int64_t rowParts, int64_t columnParts, int64_t groups);

/// Of the [rows, columns] result. One instruction's registers are consecutive, strips before slabs.
Layout accumulatorLayout(const Target &target, const MmaTiling &tiling);

/// Of the [rows, depth] left operand in registers: four words for each step, steps before slabs.
Layout leftOperandLayout(const Target &target, const MmaTiling &tiling, ElementType operand,
                         int64_t depth);

/// Of the [depth, columns] right operand in registers: two words for each step, steps before
/// strips.
Layout rightOperandLayout(const Target &target, const MmaTiling &tiling, ElementType operand,
                          int64_t depth);

/// Whether instructions that each take `extent` rows or columns can read an operand from `memory`,
/// in which K is `depthDim`.
bool readsInPlace(const SharedLayout &memory, int depthDim, int64_t extent);

/// The fields of a shared-memory matrix descriptor, but for its address.
struct MatrixDescriptor {
  int64_t leadingBytes, strideBytes;
  bool transposed; ///< K is not the contiguous dim.
};
MatrixDescriptor describeOperand(const SharedLayout &memory, int depthDim);

} // namespace tkc
