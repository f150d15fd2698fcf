// Where the matrix instructions want their operands and leave their results (PTX ISA, "Register
// Fragments and Shared Memory Matrix Layouts").
#pragma once

#include "layout/Layout.h"
#include "layout/MmaTiling.h"
#include "layout/SharedLayout.h"
#include "targets/Target.h"

namespace tkc {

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
