#include "grad/Points.h"

#include "analysis/Liveness.h"

namespace tkc::grad {

std::pair<Points, std::vector<Op *>> Points::copyOf(Op &grid, llvm::ArrayRef<size_t> numbers) {
  ValueMap map;
  Op *copy = Builder(&grid).clone(grid, map);
  std::vector<Op *> all = writesIn(copy->body()), kept;
  for (const size_t number : numbers) kept.push_back(std::exchange(all[number], nullptr));
  for (Op *write : all)
    if (write) write->erase();
  removeDeadCode(copy->body());
  return {{copy, {}, variablesOf(*copy), &itemOf(*copy)}, kept};
}

void Points::cancelTerms() const {
  for (Op *op : ir::collect(*body)) {
    if (!ir::isAccess(*op) && !op->is(Splat)) continue;
    for (size_t position = 0; position < op->operands().size(); ++position) {
      Value *index = op->operand(position);
      if (index->type != Type::scalar(ElementType::I32) ||
          !(index->definedBy(Add) || index->definedBy(Sub)))
        continue;
      Maths b(op);
      op->setOperand(position, named(emit(b, plus({}, formOf(index))), index->name));
    }
  }
}

void Points::discard() const {
  ir::walk(grid->body(), [](Op &op) { op.setOperands({}); });
  grid->erase();
}

void Points::rebuild() {
  Builder host(grid);
  GridBuilder nest(host);
  ValueMap map;
  if (outer.empty()) nest.add(Parallel, nest.b.i32(1), "_");
  for (Variable &variable : outer)
    variable.op = nest.addLike(Parallel, variable, map)->block()->parent();
  for (Variable &variable : inner)
    variable.op = nest.addLike(For, variable, map)->block()->parent();
  copyOps(nest.b, *body, map);
  discard();
  grid = nest.grid;
  body = &nest.b.block();
  simplifyGrid(*grid);
}

std::pair<Value *, Value *> boundsOf(Maths &b, Variable variable) {
  if (const Op *range = variable.range()) return {range->operand(0), range->operand(1)};
  return {b.i32(0), b.mul(variable.count(), variable.size())};
}

void setRange(Maths &b, Variable variable, Maths::Term start, Value *stop) {
  variable.op->setOperand(0, b.apply(TripCount, {start, stop, variable.size()}));
}

} // namespace tkc::grad
