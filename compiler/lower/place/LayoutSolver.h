// Chooses a register layout for every tile of a grid, without changing the IR.
//
// Tiles that meet in elementwise work, or in a carried value, form a class with one layout.
// Products fix the layouts of their classes, hottest first, and these spread through changes of
// shape. A class still unset takes the layout that suits its memory. The first layout to arrive
// wins; nothing is retried, and nothing can fail, since a conversion always exists.
#pragma once

#include "analysis/GridContext.h"
#include "ir/Mma.h"

#include "llvm/ADT/DenseSet.h"

namespace tkc::passes {

/// Which tiles must share a layout.
class TileClasses {
public:
  explicit TileClasses(const Block &block);

  /// A free tile comes from constants, indices and shared memory alone. It has no layout of its
  /// own, and is rebuilt in each that is asked of it.
  bool isFree(const Value *tile) const { return freeDepth_.contains(tile); }
  const Value *leader(const Value *tile) const;

private:
  void visit(Op &op);
  void join(const Value *a, const Value *b);

  llvm::DenseMap<const Value *, int> freeDepth_;
  mutable llvm::DenseMap<const Value *, const Value *> parents_;
};

class LayoutSolver {
public:
  explicit LayoutSolver(const GridContext &grid);

  bool isFree(const Value *tile) const { return classes_.isFree(tile); }
  /// Of a tile that is not free.
  const Layout &layoutOf(const Value *tile) const { return *layouts_.at(classes_.leader(tile)); }

private:
  bool isSet(const Value *tile) const { return layouts_.contains(classes_.leader(tile)); }
  void anchor(const Value *tile, const Layout &layout);
  Layout layoutForSeed(const Value *tile, const Op &access) const;
  Layout layoutForSeed(const Value *tile) const;
  void seedFromMemory(llvm::ArrayRef<Op *> ops);

  const GridContext &grid_;
  TileClasses classes_;
  llvm::DenseMap<const Value *, std::shared_ptr<const Layout>> layouts_;
  /// The changes of shape into and out of each class.
  llvm::DenseMap<const Value *, llvm::SmallVector<const Op *, 2>> edges_;
  /// The loads, stores and atomics of each class, narrowest first.
  llvm::DenseMap<const Value *, llvm::SmallVector<const Op *, 2>> accesses_;
};

/// The operand through which a layout passes: an insert's part, else the first.
Value *shapeOperand(const Op &op);
/// The dims along which a slice takes, or an insert replaces, one line that only some of the
/// threads hold, if the larger tile has layout `whole`. The line itself is then held by all of
/// them.
Ints lineDims(const Op &op, const Layout &whole);
/// The layout that a change of shape gives, and the one that it needs, if it moves no data but such
/// lines.
std::optional<Layout> forward(const Op &op, const Layout &operand);
std::optional<Layout> backward(const Op &op, const Layout &result);

Layout resultLayout(const GridContext &grid, const ir::MmaOp &product);
/// The ways in which the left operand can come from registers, the best first. It passes through
/// tensor memory as a result would lie there, so groups may also split K.
llvm::SmallVector<MmaTiling, 2> operandTilings(const GridContext &grid, const ir::MmaOp &product);
Layout operandLayout(const GridContext &grid, const ir::MmaOp &product, const MmaTiling &tiling);
/// Suits a tile whose `inner` dim is contiguous in memory; -1 is its last that is longer than 1.
Layout memoryLayout(const GridContext &grid, const Shape &shape, ElementType element,
                    int inner = -1);
/// Suits a load, store or atomic.
Layout accessLayout(const GridContext &grid, const Op &access);
/// Suits a scan, and the loads and stores of its shape.
Layout scanLayout(const GridContext &grid, const Op &scan);

} // namespace tkc::passes
