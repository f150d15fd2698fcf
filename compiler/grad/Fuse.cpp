// Moves an addition to a result into a later grid that adds to the same tiles, so that each element
// is written once. A norm's `dx` has a term from each of its passes over `x`, for example.
//
//   grid m { dx[m] += a(m); dmean += ... }      grid m { dmean += ... }
//   grid m { dx[m] += b(m, dmean) }        =>   grid m { dx[m] += a(m) + b(m, dmean) }
#include "grad/Ownership.h"
#include "grad/Passes.h"

namespace tkc::grad {
namespace {

bool haveSameItems(const Op &a, const Op &b) {
  return llvm::equal(variablesOf(a), variablesOf(b), [](Variable x, Variable y) {
    return x.size() == y.size() && isSame(x.count(), y.count());
  });
}

/// Whether what it reads stays as it is from `grid` on.
bool readsSettledTensors(const Op &grid) {
  llvm::SmallPtrSet<const Value *, 8> written;
  for (const Op *later = &grid; later; later = later->next())
    if (later->is(Grid))
      for (const Op *write : writesIn(later->body())) written.insert(write->operand(0));
  return llvm::none_of(ir::collect(grid.body(), Load),
                       [&](const Op *load) { return written.contains(load->operand(0)); });
}

bool isPlainAddition(const Op &write) {
  const Op &grid = *write.enclosing(Grid);
  return write.is(Atomic) && write.parentOp()->is(Parallel) && !holdsProduct(grid) &&
         isFreeToReorder(grid) && isExclusive(write);
}

void moveInto(Op &write, Op &later) {
  const Op &from = *write.enclosing(Grid);
  ValueMap map;
  for (auto [own, other] : llvm::zip(variablesOf(from), variablesOf(*later.enclosing(Grid))))
    map[own.index()] = other.index();
  Builder builder(&later);
  for (Value *operand : write.operands()) recompute(builder, operand, from, map);
  builder.clone(write, map);
  write.erase();
}

} // namespace

void fuseAdditions(ir::Kernel &kernel) {
  for (const Op *parameter : ir::collect(kernel.body, OpKind::Parameter)) {
    const std::vector<Op *> writes = writesOf(parameter->result());
    if (writes.size() < 2 || !isPlainAddition(*writes.back())) continue;
    const Op &last = *writes.back()->enclosing(Grid);
    for (Op *write : llvm::drop_end(writes)) {
      const Op &grid = *write->enclosing(Grid);
      if (&grid != &last && isPlainAddition(*write) && haveSameItems(grid, last) &&
          readsSettledTensors(grid))
        moveInto(*write, *writes.back());
    }
  }
}

} // namespace tkc::grad
