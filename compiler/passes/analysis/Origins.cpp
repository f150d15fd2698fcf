#include "passes/analysis/Origins.h"

namespace tkc::passes {

Origins::Origins(const GridContext &grid) : grid_(grid) {
  for (auto [index, parallel] : llvm::enumerate(grid.variables()))
    add(parallel->body().argument(0), variable(index));
  do {
    changed_ = false;
    visit(grid.body());
  } while (changed_);
}

void Origins::add(const Value *value, Set set) {
  if (value->type.isTile()) set |= kMath;
  Set &known = sets_[value];
  changed_ |= (known | set) != known;
  known |= set;
}

Origins::Set Origins::inputs(const Op &op) const {
  Set set = 0;
  for (const Value *operand : op.operands()) set |= of(operand);
  for (const Value *captured : ir::capturedValues(op)) set |= of(captured);
  return set;
}

Origins::Set Origins::steering(const Op &op) const {
  if (op.is(OpKind::While)) return of(op.body().back()->operand(0));
  if (op.is(OpKind::Parallel)) return of(op.operand(0)) & kMath;
  return op.is(OpKind::For) || op.is(OpKind::If) ? of(op.operand(0)) : 0;
}

Origins::Set Origins::control(const Op &op) const {
  Set set = 0;
  for (const Op *outer = op.parentOp(); outer != grid_.op; outer = outer->parentOp())
    set |= steering(*outer);
  return set;
}

void Origins::visitNested(Op &op) {
  if (ir::isLoop(op))
    for (const Carried carried : Carried::all(op))
      for (const Block *block : op.blocks())
        add(block->argument(carried.position()), of(carried.initial()) | of(carried.next()));
  for (const Block *block : op.blocks()) visit(*block);
  if (op.results().empty()) return;
  // The op moves as a whole, so each result counts every variable that any part of it uses.
  const Set shared = steering(op) | (inputs(op) & kVariables);
  for (const Value *result : op.results()) {
    add(result, shared);
    if (ir::isLoop(op))
      add(result, of(Carried{&op, result->index()}.argument()));
    else
      for (const Block *block : op.blocks())
        add(result, of(block->back()->operand(result->index())));
  }
}

void Origins::visit(const Block &block) {
  for (Op &op : block) {
    if (!op.blocks().empty()) {
      visitNested(op);
      continue;
    }
    Set set = inputs(op);
    if (ir::isAccess(op) && grid_.writes(op.operand(0))) set |= kMath;
    for (const Value *result : op.results()) add(result, set);
  }
}

} // namespace tkc::passes
