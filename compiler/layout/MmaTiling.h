// How a product is cut into matrix instructions, in the instruction's own orientation.
#pragma once

#include <cstdint>

namespace tkc {

/// One instruction takes this much of K from each operand.
constexpr int kMmaStepBytes = 32;

struct MmaTiling {
  /// How groups of warps share the result. Their product is the number of groups.
  int64_t rowParts = 1, columnParts = 1, copies = 1;
  int64_t slabs = 1;             ///< Instructions down each group's rows.
  int64_t strips = 1;            ///< Instructions across its columns.
  int64_t rows = 0, columns = 0; ///< Of a slab, and of a strip.
  /// The columns of one instruction: a strip's, but in tensor memory it may span groups.
  int64_t span = 0;

  /// Padding included.
  int64_t allRows() const { return rowParts * slabs * rows; }
  int64_t allColumns() const { return columnParts * strips * columns; }
};

} // namespace tkc
