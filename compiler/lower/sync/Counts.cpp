// Ties the counts between two grids to the threads that write and read.
#include "lower/sync/Derivations.h"

namespace tkc::passes {
namespace {

using enum OpKind;

/// Each warp that reads the tensor waits by itself, so no barrier need follow.
void giveToReaders(const GridContext &grid, Op &await) {
  const Value *tensor = await.operands().back();
  ir::RoleSet readers, byTma, helpers;
  if (grid.schedule.hasLoader()) helpers = helpers | Role::Loader;
  if (grid.schedule.tensorMemory) helpers = helpers | Role::Issuer;
  ir::walk(grid.body(), [&](const Op &op) {
    if (op.is(TmaLoad) && ir::TmaOp{op}.tensor() == tensor) byTma = byTma | ir::roleOf(op);
    if ((!op.is(Load) && !op.is(Copy)) || op.operand(0) != tensor) return;
    readers = readers | ir::roleOf(op);
    // Any role may repeat a load that names none, for an index or a count.
    if (op.is(Load) && !op.has(Attr::Role)) readers = readers | helpers;
  });
  for (const Role role : (readers | byTma).members()) {
    ir::ValueMap map;
    Op *own = Builder(&await).clone(await, map);
    if (role != Role::Math && grid.schedule.hasRoles()) ir::setRole(*own, role);
    if (byTma.contains(role)) own->set(Attr::Tma, 1);
  }
  await.erase();
}

} // namespace

void placeCounts(const GridContext &grid) {
  // One thread then speaks for all.
  for (Op *count : ir::collect(grid.body(), CountItem))
    roleBarrier(grid, Builder(count), Role::Math);
  for (Op *await : ir::collect(grid.body(), AwaitCount)) giveToReaders(grid, *await);
}

} // namespace tkc::passes
