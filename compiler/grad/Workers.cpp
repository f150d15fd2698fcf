// Bounds the memory of tapes that an item writes and reads itself. A few workers for each SM take
// the items in turn, and each has one tape.
//
//   temp tape: f32[slots, 64]             temp tape: f32[workers, slots, 64]
//   grid b in range(B), h in range(H)     grid worker in range(workers) {
//     { ... tape[i] ... }           =>      for item in range(worker, B * H, workers)
//                                             { ... tape[worker, i] ... } }
#include "grad/Passes.h"

namespace tkc::grad {
namespace {

constexpr int64_t kWorkersPerSm = 4;

void dealItems(Op &grid, llvm::ArrayRef<Op *> tapes) {
  Maths host(&grid);
  const Variables variables = variablesOf(grid);
  Values counts;
  Value *items = host.i32(1);
  for (const Variable variable : variables) {
    Value *count = onHost(host, variable.count());
    if (!count) break;
    items = host.mul(items, counts.emplace_back(count));
  }
  Value *most = host.mul(host.value(SmCount, {}, items->type), kWorkersPerSm);
  Value *workers = named(host.min(items, most), "workers");
  for (Op *tape : tapes) {
    Values extents = {workers};
    llvm::append_range(extents, tape->operands());
    tape->setOperands(extents);
    tape->result()->type = tensorType(tape->result()->type.element, extents);
    tape->unset(Attr::PerItem);
    tape->moveBefore(&grid);
  }

  GridBuilder nest(host);
  Maths &b = nest.b;
  Value *worker = nest.add(Parallel, workers, "worker");
  Value *turn = nest.add(For, b.apply(TripCount, {worker, items, workers}), "item");
  turn->name = "turn";
  ValueMap map;
  decodePoint(b, b.add(worker, b.mul(turn, workers)),
              llvm::ArrayRef(variables).take_front(counts.size()), counts, map);
  for (const Variable variable : llvm::drop_begin(variables, counts.size()))
    nest.addLike(For, variable, map);
  copyOps(b, itemOf(grid), map);
  grid.erase();

  for (const Op *tape : tapes)
    for (const ir::Use use : llvm::to_vector(tape->result()->uses())) {
      Access access = Access::of(*use.op);
      access.axes.insert(access.axes.begin(), {worker});
      access.applyTo(*use.op);
    }
}

} // namespace

void giveTapesToWorkers(ir::Kernel &kernel) {
  for (Op *grid : gridsOf(kernel)) {
    llvm::SmallVector<Op *> tapes;
    for (const Value *value : ir::capturedValues(*grid))
      if (value->definedBy(Temp) && value->def()->has(Attr::PerItem)) tapes.push_back(value->def());
    if (!tapes.empty()) dealItems(*grid, tapes);
  }
}

} // namespace tkc::grad
