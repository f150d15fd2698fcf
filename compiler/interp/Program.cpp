#include "interp/Program.h"

namespace tkc::interp {
namespace {

/// The iteration number itself, or what the start of the block computes from it.
const ir::Value *findVariable(const ir::Op &loop) {
  const auto isNamed = [&](const ir::Value *value) {
    return !value->name.empty() && value->name == loop.text(ir::Attr::Variable);
  };
  const ir::Block &body = *loop.blocks().back();
  for (const ir::Value *argument : body.arguments())
    if (argument->type.isScalar() && isNamed(argument)) return argument;
  for (const ir::Op &op : body)
    if (op.results().size() == 1 && op.result()->type.isScalar() && isNamed(op.result()))
      return op.result();
  return nullptr;
}

} // namespace

Program::Program(const ir::Op &grid) : captured_(ir::capturedValues(grid)) {
  slotsOf(captured_);
  body_ = prepare(grid.body());
}

Slots Program::slotsOf(llvm::ArrayRef<ir::Value *> values) {
  Slots slots;
  for (const ir::Value *value : values) {
    slots.push_back(slots_.try_emplace(value, slots_.size()).first->second);
    if (value->type.isTile()) lastUse_[value] = current_.lookup(value->block());
  }
  return slots;
}

Body Program::prepare(const ir::Block &block) {
  Body body = {slotsOf(block.arguments())};
  for (const ir::Op &op : block) {
    current_[&block] = body.steps.size();
    Step step = {&op, slotsOf(op.operands()), slotsOf(op.results())};
    for (const ir::Block *inner : op.blocks()) step.bodies.push_back(prepare(*inner));
    if (op.is(ir::OpKind::Load) || op.is(ir::OpKind::Store) || op.is(ir::OpKind::Atomic))
      step.access = ir::Access::of(op);
    if (op.has(ir::Attr::Variable) && !op.blocks().empty()) step.variable = findVariable(op);
    body.steps.push_back(std::move(step));
  }
  const auto markDeaths = [&](llvm::ArrayRef<ir::Value *> values) {
    for (const ir::Value *value : values)
      if (value->type.isTile()) body.steps[lastUse_.at(value)].dying.push_back(slotOf(value));
  };
  markDeaths(block.arguments());
  for (const ir::Op &op : block) markDeaths(op.results());
  return body;
}

} // namespace tkc::interp
