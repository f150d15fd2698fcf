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

/// The elements that constant indices pick from a tile.
struct TilePart {
  Ints starts, steps;
  Shape sliced; ///< With the tile's rank.
  Shape shape;  ///< As the program sees it, after axes are dropped and added.
};
std::optional<TilePart> findPart(Emitter &emitter, const Operand &tile, Indices indices,
                                 Location where);
ir::Value *readPart(ir::Builder &builder, ir::Value *tile, const TilePart &part);
/// `tile` with `value`, of the part's shape, in place of the part.
ir::Value *replacePart(ir::Builder &builder, ir::Value *tile, const TilePart &part,
                       ir::Value *value);

/// `base[indices]`, for any base but a tensor.
Object indexValue(Emitter &emitter, const Operand &base, Indices indices, Location where);

} // namespace tkc::check
