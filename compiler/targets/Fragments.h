// Where the matrix instructions want their operands and leave their results (PTX ISA, "Register
// Fragments and Shared Memory Matrix Layouts").
#pragma once

#include "layout/Layout.h"
#include "layout/MmaTiling.h"
#include "layout/SharedLayout.h"
#include "targets/Target.h"

namespace tkc {

MmaTiling tileProduct(const Target::Mma &mma, ElementType operand, int64_t rows, int64_t columns,
                      int64_t rowParts, int64_t columnParts, int64_t groups);

/// Of the [rows, columns] result. One instruction's registers are consecutive, strips before slabs.
Layout accumulatorLayout(const Target::Mma &mma, const MmaTiling &tiling);

/// Of the [rows, depth] left operand in registers: four words for each step, steps before slabs.
Layout leftOperandLayout(const Target::Mma &mma, const MmaTiling &tiling, ElementType operand,
                         int64_t depth);

/// Of the [depth, columns] right operand in registers: two words for each step, steps before
/// strips.
Layout rightOperandLayout(const Target::Mma &mma, const MmaTiling &tiling, ElementType operand,
                          int64_t depth);

/// An accumulator's or a left operand's layout, with a thread's two rows as neighbours.
Layout withRowsInterleaved(const Layout &layout);

/// Each buffer in tensor memory, and each of its slabs, starts on a multiple of this.
constexpr int64_t kColumnAlignment = 32;

/// The columns of tensor memory from one slab of a tile to the next.
int64_t slabColumns(const MmaTiling &tiling, ElementType element);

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
