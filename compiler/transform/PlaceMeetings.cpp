// Puts a barrier among the ranks wherever two grids, or a grid and the call's edge, meet in a
// tensor that lies across them.
//
//                                      meet          the peers have called, and have filled `parts`
//   grid { parts[r, rank] = ... }  =>  grid { parts[r, rank] = ... }
//                                      meet          their stores have arrived
//   grid { y = parts[rank, r] }        grid { y = parts[rank, r] }
//
// The call also ends in one, unless no peer's slice was touched since the last, as here.
//
// Needs: nothing. Ensures: between two accesses to such a tensor, of which one writes and one may
// be a peer's, lies a `meet`.
#include "analysis/Peers.h"
#include "ir/Constants.h"
#include "transform/Transforms.h"

#include <fmt/format.h>

namespace tkc::passes {
namespace {

bool touchesPeers(llvm::ArrayRef<TensorUse> uses) {
  return llvm::any_of(uses, [](const TensorUse &use) { return use.remote; });
}

bool needsMeeting(const GridContext &grid) {
  const ir::Kernel &kernel = *grid.kernel;
  const llvm::SmallVector<TensorUse> own = tensorUsesIn(kernel, *grid.op);
  const auto follows = [&](Op &earlier) {
    return llvm::any_of(tensorUsesIn(kernel, earlier), [&](const TensorUse &before) {
      return llvm::any_of(own, [&](const TensorUse &use) {
        return use.conflictsWith(before) && (use.remote || before.remote);
      });
    });
  };
  for (Op *outer = grid.op; outer; outer = outer->parentOp()) {
    if (ir::isLoop(*outer) && follows(*outer)) return true; // An earlier iteration.
    for (Op *op = outer->previous(); op; op = op->previous()) {
      if (op->is(OpKind::Meet)) return false;
      if (follows(*op)) return true;
    }
  }
  return touchesPeers(own);
}

bool needsFinalMeeting(const ir::Kernel &kernel) {
  for (Op *op = kernel.body.back(); op && !op->is(OpKind::Meet); op = op->previous())
    if (touchesPeers(tensorUsesIn(kernel, *op))) return true;
  return false;
}

/// Its text differs between kernels, choices and places, so that ranks out of step find that out.
void addMeeting(const GridContext &grid, Builder host) {
  const ir::Kernel &kernel = *grid.kernel;
  Values tensors;
  for (const Op *op : ir::collect(kernel.body, OpKind::Parameter))
    if (op->result()->type.isTensor()) tensors.push_back(op->result());
  const size_t number = ir::collect(kernel.body, OpKind::Meet).size();
  Op *meet = host.create(OpKind::Meet, tensors);
  meet->set(Attr::Text,
            fmt::format("{}<{}> {}", kernel.name, ir::describeConstants(kernel), number));
}

} // namespace

void placeMeetings(GridContext &grid) {
  ir::Kernel &kernel = *grid.kernel;
  if (!kernel.reachesPeers()) return;
  if (needsMeeting(grid)) addMeeting(grid, grid.host());
  if (grid.op == ir::collect(kernel.body, OpKind::Grid).back() && needsFinalMeeting(kernel))
    addMeeting(grid, Builder(kernel.body, kernel.location));
}

} // namespace tkc::passes
