// A task of small vectors, such as a scan, has the same tiles in each of its warps. One of them is
// then enough: the others would take issue slots from the MMAs, and meet it at barriers.
//
// Needs: split tasks, and their final stores. Ensures: nothing more.
#include "lower/Lowerings.h"
#include "lower/place/Tasks.h"

namespace tkc::passes {
namespace {

bool isSameInEachWarp(const Op *op) {
  if (op->is(OpKind::Mma) || op->is(OpKind::WarpIndex) || op->is(OpKind::Piece)) return false;
  return llvm::all_of(op->results(), [](const Value *result) {
    const Type &type = result->type;
    return !type.isTile() || llvm::all_of(type.layout->warp(), std::mem_fn(&Digit::isCopies));
  });
}

} // namespace

void narrowTasks(GridContext &grid) {
  for (Op *task : tasksIn(grid.body())) {
    if (!llvm::all_of(ir::collect(task->body()), isSameInEachWarp)) continue;
    ir::WarpRange warps = ir::WarpRange::of(*task);
    warps.active = 1;
    warps.applyTo(*task);
  }
}

} // namespace tkc::passes
