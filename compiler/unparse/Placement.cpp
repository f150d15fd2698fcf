#include "unparse/Placement.h"

#include "llvm/ADT/STLExtras.h"

namespace tkc::unparse {
namespace {

using ir::OpKind;
using Readers = llvm::SmallVector<const ir::Op *, 4>;

/// One entry for each time that `value` is spelled.
Readers readersOf(const ir::Value *value) {
  Readers readers;
  for (const ir::Use use : value->uses()) {
    if (isRepeated(*use.op))
      llvm::append_range(readers, readersOf(use.op->result()));
    else
      readers.push_back(use.op);
  }
  return readers;
}

bool writes(const ir::Op &op, const ir::Value *tensor) {
  return llvm::any_of(tensor->uses(),
                      [&](ir::Use use) { return use.op->has(ir::kWrites) && op.contains(use.op); });
}

bool takesHints(const ir::Op &op) {
  return op.is(OpKind::Load) || op.is(OpKind::Matmul) || op.is(OpKind::Reduce);
}

/// Whether a branch only chooses between two short expressions of scalars, and changes no variable.
bool isChoice(const ir::Op &branch) {
  constexpr size_t kMostOps = 16;
  if (branch.results().size() != 1 || !branch.result()->type.isScalar() ||
      (!branch.result()->name.empty() && branch.enclosing(OpKind::Grid)))
    return false;
  return llvm::all_of(branch.blocks(), [](const ir::Block *side) {
    return ir::collect(*side).size() <= kMostOps && llvm::all_of(*side, [](const ir::Op &op) {
             return op.has(ir::kTerminator) || (isExpression(op) && !op.is(OpKind::Load));
           });
  });
}

} // namespace

bool onlyMovesUnitDims(const ir::Op &reshape) {
  const auto longDims = [](const ir::Value *value) {
    return llvm::make_filter_range(value->type.shape, [](int64_t extent) { return extent > 1; });
  };
  return llvm::equal(longDims(reshape.operand(0)), longDims(reshape.result()));
}

bool isRunningSum(const ir::Op &scan) {
  const ir::Op *sum = scan.body().back()->operand(0)->definedBy(OpKind::Add);
  const ElementType element = scan.result()->type.element;
  return scan.results().size() == 1 && sum && sum->operands() == scan.body().arguments() &&
         (element == ElementType::F32 || (isInteger(element) && bitWidth(element) >= 32));
}

bool isRepeated(const ir::Op &op) {
  switch (op.kind) {
  case OpKind::Const:
  case OpKind::Splat:
  case OpKind::Broadcast:
  case OpKind::Iota:
  case OpKind::SmCount:
  case OpKind::TripCount: return true;
  case OpKind::Permute: return op.result()->name.empty();
  case OpKind::Reshape: return op.result()->name.empty() && onlyMovesUnitDims(op);
  case OpKind::Add:
    return op.result()->name.empty() && op.operand(0)->definedBy(OpKind::Splat) &&
           op.operand(1)->definedBy(OpKind::Iota);
  default: return false;
  }
}

bool isExpression(const ir::Op &op) {
  if (op.is(OpKind::Scan)) return isRunningSum(op);
  if (op.is(OpKind::If)) return isChoice(op);
  return (op.has(ir::kPure) || op.is(OpKind::Load)) && op.blocks().empty() &&
         !op.is(OpKind::Insert);
}

void Placement::place(const ir::Block &block) {
  int position = 0;
  for (const ir::Op &op : block) positions_[&op] = position++;
  const std::vector<ir::Op *> ops = block.snapshot();
  for (const ir::Op *op : llvm::reverse(ops)) {
    for (const ir::Block *inner : op->blocks()) place(*inner);
    if (!isRepeated(*op)) statements_[op] = statementFor(*op);
  }
}

const ir::Op *Placement::statementFor(const ir::Op &op) const {
  if (!isExpression(op) || !op.hints.empty() || !op.result()->name.empty()) return &op;
  const Readers readers = readersOf(op.result());
  if (readers.size() != 1 || readers[0]->parent() != op.parent()) return &op;
  // A variable changes where its value is made, so that the order of work stays.
  if (readers[0]->is(OpKind::Yield) && !op.parentOp()->is(OpKind::Scan)) return &op;
  const ir::Op *statement = statements_.lookup(readers[0]);
  // A statement's hints apply to all that is in it.
  if (takesHints(op) && !statement->hints.empty() && statement->blocks().empty()) return &op;
  if (op.is(OpKind::Load))
    for (const ir::Op *between = op.next(); between != statement; between = between->next())
      if (writes(*between, op.operand(0))) return &op;
  return statement;
}

bool Placement::isReadAfter(const ir::Value *value, const ir::Op &op) const {
  return llvm::any_of(readersOf(value), [&](const ir::Op *reader) {
    while (reader && reader->parent() != op.parent()) reader = reader->parentOp();
    return reader && positions_.lookup(statements_.lookup(reader)) > positions_.lookup(&op);
  });
}

bool Placement::isReadWithin(const ir::Value *value, const ir::Op &op) {
  return llvm::any_of(readersOf(value),
                      [&](const ir::Op *reader) { return reader != &op && op.contains(reader); });
}

} // namespace tkc::unparse
