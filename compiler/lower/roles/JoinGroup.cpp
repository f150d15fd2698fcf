// Says how a grid of a kernel across ranks starts. It waits for the previous kernel, which may be a
// `meet`, and ends at once if the group has failed: the peers' memory is then not what it expects.
//
// A grid that awaits counts runs {beside} the one that makes them, and waits for it only at its own
// end. It cannot starve that grid, since no CTA of it starts before all of that grid's have.
//
// Needs: roles. Ensures: no CTA touches a tensor after a `meet` has failed.
#include "analysis/Peers.h"
#include "lower/Lowerings.h"

namespace tkc::passes {

void joinGroup(GridContext &grid) {
  using enum OpKind;
  if (!grid.kernel->reachesPeers()) return;
  Op *counting = awaitsCounts(grid) ? neighbourBefore(*grid.op) : nullptr;
  const bool beside = counting && containsOp(counting->body(), CountItem);
  Builder host = grid.host(), top(grid.body().front());
  top.location = grid.op->location;
  Value *failed = host.value(GroupFailed, host.i32(1), Type::tensor(ElementType::I32, {1}));
  failed->name = "group_failed";
  if (grid.target->hasEarlyLaunch) {
    grid.op->set(Attr::Early, 1);
    for (Op *meet : ir::collect(grid.kernel->body, Meet)) meet->set(Attr::Early, 1);
    if (!beside) top.create(AwaitPrevious);
  }
  top.create(LeaveIfFailed, failed);
  if (!beside) return;

  counting->moveBefore(grid.op); // A fill between the two would part them.
  grid.op->set(Attr::Beside, 1);
  const Op *last = grid.body().back()->previous();
  Builder((last->is(RoleBody) ? last->body() : grid.body()).back()).create(AwaitPrevious);
}

} // namespace tkc::passes
