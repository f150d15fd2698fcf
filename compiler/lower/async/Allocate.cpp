// Writes the plans of shared and tensor memory into the IR, or says why the grid does not fit.
//
// Needs: every buffer made. Ensures: each has an {offset}, and each ring its final depth.
#include "lower/Lowerings.h"
#include "lower/async/SharedMemory.h"
#include "lower/async/TensorMemory.h"

#include <fmt/format.h>

namespace tkc::passes {
namespace {

void reportOverflow(const GridContext &grid, const SharedMemoryPlan &plan) {
  constexpr size_t kMostNotes = 4;
  Diagnostic &error =
      grid.diagnostics->error(grid.op->location, "out-of-shared-memory",
                              fmt::format("this grid needs {} bytes of shared memory; {} allows {}",
                                          plan.bytes(), grid.target->name, plan.limit()));
  std::vector<Op *> allocs = ir::collect(grid.body(), OpKind::Alloc);
  std::ranges::stable_sort(allocs, [](const Op *a, const Op *b) {
    return ir::slotBytes(a->result()) > ir::slotBytes(b->result());
  });
  for (const Op *alloc : llvm::ArrayRef(allocs).take_front(kMostNotes))
    error.note(alloc->location, "it holds " + describeBuffer(*alloc));
  error.help("use smaller tiles");
}

bool allocateColumns(const GridContext &grid, int64_t noteOffset) {
  const TensorMemoryPlan plan(grid);
  if (!plan.fits()) {
    grid.diagnostics
        ->error(grid.op->location, "out-of-tensor-memory",
                fmt::format("this grid needs {} columns of tensor memory; {} allows {}",
                            plan.columns(), grid.target->name, plan.limit()))
        .help("use smaller tiles");
    return false;
  }
  for (Op *tmem : ir::collect(grid.body(), OpKind::Tmem))
    tmem->set(Attr::Offset, plan.offset(*tmem));
  grid.op->set(Attr::Columns, plan.allocated()).set(Attr::Offset, noteOffset);
  if (plan.exclusive()) grid.op->set(Attr::Exclusive, 1);
  return true;
}

} // namespace

void allocate(GridContext &grid) {
  const SharedMemoryPlan plan(grid);
  if (grid.schedule.tensorMemory && !allocateColumns(grid, plan.noteOffset())) return;
  if (!plan.fits()) return reportOverflow(grid, plan);
  for (Op *alloc : ir::collect(grid.body(), OpKind::Alloc))
    if (!alloc->result()->unused()) alloc->set(Attr::Offset, plan.offset(*alloc));
  for (Op *channel : ir::collect(grid.body(), OpKind::Channel)) {

    channel->set(Attr::Offset, plan.offset(*channel)).set(Attr::Stages, plan.stages(*channel));
    for (const Attr limit : {Attr::MaxStages, Attr::PinnedBy}) channel->unset(limit);
  }
  grid.op->set(Attr::SharedBytes, plan.bytes());
}

} // namespace tkc::passes
