// A task of small vectors, such as a scan, has the same tiles in each of its warps. One of them is
// then enough: the others would take issue slots from the products, and meet it at barriers.
#include "passes/Passes.h"

#include "llvm/ADT/SetVector.h"

namespace tkc::passes {
namespace {

using enum OpKind;

bool isSameInEachWarp(const Op &op) {
  if (op.is(Mma) || op.is(WarpIndex) || op.is(Piece) || op.has(Attr::Warps)) return false;
  return llvm::all_of(op.results(), [](const Value *result) {
    const Type &type = result->type;
    return !type.isTile() || llvm::all_of(type.layout->warp(), std::mem_fn(&Digit::isCopies));
  });
}

void keepOneWarp(Op &role) {
  Ints warps(role.integers(Attr::Warps));
  const int64_t idle = std::exchange(warps[2], 1) - 1;
  role.set(Attr::Warps, warps);

  constexpr int kFull = 0, kEmpty = 1;
  llvm::SetVector<std::pair<Op *, int>> barriers; // Those at which the role arrives.
  for (Op *op : ir::collect(role.body())) {
    if (op->is(Barrier)) op->unset(Attr::Threads);
    if (op->is(Commit) || op->is(Release) || op->is(Relay))
      barriers.insert({op->operand(0)->def(), op->is(Commit) ? kFull : kEmpty});
  }
  for (auto [channel, side] : barriers) {
    Ints arrivals(channel->integers(Attr::Arrivals));
    arrivals[side] -= idle;
    channel->set(Attr::Arrivals, arrivals);
  }
}

} // namespace

void narrowTasks(GridContext &grid) {
  if (grid.schedule.tasks == 1) return;
  for (Op *role : ir::collect(grid.body(), Role))
    if (role->text(Attr::Text).starts_with("task") &&
        llvm::all_of(ir::collect(role->body()), [](const Op *op) { return isSameInEachWarp(*op); }))
      keepOneWarp(*role);
}

} // namespace tkc::passes
