// Where each element of a tile lives among the registers of a role's threads.
//
// Each hardware axis (register, lane, warp) has a list of mixed-radix digits, fastest first.
// `22c8` takes 22 values, each 8 columns apart; `r` means rows; `4*` means four copies. The wgmma
// accumulator of a 128x176 tile is
//
//   reg[2c1 2r8 22c8] lane[4c2 8r1] warp[8r16]
//
// so register 7 = (1, 1, 1) of lane 6 = (2, 1) in warp 2 holds row 8 + 1 + 32, column 1 + 8 + 4.
// Digits may cover more than the tile's extents; what lies beyond them is padding, of any value.
#pragma once

#include "support/Shape.h"

#include <optional>
#include <string>
#include <string_view>

namespace tkc {

constexpr int kLanes = 32;

struct Digit {
  static constexpr int kCopies = -1;

  int64_t size = 1;
  int dim = kCopies;
  int64_t stride = 0;

  static Digit copies(int64_t size) { return {size, kCopies, 0}; }
  bool isCopies() const { return dim == kCopies; }
  bool operator==(const Digit &) const = default;
};
using Digits = llvm::SmallVector<Digit, 4>;

/// How many values the digits take together.
int64_t count(llvm::ArrayRef<Digit> digits);

/// What `index` adds to each of `rank` coordinates.
Ints evaluate(llvm::ArrayRef<Digit> digits, int64_t index, int rank);

/// Immutable and canonical: two layouts are equal exactly when they place every element alike.
class Layout {
public:
  Layout(int rank, const Digits &reg, const Digits &lane, const Digits &warp);

  int rank() const { return rank_; }
  const Digits &reg() const { return reg_; }
  const Digits &lane() const { return lane_; }
  const Digits &warp() const { return warp_; }
  int64_t registers() const { return count(reg_); }
  int64_t warps() const { return count(warp_); }
  /// The extent that the digits cover along `dim`, padding included.
  int64_t covered(int dim) const;
  Ints coordinate(int64_t reg, int64_t lane, int64_t warp) const;
  /// Each dim's strides form a mixed-radix number, lanes number 32, and registers hold no copies.
  bool valid() const;

  bool operator==(const Layout &) const = default;

  /// Dims are lettered from the last: `c`, `r`, `b`, `a`.
  std::string str() const;
  static std::optional<Layout> parse(std::string_view text, int rank);

private:
  int rank_;
  Digits reg_, lane_, warp_;
};

} // namespace tkc
