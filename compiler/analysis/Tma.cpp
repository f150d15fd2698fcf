#include "analysis/Tma.h"

#include "analysis/GatheredRuns.h"
#include "analysis/Ranges.h"
#include "analysis/Walks.h"
#include "targets/Tma.h"

namespace tkc::passes {

using enum OpKind;

int rowDim(const SharedLayout &memory) {
  for (int dim = 0; dim < static_cast<int>(memory.shape.size()); ++dim)
    if (dim != memory.inner && memory.shape[dim] == memory.rows()) return dim;
  return -1;
}

int64_t boxRows(const SharedLayout &memory, int64_t parts) {
  const int64_t rows = memory.rows();
  if (rowDim(memory) < 0) {
    for (auto [dim, extent] : llvm::enumerate(memory.shape))
      if (static_cast<int>(dim) != memory.inner && extent > tma::kMaxBoxSide) return 0;
    return parts == 1 ? rows : 0;
  }
  if (parts == 1 && rows <= tma::kMaxBoxSide) return rows;
  for (int64_t side = tma::kMaxBoxSide; side > 0; side -= 8)
    if (rows % (side * parts) == 0) return side;
  return 0;
}

bool isScales(const GridContext &grid, const Op &load) {
  const ir::Parameter *parameter = grid.kernel->parameterOf(load.operand(0));
  return load.has(Attr::Packed) && parameter && parameter->blocked;
}

bool mayStartUnaligned(const GridContext &grid, const Op &load, const SharedLayout &memory) {
  const Access access = Access::of(load);
  const ir::TensorFacts tensor = grid.facts(access.tensor);
  const int64_t unit = tma::kAlignmentBits / memory.elementBits;
  if (!tensor.pitched || tensor.unitAxis < 0 || access.axisOf(memory.inner) != tensor.unitAxis ||
      access.gathers() || memory.rows() == 1 || memory.shape[memory.inner] % unit != 0 ||
      tileBytes(load.result()->type) <= kSmallTileBytes)
    return false;
  const ir::AxisIndex &along = access.axes[tensor.unitAxis];
  return along.windowed() || Ranges().of(along.index).divisor % unit != 0;
}

bool gathersBeyondBox(const Op &op) {
  const Access access = Access::of(op);
  if (!access.gathers()) return false;
  const std::optional<Walks> walks = op.is(Load) ? walksOf(op) : std::nullopt;
  const auto fitsBox = [](const auto &pair) {
    const auto &[axis, walk] = pair;
    return !axis.gathers() || (!axis.windowed() && axis.index->type.element == ElementType::I32 &&
                               walk.step <= tma::kMaxStep && walk.reach() <= tma::kMaxBoxSide);
  };
  return !walks || !llvm::all_of(llvm::zip(access.axes, *walks), fitsBox);
}

/// A box starts where the swizzle does, and the loader's code grows with their number.
static bool hasBoxesForRuns(const SharedLayout &memory) {
  constexpr int64_t kMostRuns = 32, kSwizzleRows = 8;
  return memory.inner == 2 && memory.shape[0] <= kMostRuns && memory.shape[1] % kSwizzleRows == 0;
}

Obstacle whyNoTma(const GridContext &grid, const Op &op, const SharedLayout &memory,
                  bool testedForAlignment) {
  const Access access = Access::of(op);
  const ir::TensorFacts tensor = grid.facts(access.tensor);
  const int bits = bitWidth(access.tensor->type.element);
  if (!grid.target->hasTma) return "this GPU has no TMA";
  if (op.has(Attr::Packed)) return {}; // It was made so only after this test.
  if (hinted(op, HintKind::Bulk) == 0) return {"a hint says not to", "remove `bulk = False`"};
  const bool inRuns = gathersBeyondBox(op);
  if (access.mask || (inRuns && !gathersRuns(op)))
    return {"it is masked or gathered", "index with spans, and cut the tensor with a `view`"};
  if (grid.kernel->reachesPeers(access.tensor) &&
      (access.axes.front().dim >= 0 || access.axes.front().gathers()))
    return {"the tile spans several ranks", "index the first axis with an integer"};
  if (inRuns && !hasBoxesForRuns(memory))
    return {"the runs of rows that it gathers do not suit boxes",
            "gather up to 32 runs, each of a multiple of 8 rows"};
  if (bits != memory.elementBits)
    return {"TMA does not move its type", "keep the tensor in a number type of 8 bits or more"};
  // A caller's vector would make the whole kernel depend on its length's alignment, so it must ask.
  const bool takesVector =
      op.is(Load) && (hinted(op, HintKind::Bulk) == 1 || access.tensor->definedBy(Temp));
  if ((memory.rows() == 1 && !takesVector) || memory.shape[memory.inner] == 1)
    return {"it is a vector", "reshape the tensor, so that a tile has several rows"};
  if (tensor.unitAxis < 0 || access.axes[tensor.unitAxis].dim != memory.inner)
    return {"the tile does not run along a contiguous axis of the tensor",
            "pass a contiguous tensor, and index its last axis with a span"};
  // A store is clipped in units of 16 bytes, which only the padding of a temp can take.
  if (!tensor.aligned && !(tensor.pitched && (op.is(Load) || access.tensor->definedBy(Temp))))
    return {"the tensor's address, strides and rows are not multiples of 16 bytes",
            "pad its last axis to a multiple of 16 bytes"};
  if (memory.panelWidth() * bits % tma::kAlignmentBits != 0 ||
      memory.panelWidth() > tma::kMaxBoxSide || boxRows(memory, 1) == 0)
    return {"the tile does not divide into boxes",
            "give it rows of a multiple of 32 bytes, and a multiple of 8 of them"};

  const ir::AxisIndex &inner = access.axes[tensor.unitAxis];
  if (!testedForAlignment &&
      (inner.windowed() || Ranges().of(inner.index).divisor * bits % tma::kAlignmentBits != 0))
    return {"its rows may not start and end on multiples of 16 bytes",
            "start at a known multiple of 16 bytes along the last axis, as after `require N % 8 == "
            "0`, with no `view` on it"};
  const int64_t ragged = llvm::count_if(access.axes, isRagged) - isRagged(inner);
  if (ragged > 1 ||
      static_cast<int64_t>(access.axes.size()) + ragged * tma::kRaggedAxes > tma::kMaxRank)
    return {"the tensor has too many axes", "merge axes, and cut only one with a `view`"};
  return {};
}

} // namespace tkc::passes
