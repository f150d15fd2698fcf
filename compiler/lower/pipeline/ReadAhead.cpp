// Where the warps run in step, a loop that only multiplies waits for its next slot early, and reads
// the first fragments from it under its last MMA.
//
//   for k { wait; read 0; mma 0; ...; mma 3 }
//     =>   wait; read 0; for k { mma 0; ...; wait; read 0 of k + 1; mma 3 }
//
// Needs: MMAs cut into steps, and loads that run ahead. Ensures: nothing more.
#include "analysis/TensorCores.h"
#include "lower/Lowerings.h"
#include "lower/async/Channels.h"
#include "lower/pipeline/Pipeliner.h"

namespace tkc::passes {
namespace {

using enum OpKind;

/// Only the steady loop of `load-ahead` opens with a wait. Its next slot is always on its way,
/// since the drain has at least one iteration left to run.
void readAcrossIterations(Op &loop) {
  Op *wait = loop.body().front();
  const std::vector<Op *> mmas = ir::collect(loop.body(), Mma);
  if (!wait->is(CopyWait) || mmas.size() < 2 || !onlyMultiplies(loop.body(), true)) return;
  const Values fragments(mmas.front()->operands().take_front(2));
  const std::optional<BackwardSlice> reads = invariantSlice(loop, fragments, [](const Op &op) {
    return llvm::is_contained({Read, Subview, Slot, Receive}, op.kind);
  });
  if (!reads || !loop.defines(fragments[0]) || !loop.defines(fragments[1])) return;
  Op *last = mmas.back();
  llvm::SmallVector<Op *> releases;
  for (Op *op = last->next(); !op->is(Yield); op = op->next())
    if (op->is(Release))
      releases.push_back(op);
    else if (!isScalarWork(*op))
      return;
  for (Op *release : releases) release->moveBefore(last);

  // The iteration still receives its slots for the other fragments, so these only look ahead.
  Stages stages{.early = {wait}, .point = last, .ends = Stages::Ends::GuardEarly, .overruns = true};
  Builder b = Builder::after(wait);
  ir::ValueMap map;
  for (const Op *op : reads->ops) {
    Op *copy = b.clone(*op, map);
    if (copy->is(Receive)) copy->kind = Peek;
    if (!copy->has(ir::kPure)) stages.early.insert(copy);
  }
  for (Value *fragment : fragments) fragment->replaceUsesWith(map.at(fragment));
  Pipeliner(loop, stages).expand();
}

} // namespace

void readAhead(GridContext &grid) {
  if (!runsInStep(grid)) return;
  std::vector<Op *> loops = ir::collect(grid.body(), For);
  llvm::erase_if(loops, [](const Op *loop) { return !loop->body().front()->is(CopyWait); });
  for (Op *loop : llvm::reverse(loops)) readAcrossIterations(*loop);
}

} // namespace tkc::passes
