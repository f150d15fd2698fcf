#include "passes/analysis/Dependences.h"

namespace tkc::passes {
namespace {

using enum OpKind;

/// Something that ops take turns on: a tensor, a buffer, one end of a channel, or the console.
using Resource = std::pair<const void *, bool>;
using Touch = llvm::function_ref<void(Resource resource, bool changes)>;

/// A loader's channel is one resource, so a slot is filled only after the last was freed, and one
/// stage is always enough. The ends of any other are apart, since the same warps work at both.
Resource endOf(const Op &channel, bool producer) {
  return {&channel, producer && !channel.has(Attr::Loader)};
}

void touches(const Op &op, Touch touch) {
  if (ir::isAccess(op)) touch({op.operand(0), false}, !op.is(Load));
  if (op.is(Print) || op.is(Assert)) touch({&ir::info(Print), false}, true);
  if (op.is(Acquire) || op.is(Commit)) touch(endOf(*op.operand(0)->def(), true), true);
  if (op.is(Receive)) touch(endOf(*op.operand(0)->def(), true), false);
  if (op.is(Receive) || op.is(Release)) touch(endOf(*op.operand(0)->def(), false), true);
  if (op.is(Fence)) touch({&ir::info(Fence), false}, true);
  if (op.is(Copy) || op.is(Commit)) touch({&ir::info(Fence), false}, false);
  if (op.is(Slot) || op.is(Subview)) return;
  for (const Value *operand : op.operands()) {
    if (!operand->type.isShared()) continue;
    const bool writes = op.has(ir::kWrites);
    const Op *channel = ir::channelOf(operand);
    touch(channel ? endOf(*channel, writes) : Resource{ir::allocOf(operand), false}, writes);
  }
}

} // namespace

Values inputsOf(const Op &op) {
  Values inputs(op.operands());
  llvm::append_range(inputs, ir::capturedValues(op));
  return inputs;
}

Dependences::Dependences(const Block &block) : ops(block.snapshot()), before(ops.size()) {
  struct History {
    std::optional<size_t> change;
    llvm::SmallVector<size_t> reads;
  };
  llvm::DenseMap<std::pair<const void *, int>, History> histories;
  llvm::SmallVector<size_t> owed; // A task must not wait while it owes another a tile.
  for (size_t position = 0; position < ops.size(); ++position) {
    const Op &op = *ops[position];
    positions[&op] = position;
    const auto follow = [&](size_t earlier) {
      if (earlier != position && !llvm::is_contained(before[position], earlier))
        before[position].push_back(earlier);
    };
    for (const Value *input : inputsOf(op))
      if (input->def() && input->block() == &block) follow(positions.at(input->def()));
    if (op.is(Commit) && op.operand(0)->def()->has(Attr::Warps)) owed.push_back(position);
    if (op.is(Receive) || !op.blocks().empty()) llvm::for_each(owed, follow);
    const auto touch = [&](Resource resource, bool changes) {
      History &history = histories[{resource.first, resource.second}];
      if (history.change) follow(*history.change);
      if (!changes) return history.reads.push_back(position);
      llvm::for_each(history.reads, follow);
      history = {position};
    };
    touches(op, touch);
    for (const Block *inner : op.blocks())
      ir::walk(*inner, [&](const Op &nested) { touches(nested, touch); });
  }
}

} // namespace tkc::passes
