#include "analysis/Origins.h"
#include "analysis/Effects.h"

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
  if (value->type.isTile()) set |= kData;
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
  if (op.is(OpKind::Parallel)) return of(op.operand(0)) & kData;
  if (!op.is(OpKind::For) && !op.is(OpKind::If)) return 0;
  const Set exit = op.has(Attr::Exits) ? of(op.body().argument(1)) : 0;
  return of(op.operand(0)) | (exit & kVariables) | (exit & kData ? kDataExit : 0);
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
  Set shared = steering(op) | (inputs(op) & kVariables);
  if (shared & kDataExit) shared ^= kDataExit, shared |= kData;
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
    if (touchesWrittenElements(op)) set |= kData;
    for (const Value *result : op.results()) add(result, set);
  }
}

} // namespace tkc::passes
