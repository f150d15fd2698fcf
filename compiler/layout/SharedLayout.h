// Where each element of a tile lives in shared memory.
//
// The `inner` dim is contiguous, and is cut into panels `panelBytes` wide. The other dims, in
// order, number the rows of each panel. Panels of 32, 64 or 128 bytes are swizzled as TMA and wgmma
// expect, so that neither a row nor a column of 16-byte chunks has a bank conflict:
//
//   address ^= (address >> 7 & (panelBytes / 16 - 1)) << 4
//
// With `panelBytes` 0, rows are whole and dense.
#pragma once

#include "support/Shape.h"

#include <optional>
#include <string>
#include <string_view>

namespace tkc {

struct SharedLayout {
  Shape shape;
  int elementBits = 0;
  int inner = 0;
  int panelBytes = 0;

  /// Swizzled in the widest panel, at most `maxPanelBytes`, that divides a row; else dense.
  static SharedLayout forTile(Shape shape, int elementBits, int inner, int maxPanelBytes = 128);

  bool swizzled() const { return panelBytes != 0; }
  /// Elements in one row of a panel.
  int64_t panelWidth() const;
  int64_t panels() const { return shape[inner] / panelWidth(); }
  /// Rows of a panel, without its padding.
  int64_t rows() const { return product(shape) / shape[inner]; }
  /// How many rows apart neighbours along `dim` are, for any dim but `inner`.
  int64_t rowStride(int dim) const;
  /// Elements from one panel to the next. A swizzled panel is padded to a multiple of 8 rows.
  int64_t panelStride() const;
  int64_t bytes() const;
  int64_t alignment() const;
  /// In elements, before the swizzle.
  int64_t offset(llvm::ArrayRef<int64_t> coordinate) const;
  int64_t swizzle(int64_t byteOffset) const;

  bool operator==(const SharedLayout &) const = default;

  /// As `of[176 192] inner[1] panel[128]`.
  std::string str() const;
  static std::optional<SharedLayout> parse(std::string_view text, int elementBits);
};

} // namespace tkc
