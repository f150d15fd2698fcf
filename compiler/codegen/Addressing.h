// The offsets and bounds tests of the accesses that compute their own addresses in a tensor.
#pragma once

#include "codegen/Printer.h"
#include "ir/Access.h"

namespace tkc::codegen {

/// What the thread, and what register `i`, add to each coordinate.
struct Coordinates {
  explicit Coordinates(const Layout &layout);
  std::vector<std::string> thread, reg;
};

/// Splits each element's offset and bounds test into a part for the thread, declared once, and a
/// part for register `i`, which unrolling makes constant.
class Addressing {
public:
  /// `thread` and `reg` give each of the tile's coordinates as those two parts.
  Addressing(Printer &p, const Op &op, llvm::ArrayRef<std::string> thread,
             llvm::ArrayRef<std::string> reg);

  /// The same in every thread: whether each run of `width` is aligned, and wholly inside or
  /// outside.
  std::string vectorTest(int64_t width, const Shape &shape) const;
  /// The tensor, offset and test, as the runtime's functions take them.
  std::string arguments(const std::string &also = "true") const;
  /// The same for `tk::copy_async`, which may also need to know where the row ends.
  std::string copyArguments() const;
  /// The same in every thread: whether all the spans and scalar indices are wholly inside.
  std::string interiorTest(const Shape &shape) const;
  /// As `arguments`, where that holds.
  std::string interiorArguments(const std::string &also) const;
  /// The same where `vectorTest` holds.
  std::string vectorArguments(const std::string &also) const;
  /// Whether a span walks the contiguous axis.
  bool walksRows() const { return unitAxis() >= 0 && unitIndex().dim >= 0; }
  /// Along the contiguous axis, which the tensor must have.
  const ir::AxisIndex &unitIndex() const { return access_.axes[unitAxis()]; }

  /// Whether an access has so many instructions that their tests and addresses cost more than they.
  static bool isElementwise(const Printer &p, const Op &op);

  std::string offset, inside;

private:
  /// -1 if no stride is known to be 1.
  int unitAxis() const;
  bool isUnit(size_t axis) const { return static_cast<int>(axis) == unitAxis(); }
  bool picksRank(size_t axis) const { return axis == 0 && p_.kernel.reachesPeers(access_.tensor); }
  std::string scaled(size_t axis, const std::string &index) const;
  /// The elements of the later axes that the same dim walks.
  int64_t weight(size_t axis) const;

  Printer &p_;
  ir::Access access_;
  std::string tensor_;
  std::string leftInRow_; ///< Empty unless a run may straddle the end of its row.
  const ir::Parameter *parameter_;
  size_t firstMerged_;         ///< Of the last axes, if one dim walks several; else the rank.
  std::string gatheredInside_; ///< The tests of the mask and of the gathered axes.
  std::string denseOffset_;    ///< If those lie end to end.
};

} // namespace tkc::codegen
