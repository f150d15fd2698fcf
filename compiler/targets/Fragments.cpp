#include "targets/Fragments.h"

#include "llvm/ADT/STLExtras.h"

namespace tkc {
namespace {

constexpr int kRow = 0, kColumn = 1;

/// `keepRows` and `keepColumns` say which splits the tile shares; across the other it is copied.
Digits warpDigits(const Target::Mma &mma, const MmaTiling &tiling, bool keepRows,
                  bool keepColumns) {
  const auto digit = [](bool kept, Digit wanted) {
    return kept ? wanted : Digit::copies(wanted.size);
  };
  return {digit(keepRows, {mma.groupWarps, kRow, tiling.rows / mma.groupWarps}),
          digit(keepRows, {tiling.rowParts, kRow, tiling.slabs * tiling.rows}),
          digit(keepColumns, {tiling.columnParts, kColumn, tiling.strips * tiling.columns}),
          Digit::copies(tiling.copies)};
}

/// Each group reads its share of the columns, however the instructions cut them. One of half the
/// rows takes as long as a whole one, so it only saves padding.
MmaTiling tileInTensorMemory(const Target::Mma &mma, MmaTiling tiling, int64_t rows,
                             int64_t columns) {
  constexpr int64_t kInstructionUnit = 16;
  const int64_t share = ceilDiv(rows, tiling.rowParts);
  tiling.rows = roundUp(share, mma.rows / 2) < roundUp(share, mma.rows) ? mma.rows / 2 : mma.rows;
  tiling.slabs = ceilDiv(share, tiling.rows);
  const int64_t unit = columns > mma.maxColumns ? kColumnAlignment : kInstructionUnit;
  tiling.columns = roundUp(ceilDiv(columns, tiling.columnParts), 8);
  while (tiling.allColumns() % unit != 0) tiling.columns += 8;
  tiling.span = std::min<int64_t>(tiling.allColumns(), mma.maxColumns);
  while (tiling.allColumns() % tiling.span != 0) tiling.span -= unit;
  return tiling;
}

} // namespace

MmaTiling tileProduct(const Target::Mma &mma, ElementType operand, int64_t rows, int64_t columns,
                      int64_t rowParts, int64_t columnParts, int64_t groups) {
  MmaTiling tiling{rowParts, columnParts, groups / (rowParts * columnParts)};
  if (mma.inTensorMemory) return tileInTensorMemory(mma, tiling, rows, columns);
  tiling.rows = mma.rows;
  tiling.slabs = ceilDiv(rows, rowParts * mma.rows);
  const int64_t share = ceilDiv(columns, columnParts);
  tiling.strips = ceilDiv(share, mma.maxColumns);
  tiling.columns = roundUp(ceilDiv(share, tiling.strips), 8);
  if (isInteger(operand) && tiling.columns > 32) tiling.columns = roundUp(tiling.columns, 16);
  tiling.span = tiling.columns;
  return tiling;
}

Layout accumulatorLayout(const Target::Mma &mma, const MmaTiling &tiling) {
  if (tiling.rows == int64_t{mma.groupWarps} * kLanes) // A row for each thread.
    return {2,
            {{tiling.columns, kColumn, 1}, {tiling.slabs, kRow, tiling.rows}},
            {{kLanes, kRow, 1}},
            warpDigits(mma, tiling, true, true)};
  return {2,
          {{2, kColumn, 1},
           {2, kRow, 8},
           {tiling.strips * tiling.columns / 8, kColumn, 8},
           {tiling.slabs, kRow, tiling.rows}},
          {{4, kColumn, 2}, {8, kRow, 1}},
          warpDigits(mma, tiling, true, true)};
}

Layout leftOperandLayout(const Target::Mma &mma, const MmaTiling &tiling, ElementType operand,
                         int64_t depth) {
  const int64_t perWord = 32 / bitWidth(operand);
  return {2,
          {{perWord, kColumn, 1},
           {2, kRow, 8},
           {depth / (4 * perWord), kColumn, 4 * perWord},
           {tiling.slabs, kRow, tiling.rows}},
          {{4, kColumn, perWord}, {8, kRow, 1}},
          warpDigits(mma, tiling, true, false)};
}

Layout rightOperandLayout(const Target::Mma &mma, const MmaTiling &tiling, ElementType operand,
                          int64_t depth) {
  const int64_t perWord = 32 / bitWidth(operand);
  return {2,
          {{perWord, kRow, 1},
           {depth / (4 * perWord), kRow, 4 * perWord},
           {tiling.strips * tiling.columns / 8, kColumn, 8}},
          {{4, kRow, perWord}, {8, kColumn, 1}},
          warpDigits(mma, tiling, false, true)};
}

Layout withRowsInterleaved(const Layout &layout) {
  Digits reg = layout.reg(), lane = layout.lane();
  auto *rows = llvm::find_if(reg, [](const Digit &digit) { return digit.dim == kRow; });
  // The rows of later instructions may have merged with the first's.
  const Digit later{rows->size / 2, kRow, 2 * rows->stride};
  *rows = {2, kRow, 1};
  if (later.size > 1) reg.insert(rows + 1, later);
  lane.back().stride = 2;
  return {2, reg, lane, layout.warp()};
}

int64_t slabColumns(const MmaTiling &tiling, ElementType element) {
  return roundUp(tiling.allColumns() * bitWidth(element) / 32, kColumnAlignment);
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
