#include "passes/analysis/Prefetch.h"

#include "ir/Product.h"
#include "passes/analysis/Bulk.h"
#include "passes/channels/Gathers.h"
#include "passes/layouts/Staging.h"

#include <fmt/format.h>

namespace tkc::passes {
namespace {

bool wantedInShared(const Value *tile) {
  return llvm::any_of(tile->uses(), [](ir::Use use) {
    if (use.op->is(OpKind::Mma)) return use.index != ir::Product::kAccumulator;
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

Obstacle whyNotPrefetch(const GridContext &grid, const Origins &origins, const Op &load) {
  const ir::Parameter *parameter = grid.kernel->parameterOf(load.operand(0));
  const ElementType element = load.operand(0)->type.element;
  if (const Obstacle obstacle = whyNotAhead(grid, origins, load)) return obstacle;
  if (!load.has(Attr::Packed) && (bitWidth(element) < 8 || (parameter && parameter->blocked)))
    return {"its elements are packed", "keep the tensor in a number type of 8 bits or more"};
  return {};
}

} // namespace

Obstacle whyNotAhead(const GridContext &grid, const Origins &origins, const Op &load) {
  const Access access = Access::of(load);
  if (grid.writes(access.tensor))
    return {"this grid also writes the tensor", "write to another tensor, or in a later grid"};
  if (access.mask || (access.data && ir::constantBits(access.data) != Bits{0}))
    return {"it has a mask or a fill", "load whole spans, and apply `where` to the tile"};
  const GatherSources sources = access.gathers() ? sourcesOfGather(grid, origins, load)
                                                 : GatherSources{.origins = origins.inputs(load)};
  if (sources.obstacle) return sources.obstacle;
  if ((sources.origins | origins.control(load)) & Origins::kMath)
    return {"its place, or whether it happens, depends on a tile",
            "compute indices and conditions from scalars, which read-only tensors may supply"};
  return {};
}

std::vector<Op *> loadsToPrefetch(const GridContext &grid) {
  const Origins origins(grid);
  std::vector<Op *> loads = ir::collect(grid.item(), OpKind::Load);
  llvm::erase_if(loads, [&](const Op *load) {
    const Value *tile = load->result();
    if (!tile->type.isTile()) return true;
    if (!wantedInShared(tile) && !enclosingLoop(*load) && tileBytes(tile->type) > kSmallTileBytes &&
        hinted(*load, HintKind::Bulk) != 1)
      return true;
    const Obstacle obstacle = whyNotPrefetch(grid, origins, *load);
    if (obstacle)
      grid.remark(*load, "not-prefetched",
                  fmt::format("`{}` is not loaded ahead: {}", load->operand(0)->name, obstacle.why))
          .help(obstacle.fix);
    return bool(obstacle);
  });
  for (const Op *load : std::vector(loads))
    if (Access::of(*load).gathers())
      for (const Op *indices : sourcesOfGather(grid, origins, *load).loads)
        llvm::erase(loads, indices);
  return loads;
}

SharedLayout prefetchLayout(const GridContext &grid, const Op &load) {
  const Type &type = load.result()->type;
  if (isScales(grid, load)) return denseLayout(type.element, type.shape);
  const int bits = load.has(Attr::Packed) ? bitWidth(type.element) : ir::heldBits(type.element);
  return SharedLayout::forTile(type.shape, bits, grid.contiguousDim(load));
}

} // namespace tkc::passes
