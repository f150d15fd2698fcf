#include "targets/Fragments.h"

namespace tkc {
namespace {

constexpr int kRow = 0, kColumn = 1, kWarpRows = 16;

/// `keepRows` and `keepColumns` say which splits the tile shares; across the other it is copied.
Digits warpDigits(const Target &target, const MmaTiling &tiling, bool keepRows, bool keepColumns) {
  const auto digit = [](bool kept, Digit wanted) {
    return kept ? wanted : Digit::copies(wanted.size);
  };
  return {digit(keepRows, {target.mma.groupWarps, kRow, kWarpRows}),
          digit(keepRows, {tiling.rowParts, kRow, tiling.slabs * target.mma.rows}),
          digit(keepColumns, {tiling.columnParts, kColumn, tiling.strips * tiling.columns}),
          Digit::copies(tiling.copies)};
}

} // namespace

MmaTiling tileProduct(const Target &target, ElementType operand, int64_t rows, int64_t columns,
                      int64_t rowParts, int64_t columnParts, int64_t groups) {
  MmaTiling tiling{rowParts, columnParts, groups / (rowParts * columnParts)};
  tiling.rows = target.mma.rows;
  tiling.slabs = ceilDiv(rows, rowParts * target.mma.rows);
  const int64_t share = ceilDiv(columns, columnParts);
  tiling.strips = ceilDiv(share, target.mma.maxColumns);
  tiling.columns = roundUp(ceilDiv(share, tiling.strips), 8);
  if (isInteger(operand) && tiling.columns > 32) tiling.columns = roundUp(tiling.columns, 16);
  tiling.span = tiling.columns;
  return tiling;
}

Layout accumulatorLayout(const Target &target, const MmaTiling &tiling) {
  return {2,
          {{2, kColumn, 1},
           {2, kRow, 8},
           {tiling.strips * tiling.columns / 8, kColumn, 8},
           {tiling.slabs, kRow, target.mma.rows}},
          {{4, kColumn, 2}, {8, kRow, 1}},
          warpDigits(target, tiling, true, true)};
}

Layout leftOperandLayout(const Target &target, const MmaTiling &tiling, ElementType operand,
                         int64_t depth) {
  const int64_t perWord = 32 / bitWidth(operand);
  return {2,
          {{perWord, kColumn, 1},
           {2, kRow, 8},
           {depth / (4 * perWord), kColumn, 4 * perWord},
           {tiling.slabs, kRow, target.mma.rows}},
          {{4, kColumn, perWord}, {8, kRow, 1}},
          warpDigits(target, tiling, true, false)};
}

Layout rightOperandLayout(const Target &target, const MmaTiling &tiling, ElementType operand,
                          int64_t depth) {
  const int64_t perWord = 32 / bitWidth(operand);
  return {2,
          {{perWord, kRow, 1},
           {depth / (4 * perWord), kRow, 4 * perWord},
           {tiling.strips * tiling.columns / 8, kColumn, 8}},
          {{4, kRow, perWord}, {8, kColumn, 1}},
          warpDigits(target, tiling, false, true)};
}

bool readsInPlace(const SharedLayout &memory, int depthDim, int64_t extent) {
  if (memory.shape.size() != 2 || !memory.swizzled()) return false;
  if (memory.inner == depthDim) return true;
  const int64_t width = memory.panelWidth();
  return memory.elementBits == 16 && (extent % width == 0 || width % extent == 0);
}

MatrixDescriptor describeOperand(const SharedLayout &memory, int depthDim) {
  const bool transposed = memory.inner != depthDim;
  return {transposed ? memory.panelStride() * memory.elementBits / 8 : 0,
          int64_t{8} * memory.panelBytes, transposed};
}

} // namespace tkc
