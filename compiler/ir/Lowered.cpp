#include "ir/Lowered.h"

#include "ir/Access.h"

namespace tkc::ir {

Op *allocOf(const Value *shared) {
  Op *op = shared->def();
  while (op->is(OpKind::Slot) || op->is(OpKind::Subview)) op = op->operand(0)->def();
  return op;
}

Op *channelOf(const Value *address) {
  const Op *owner = allocOf(address);
  return (owner->is(OpKind::Alloc) || owner->is(OpKind::Tmem)) && !owner->operands().empty()
             ? owner->operand(0)->def()
             : nullptr;
}

int64_t slotBytes(const Value *shared) {
  const SharedLayout &layout = *shared->type.sharedLayout;
  return roundUp(layout.bytes(), layout.alignment());
}

Role roleOf(const Op &op) {
  for (const Op *outer = &op; outer; outer = outer->parentOp())
    if (outer->has(Attr::Role)) return RoleSet(outer->integer(Attr::Role)).members().front();
  return Role::Math;
}

bool isUnbounded(const Op &loop) {
  return loop.is(OpKind::While) ||
         (loop.is(OpKind::For) && constantInt(loop.operand(0)) == kUnbounded);
}

Value *tileOf(const Op &op) { return op.results().empty() ? op.operand(1) : op.result(); }

SharedRegion regionOf(const Op &op) {
  SharedRegion region{tileOf(op)->type.shape, Ints(op.integers(Attr::Starts)),
                      Ints(op.integers(Attr::Steps))};
  region.starts.resize(region.shape.size(), 0);
  region.steps.resize(region.shape.size(), 1);
  return region;
}

OpKind combineOf(const Op &op) { return parseOpKind(op.text(Attr::Combine)).value_or(OpKind::Add); }

const Shape &accessShape(const Op &op) {
  return (op.is(OpKind::Load) ? op.result() : op.operands().back())->type.shape;
}

void Carried::setType(const Type &type) const {
  result()->type = type;
  for (const Block *block : loop->blocks()) block->argument(position())->type = type;
}

std::vector<Carried> Carried::all(Op &loop) {
  std::vector<Carried> carried;
  for (size_t i = 0; i < loop.results().size(); ++i) carried.push_back({&loop, i});
  return carried;
}

Carried Carried::add(Op &loop, Value *initial) {
  const Carried carried{&loop, loop.results().size()};
  loop.addOperand(initial);
  loop.addResult(initial->type)->name = initial->name;
  for (Block *block : loop.blocks()) block->addArgument(initial->type)->name = initial->name;
  carried.body().back()->addOperand(carried.argument());
  return carried;
}

Values sourcesOf(const Value *value) {
  Op *op = value->def() ? value->def() : value->block()->parent();
  if (op->is(OpKind::If))
    return {op->body(0).back()->operand(value->index()),
            op->body(1).back()->operand(value->index())};
  const size_t skipped = !value->def() && op->is(OpKind::For);
  if (!isLoop(*op) || value->index() < skipped) return {};
  const Carried carried{op, value->index() - skipped};
  return {carried.next(), carried.initial()};
}

} // namespace tkc::ir
