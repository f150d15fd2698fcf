#include "analysis/Dependences.h"

#include "analysis/Effects.h"
#include "analysis/Slice.h"

#include "llvm/ADT/Sequence.h"

namespace tkc::passes {
namespace {

using enum OpKind;

/// Something that ops use one after another: a tensor, a buffer, one end of a channel, or the
/// console. The flag tells a channel's producing end from its consuming one.
using Resource = std::pair<const void *, bool>;
using UseResource = llvm::function_ref<void(Resource resource, bool changes)>;

/// A channel of loads is one resource, so a slot is filled only after the last was freed, and one
/// stage is always enough. The ends of any other are apart, since the same warps work at both.
Resource endOf(ChannelOp channel, bool producer) {
  return {&channel.op, producer && !channel.loads()};
}

void forEachResource(const Op &op, UseResource use) {
  if (touchesWrittenElements(op)) use({op.operand(0), false}, !op.is(Load));
  if (op.is(Print) || op.is(Assert)) use({&ir::info(Print), false}, true);
  if (op.is(Acquire) || op.is(Commit)) use(endOf(ChannelOp::of(op), true), true);
  if (op.is(Receive)) use(endOf(ChannelOp::of(op), true), false);
  if (op.is(Receive) || op.is(Release)) use(endOf(ChannelOp::of(op), false), true);
  if (op.is(Slot) || op.is(Subview)) return;
  for (const Value *operand : op.operands()) {
    if (!operand->type.isShared()) continue;
    const bool writes = op.has(ir::kWrites);
    const Op *channel = ir::channelOf(operand);
    use(channel ? endOf({*channel}, writes) : Resource{ir::allocOf(operand), false}, writes);
  }
}

} // namespace

Dependences::Dependences(const Block &block) : ops(block.snapshot()), before(ops.size()) {
  struct History {
    std::optional<size_t> change;
    llvm::SmallVector<size_t> reads;
  };
  llvm::DenseMap<std::pair<const void *, int>, History> histories;
  llvm::SmallVector<size_t> owed; // A task must not wait while it owes another a tile.
  std::optional<size_t> awaited;  // Nothing moves above a wait for another grid's items.
  for (size_t position = 0; position < ops.size(); ++position) {
    const Op &op = *ops[position];
    positions[&op] = position;
    const auto follow = [&](size_t earlier) {
      if (earlier != position && !llvm::is_contained(before[position], earlier))
        before[position].push_back(earlier);
    };
    for (const Value *input : inputsOf(op))
      if (input->def() && input->block() == &block) follow(positions.at(input->def()));
    if (awaited) follow(*awaited);
    if (op.is(AwaitCount)) awaited = position;
    if (op.is(CountItem)) llvm::for_each(llvm::seq(position), follow);
    if (op.is(Commit) && joinsTasks(ChannelOp::of(op))) owed.push_back(position);
    if (op.is(Receive) || !op.blocks().empty()) llvm::for_each(owed, follow);
    const auto use = [&](Resource resource, bool changes) {
      History &history = histories[{resource.first, resource.second}];
      if (history.change) follow(*history.change);
      if (!changes) return history.reads.push_back(position);
      llvm::for_each(history.reads, follow);
      history = {position};
    };
    ir::walk(op, [&](const Op &each) { forEachResource(each, use); });
  }
}

} // namespace tkc::passes
