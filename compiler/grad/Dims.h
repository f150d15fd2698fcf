// Which dims of a grid's tiles run side by side.
//
//   acc += a[m, k] @ b[n, k].T      three classes: the rows of `a` and `acc`; the rows of `b` and
//                                   the columns of `acc`; and the columns of `a` and `b`
#pragma once

#include "grad/Nest.h"

#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/IntEqClasses.h"

namespace tkc::grad {

/// Gives each use of a splat or an iota a copy of its own, since sharing one ties no dims together.
void separateSplats(const Op &grid);

/// It describes the grid as it was when this was made.
class Dims {
public:
  using Class = unsigned;

  /// It first calls `separateSplats`.
  explicit Dims(const Op &grid);

  /// None for a dim of extent 1.
  std::optional<Class> of(const Value *tile, int dim) const;
  /// The class that `variable` steps along: that of a dim which it indexes, one tile at a time.
  std::optional<Class> walkedBy(Variable variable) const;
  /// The first dim of `value` in that class, or -1. A dim that a reshape has merged is in none.
  int find(const Value *value, std::optional<Class> wanted) const;
  /// Whether `value` has a dim of that class, or one that it was merged into.
  bool spans(const Value *value, Class wanted) const;
  /// Whether its elements never meet, except to be added up.
  bool isSeparable(Class which) const { return !mixed_.contains(which); }
  /// Whether a reshape merges it with another.
  bool isMerged(Class which) const { return merged_.contains(which); }

private:
  struct Dim {
    const Value *tile;
    int dim;
  };
  /// One dim of a reshape that stands for several on its other side.
  struct Merge {
    Dim whole;
    llvm::SmallVector<Dim> parts;
  };

  unsigned numberOf(Dim dim);
  void join(Dim a, Dim b);
  void joinAll(const Value *a, const Value *b, int except = -1);
  void mix(Dim dim) { mixes_.push_back(numberOf(dim)); }
  void visit(Op &op);
  void visitReshape(const Value *from, const Value *to);
  void visitShapeOp(const Op &op);
  void joinDepths(const Op &sum);
  void joinMerges();

  const Op &grid_;
  llvm::DenseMap<std::pair<const Value *, int>, unsigned> numbers_;
  llvm::IntEqClasses classes_;
  llvm::SmallVector<unsigned> mixes_;
  llvm::SmallVector<Merge> merges_;
  llvm::DenseSet<Class> mixed_;
  /// What each class is merged into.
  llvm::DenseMap<Class, Class> merged_;
};

/// The tile that an access moves.
inline Value *movedTile(const Op &access) {
  return access.is(Load) ? access.result() : access.operands().back();
}

/// How many elements an axis's index moves for each step of `variable`, as far as it is affine.
int64_t strideOf(const ir::AxisIndex &axis, Variable variable);

} // namespace tkc::grad
