#include "analysis/AsyncLoads.h"

#include "analysis/Affine.h"
#include "analysis/Effects.h"
#include "analysis/Ranges.h"
#include "analysis/Slice.h"
#include "analysis/Tma.h"
#include "ir/Mma.h"
#include "targets/Tma.h"

#include <fmt/format.h>

#include <numeric>

namespace tkc::passes {
namespace {

/// The ops by which each thread can work out a gather's indices for itself; none if some index
/// comes from another thread, or from memory that may change.
std::optional<BackwardSlice> indexSlice(const Op &gather) {
  using enum OpKind;
  std::optional<BackwardSlice> slice = backwardSlice(
      gather.operands(), [](const Value *value) { return value->type.isTile(); },
      [](const Op &op) {
        return isReadOnly(op) || op.has(ir::kElementwise) || addsUnitDims(op) ||
               llvm::is_contained({Splat, Iota, Broadcast}, op.kind);
      });
  return slice && slice->arguments.empty() ? slice : std::nullopt;
}

/// Of the scalars from which a load's place follows.
Origins::Set scalarOrigins(const Origins &origins, const Op &load, const BackwardSlice &indices) {
  Origins::Set set = 0;
  const auto add = [&](const Op *op) {
    for (const Value *operand : op->operands())
      if (!operand->type.isTile()) set |= origins.of(operand);
  };
  add(&load);
  llvm::for_each(indices.ops, add);
  return set;
}

/// Whether the rows of a tile of 4-bit elements are aligned runs of bytes, as copies and TMA need.
bool hasAlignedRows(const GridContext &grid, const Op &load) {
  constexpr int64_t kRun = tma::kAlignmentBits / 4;
  const Access access = Access::of(load);
  const Shape &shape = ir::accessShape(load);
  const ir::AxisIndex &along = access.axes.back();
  return grid.facts(access.tensor).aligned && !access.gathers() && !along.windowed() &&
         along.dim + 1 == std::ssize(shape) && shape.back() % kRun == 0 &&
         product(shape) > shape.back() && Ranges().of(along.index).divisor % kRun == 0;
}

Obstacle whyNoRing(const GridContext &grid, const Origins &origins, const Op &load) {
  const ir::Parameter *parameter = grid.kernel->parameterOf(load.operand(0));
  const ElementType element = load.operand(0)->type.element;
  if (const Obstacle obstacle = whyNotAhead(grid, origins, load)) return obstacle;
  if (load.has(Attr::Packed)) return {};
  if (parameter && parameter->blocked) return {"it is `blocked`", "keep the scales in plain rows"};
  if (isHalfByte(element) && !hasAlignedRows(grid, load))
    return {"its 4-bit elements do not lie in aligned rows of 16 bytes",
            "load several rows, of a multiple of 32 elements from a multiple of 32"};
  return {};
}

} // namespace

bool wantedInShared(const Value *tile) {
  return llvm::any_of(tile->uses(), [](ir::Use use) {
    if (use.op->is(OpKind::Mma)) return use.index != ir::MmaOp::kAccumulator;
    if (use.op->is(OpKind::Place) && use.op->integer(Attr::Shared)) return true;
    const bool mergesRows =
        use.op->is(OpKind::Reshape) &&
        use.op->result()->type.rank() < use.op->operand(0)->type.rank() &&
        use.op->result()->type.shape.back() == use.op->operand(0)->type.shape.back();
    return (use.op->is(OpKind::Slice) || use.op->is(OpKind::Permute) || use.op->is(OpKind::Place) ||
            mergesRows) &&
           wantedInShared(use.op->result());
  });
}

int64_t gatherWidth(const GridContext &grid, const Op &load) {
  constexpr int kMostBits = 128, kLeastBits = 32;
  const Access access = Access::of(load);
  const ir::TensorFacts facts = grid.facts(access.tensor);
  const Shape &shape = ir::accessShape(load);
  const int inner = grid.contiguousDim(load), bits = bitWidth(access.tensor->type.element);
  if (!facts.aligned || access.axisOf(inner) != facts.unitAxis || inner == 0 || shape[0] == 1)
    return 0;
  const int64_t width = std::gcd<int64_t>(kMostBits / bits, shape[inner]);
  const ir::AxisIndex &along = access.axes[facts.unitAxis];
  const bool fits = !along.windowed() && Ranges().of(along.index).divisor % width == 0;
  return fits && width * bits >= kLeastBits ? width : 0;
}

Obstacle whyNotAhead(const GridContext &grid, const Origins &origins, const Op &load) {
  const Access access = Access::of(load);
  if (!isReadOnly(load))
    return {"this grid also writes the tensor", "write to another tensor, or in a later grid"};
  if (access.mask || (access.data && ir::constantBits(access.data) != Bits{0}))
    return {"it has a mask or a fill", "load whole spans, and apply `where` to the tile"};
  if (access.gathers() && gatherWidth(grid, load) == 0)
    return {"it gathers something other than aligned rows",
            "gather whole rows that start on multiples of 16 bytes"};
  if (access.gathers() && access.tensor->type.element == ElementType::TF32 && grid.target->hasTma)
    return {"gathered `tf32` is rounded in registers", "gather a 16-bit type"};
  const std::optional<BackwardSlice> indices = indexSlice(load);
  if (!indices)
    return {"its indices do not follow from read-only tensors alone",
            "compute them elementwise, or in an earlier grid"};
  if ((scalarOrigins(origins, load, *indices) | origins.control(load)) & Origins::kData)
    return {"its place, or whether it happens, depends on a tile",
            "compute indices and conditions from scalars, which read-only tensors may supply"};
  return {};
}

std::vector<Op *> loadsToRunAhead(const GridContext &grid) {
  const Origins origins(grid);
  std::vector<Op *> loads = ir::collect(grid.item(), OpKind::Load);
  llvm::erase_if(loads, [&](const Op *load) {
    const Value *tile = load->result();
    if (!tile->type.isTile()) return true;
    if (!wantedInShared(tile) && !enclosingLoop(*load) && tileBytes(tile->type) > kSmallTileBytes &&
        hinted(*load, HintKind::Bulk) != 1)
      return true;
    const Obstacle obstacle = whyNoRing(grid, origins, *load);
    if (obstacle)
      grid.remark(*load, "not-prefetched",
                  fmt::format("`{}` is not loaded ahead: {}", load->operand(0)->name, obstacle.why))
          .help(obstacle.fix);
    return bool(obstacle);
  });
  // The warps that fill a gather's ring load its indices into their own registers.
  for (const Op *load : std::vector(loads))
    for (const BackwardSlice indices = *indexSlice(*load); const Op *step : indices.ops)
      llvm::erase(loads, step);
  return loads;
}

SharedLayout ringLayout(const GridContext &grid, const Op &load) {
  const Type &type = load.result()->type;
  if (isScales(grid, load)) return {type.shape, ir::heldBits(type.element), type.rank() - 1};
  return SharedLayout::forTile(type.shape, bitWidth(type.element), grid.contiguousDim(load));
}

SharedLayout halfLayout(const SharedLayout &whole, int depthDim) {
  Shape shape = whole.shape;
  shape[1 - depthDim] /= 2;
  return SharedLayout::forTile(shape, whole.elementBits, whole.inner);
}

} // namespace tkc::passes
