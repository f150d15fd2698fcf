// Derives all of a grid's synchronisation: barriers and fences from what each op reads and writes,
// the counts of mbarriers from the ends of their channels, and how the CTA starts and stops.
//
// Needs: one sequential program with its memory allocated, whose order no later pass changes.
// Ensures: once roles are split, no two accesses race. The verifier checks that by itself.
#include "lower/Lowerings.h"
#include "lower/async/Channels.h"
#include "lower/place/Tasks.h"
#include "lower/sync/Derivations.h"

namespace tkc::passes {
namespace {

using enum OpKind;

void startAndStop(const GridContext &grid) {
  Block &body = grid.body();
  Builder top(body.front()), end(body.back());
  top.location = end.location = grid.op->location;
  top.create(Start);
  if (containsOp(body, TakeTurn)) top.create(PassTurn)->set(Attr::First, 1);

  // A CTA must outlive the last release that its neighbours, or its MMAs, send it.
  for (const Op *op : ir::collect(body, Channel)) {
    const ChannelOp channel{*op};
    if (!channel.releasedRemotely()) continue;
    Op *drain = end.create(Drain, op->result());
    if (channel.producer() != Role::Math) ir::setRole(*drain, channel.producer());
  }
  // It must also have started before a neighbour writes to it, and must outlive that write.
  if (llvm::any_of(ir::collect(body, Write), [](const Op *write) {
        return write->has(Attr::Spread) && !ir::channelOf(write->operand(0));
      }))
    for (const Builder &b : {top, end}) roleBarrier(grid, b, Role::Math);
  if (!grid.schedule.tensorMemory) return;
  int64_t warps = 0;
  for (const Role role : mathRoles(grid.schedule).members()) warps += warpsOf(grid, role);
  end.create(Stop)->set(Attr::Threads, warps * kLanes);
}

} // namespace

int64_t warpsOf(const GridContext &grid, Role role) {
  const Schedule &schedule = grid.schedule;
  if (role == Role::Issuer) return 1;
  if (role == Role::Loader) return schedule.fillingWarps();
  if (role == Role::Math) return schedule.warps / schedule.spread;
  return ir::WarpRange::of(*tasksIn(grid.body())[ir::taskNumber(role)]).active;
}

Op *roleBarrier(const GridContext &grid, Builder b, Role role) {
  const int64_t spread = grid.schedule.spread;
  Op *barrier = b.create(Barrier);
  barrier->set(Attr::Threads, warpsOf(grid, role) * spread * kLanes);
  if (spread > 1) barrier->set(Attr::Spread, spread);
  if (ir::isTask(role)) ir::setRole(*barrier, role).set(Attr::Number, 1 + ir::taskNumber(role));
  return barrier;
}

void synchronize(GridContext &grid) {
  placeCounts(grid);
  fenceWrites(grid);
  placeBarriers(grid);
  fenceReleases(grid);
  countArrivals(grid);
  startAndStop(grid);
}

} // namespace tkc::passes
