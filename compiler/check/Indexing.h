// Indexing what is not memory: tiles, tuples and element types. check/Tensors.h has the rest.
#pragma once

#include "check/Emitter.h"

namespace tkc::check {

/// One valid item between brackets.
struct Index {
  Operand item; ///< For a slice, only its location counts.
  bool isSlice = false;
  Operand low = {None{}, {}}, high = {None{}, {}}, step = {None{}, {}};

  bool addsAxis() const { return !isSlice && item.is<None>(); }
  Object lowOrZero() const { return low.is<None>() ? Object(Integer(0)) : Object(low); }
};
using Indices = llvm::SmallVector<Index, 0>;

/// Pads `indices` with `:` until they index `rank` axes. False if they index more.
bool completeIndices(Emitter &emitter, const Operand &base, size_t rank, Indices &indices,
                     Location where);
/// False for a negative constant, which Python would count from the end.
bool checkNotNegative(Emitter &emitter, const Operand &index, const Object &extent);

/// The integer tiles among the indices between one pair of brackets, which pair up.
class IndexTiles {
public:
  /// `position` counts all the indices. False if the tile is not beside the others.
  bool add(Emitter &emitter, const Operand &tile, size_t position);
  llvm::ArrayRef<Operand> all() const { return tiles_; }

private:
  llvm::SmallVector<Operand, 0> tiles_;
  size_t last_ = 0;
};

/// The elements that indices pick from a tile: a slice, and then what is known only at run time.
struct TilePart {
  /// Along `axes` axes from `first`, taken as one in row-major order.
  struct Pick {
    size_t first, axes;
    ir::Value *index; ///< An i32 scalar or tile.
    Location location;
  };

  Ints starts, steps;
  Shape sliced; ///< With the tile's rank.
  llvm::SmallVector<Pick, 0> picks;
  Shape shape; ///< As the program sees it, after axes are dropped and added.
};
std::optional<TilePart> findPart(Emitter &emitter, const Operand &tile, Indices indices,
                                 Location where);
ir::Value *readPart(ir::Builder &builder, ir::Value *tile, const TilePart &part);
/// False if a tile of indices or a run-time span picks the part, which then cannot be assigned.
bool checkAssignable(Emitter &emitter, const TilePart &part);
/// `tile` with `value`, of the part's shape, in place of the part.
ir::Value *replacePart(ir::Builder &builder, ir::Value *tile, const TilePart &part,
                       ir::Value *value);

/// An integer scalar or tile as i32. An index that is outside a tile stays outside.
ir::Value *asTileIndex(ir::Builder &builder, ir::Value *index);
/// A `gather` op. `indices` has the tile's rank, and is stretched along the other axes.
ir::Value *gatherAlong(ir::Builder &builder, ir::Value *tile, ir::Value *indices, int axis);

/// `base[indices]`, for any base but a tensor.
Object indexValue(Emitter &emitter, const Operand &base, Indices indices, Location where);

} // namespace tkc::check
