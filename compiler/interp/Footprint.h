// The elements that one execution of a load, store or atomic touches.
#pragma once

#include "ir/Access.h"
#include "support/HostTensor.h"

namespace tkc::interp {

/// Neighbours in the tile that are all inside the tensor.
struct Run {
  int64_t position; ///< Of the first, in the tile's row-major order.
  int64_t offset;   ///< Of the first, in the tensor.
  int64_t length;
};

struct Footprint {
  std::vector<Run> runs; ///< In the tile's order.
  int64_t stride = 1;    ///< In the tensor, between the neighbours of a run.
  bool mayRepeat = false;

  /// Calls `visit(position, offset)` for each element until it returns false, and says if it never
  /// did.
  template <class Visit> bool all(Visit visit) const {
    for (const Run &run : runs)
      for (int64_t i = 0; i < run.length; ++i)
        if (!visit(run.position + i, run.offset + i * stride)) return false;
    return true;
  }
};

/// `shape` is the tile's, and `tensor` is not blocked. `elementsOf` gives the array of an operand
/// of the access; a scalar is an array of one. `footprint` is reused for its memory.
void findFootprint(const ir::Access &access, const Shape &shape, const TensorGeometry &tensor,
                   llvm::function_ref<const void *(const ir::Value *)> elementsOf,
                   Footprint &footprint);

} // namespace tkc::interp
