#include "lower/async/Bundles.h"

#include "analysis/Occupancy.h"
#include "analysis/RegisterPressure.h"

namespace tkc::passes {
namespace {

using enum OpKind;

/// Across ranks, others may wait for each item.
bool standsAlone(const GridContext &grid) {
  return !grid.schedule.multiplies() && grid.schedule.spread == 1 && !grid.kernel->reachesPeers();
}

} // namespace

bool isStraightItem(const GridContext &grid) {
  return standsAlone(grid) && !containsOp(grid.item(), For) && !containsOp(grid.item(), While);
}

Value *itemsInBundle(const GridContext &grid, Value *total) {
  const Schedule &schedule = grid.schedule;
  if (!standsAlone(grid)) return nullptr;
  int64_t bytes = 0;
  for (const Op *op : ir::collect(grid.item())) {
    // With unknown strides the code is long, and slow anyway.
    if (op->is(Print) || (ir::isAccess(*op) && grid.facts(op->operand(0)).unitAxis < 0))
      return nullptr;
    if (!ir::isAccess(*op) || (op->is(Load) && isCommonLoad(op->result()))) continue;
    const Type &tile = (op->is(Load) ? op->result() : op->operands().back())->type;
    if (tile.isTile()) bytes += tileBytes(tile);
  }
  // An H200 starts a CTA every 1.25 ns, in which time its memory moves 5 KiB.
  constexpr int64_t kSmallBytes = 4096, kMostBundles = 8, kEvenWaves = 4;
  const bool straight = isStraightItem(grid);
  if (bytes > (straight ? kSmallBytes : kSmallBytes / 4)) return nullptr;

  // The first bundle must leave enough CTAs to fill the GPU. More of them, or items that may differ
  // in length, must also leave enough waves for the last not to matter.
  Builder host = grid.host();
  const int64_t resident =
      std::min<int64_t>(grid.target->maxCtasPerSm, grid.target->maxWarpsPerSm / schedule.warps);
  Value *waves =
      host.elementwise(FloorDiv, {total, residentClusters(host, 1, resident * kItemsInBundle)});
  Value *most =
      host.i32(straight ? std::min(kMostBundles, kSmallBytes / std::max<int64_t>(bytes, 1)) : 1);
  Value *bundles =
      host.elementwise(Min, {host.elementwise(FloorDiv, {waves, host.i32(kEvenWaves)}), most});
  if (straight)
    bundles = host.elementwise(Max, {bundles, host.elementwise(Min, {waves, host.i32(1)})});
  return host.elementwise(
      Max, {host.elementwise(Mul, {bundles, host.i32(kItemsInBundle)}), host.i32(1)});
}

} // namespace tkc::passes
