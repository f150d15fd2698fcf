// Makes each rank visit the ranks in an order of its own, so that they do not all turn to the same
// peer at once. Readers start with their own slice, which is at hand, and writers end with it.
//
//   grid r in range(ranks) { x[r] }   =>   grid i in range(ranks) { x[(i + rank) % ranks] }
//
// Needs: hoisted ranges, and counts. Ensures: the same items, numbered otherwise.
#include "analysis/Peers.h"
#include "transform/Hoist.h"
#include "transform/Transforms.h"

namespace tkc::passes {

void rotateRanks(GridContext &grid) {
  using enum OpKind;
  const ir::Kernel &kernel = *grid.kernel;
  if (!kernel.reachesPeers()) return;
  // What is awaited arrives in the order in which the grid before visits the ranks.
  const auto isAwaited = [](const Value *tensor) {
    return llvm::any_of(tensor->uses(), [](ir::Use use) { return use.op->is(AwaitCount); });
  };
  const llvm::SmallVector<TensorUse> uses = tensorUsesIn(kernel, *grid.op);
  const llvm::SmallVector<Op *> variables = grid.variables();
  for (const Op *variable : llvm::drop_begin(variables, raggedVariables(grid))) {
    Value *index = variable->body().argument(0);
    const auto *use = llvm::find_if(uses, [&](const TensorUse &each) {
      return (each.remote || isAwaited(each.tensor)) && each.op->operand(1) == index;
    });
    if (use == uses.end() || ir::constantInt(variable->operand(0)) != kernel.ranks) continue;
    Builder host = grid.host(), b(grid.item().front());
    Value *first =
        host.elementwise(Add, {host.value(Rank, {}, index->type), host.i32(use->writes)});
    first->name = "first_rank";
    Value *sum = b.elementwise(Add, {index, first});
    Value *rotated = b.elementwise(Mod, {sum, b.i32(kernel.ranks)});
    rotated->name = variable->text(Attr::Variable);
    index->replaceUsesIf(rotated, [&](ir::Use other) { return other.op != sum->def(); });
  }
}

} // namespace tkc::passes
