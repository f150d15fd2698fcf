// Gives a grid of products a second form for groups of one, such as heads that share no keys. Sums
// over a group hold their registers through the whole item, and there they would be for nothing.
//
//   grid g { for h in range(g * w, min(g * w + w, H)) { ... } }
//
//   =>  if w == 1 and there are H groups { grid g { h = g; ... } } else { the same as before }
#include "grad/Ownership.h"
#include "grad/Passes.h"

namespace tkc::grad {
namespace {

void specialise(Op &loop, const Partition &partition) {
  Op &grid = *loop.enclosing(Grid);
  Maths host(&grid);
  Value *width = onHost(host, partition.width), *groups = onHost(host, partition.outer.count());
  Value *limit = onHost(host, partition.limit);
  if (!width || !groups || !limit) return;
  Value *areSingle = host.apply(And, {host.apply(Eq, {width, 1}), host.apply(Eq, {groups, limit})});
  Op *branch = branchOn(host, areSingle);
  ValueMap map;
  Builder(branch->body(0).back()).clone(grid, map);
  grid.moveBefore(branch->body(1).back());

  Op &once = *map.at(loop.body().argument(0))->block()->parent();
  Builder builder(&once);
  map.at(Variable{&loop}.range()->operand(0))->replaceUsesWith(map.at(partition.outer.index()));
  once.body().argument(0)->replaceUsesWith(builder.i32(0));
  for (const Carried carried : Carried::all(once))
    carried.argument()->replaceUsesWith(carried.initial());
  while (once.body().front() != once.body().back()) once.body().front()->moveBefore(&once);
  once.replaceWith(Values(once.body().back()->operands()));
}

} // namespace

void specialiseSingleGroups(ir::Kernel &kernel) {
  for (const Op *grid : gridsOf(kernel))
    for (Op &loop : itemOf(*grid)) {
      // Where a long inner loop does the work, its sums are in registers anyway.
      const auto isLong = [](const Op *inner) { return !ir::constantInt(inner->operand(0)); };
      if (!loop.is(For) || !holdsProduct(loop) ||
          llvm::any_of(ir::collect(loop.body(), For), isLong))
        continue;
      const std::optional<Partition> partition = partitionOf({&loop}, variablesOf(*grid));
      if (!partition || !partition->limit) continue;
      specialise(loop, *partition);
      break;
    }
}

} // namespace tkc::grad
