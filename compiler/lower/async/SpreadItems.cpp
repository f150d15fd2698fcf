// Cuts an item's warps into the CTAs of a cluster. Until here they were one large CTA.
//
// Registers and tensors need no change, since a layout only numbers warps. Each CTA keeps a whole
// copy of shared memory: a write goes to all of them, a read to its own, and barriers span the
// cluster.
//
// Needs: items dealt to CTAs. Ensures: the grid counts CTAs, not items.
#include "lower/Lowerings.h"

#include <fmt/format.h>

namespace tkc::passes {
namespace {

using enum OpKind;

void launchClusters(const GridContext &grid) {
  const int64_t spread = grid.schedule.spread;
  Builder host = grid.host();
  Value *items = grid.op->operand(0);
  host.create(Require, host.elementwise(Le, {items, host.i32(kOutside / spread)}))
      ->set(Attr::Text, fmt::format("this grid may have at most {} work items", kOutside / spread));
  grid.op->setOperand(0, host.elementwise(Mul, {items, host.i32(spread)}));
  grid.op->set(Attr::Spread, spread);

  for (Op *op : ir::collect(grid.body())) {
    if (!op->is(CtaIndex) && !op->is(CtaCount)) continue;
    Builder b = Builder::after(op);
    Value *cluster = b.elementwise(FloorDiv, {op->result(), b.i32(spread)});
    op->result()->replaceUsesIf(cluster, [&](ir::Use use) { return use.op != cluster->def(); });
  }
}

} // namespace

void spreadItems(GridContext &grid) {
  const int64_t spread = grid.schedule.spread;
  if (spread == 1) return;
  launchClusters(grid);

  for (Op *write : ir::collect(grid.body(), Write)) write->set(Attr::Spread, spread);
}

} // namespace tkc::passes
