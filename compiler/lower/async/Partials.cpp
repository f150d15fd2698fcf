#include "lower/async/Partials.h"
#include "analysis/Liveness.h"
#include "lower/async/Channels.h"

namespace tkc::passes {
namespace {

using enum OpKind;
/// One reduction's way through shared memory.
struct Partial {
  Op *write, *read;
};
using Batch = llvm::SmallVector<Partial, 2>;

/// Moves the batch's reads, and the arithmetic on them, past the write of `next`, if nothing else
/// before it needs them.
bool join(Batch &batch, const Partial &next) {
  constexpr size_t kLargestBatch = 8;
  if (batch.size() == kLargestBatch || next.write->parent() != batch.front().read->parent())
    return false;
  llvm::SmallPtrSet<const Value *, 16> waiting;
  for (const Partial &partial : batch) waiting.insert(partial.read->result());
  const auto waits = [&](const Value *value) { return waiting.contains(value); };
  llvm::SmallVector<Op *> delayed;
  for (Op *op = batch.back().read->next(); op != next.read; op = op->next()) {
    if (llvm::none_of(op->operands(), waits) && llvm::none_of(ir::capturedValues(*op), waits))
      continue;
    if (!op->has(ir::kPure)) return false;
    waiting.insert_range(op->results());
    delayed.push_back(op);
  }
  for (const Partial &partial : batch) partial.read->moveBefore(next.read);
  for (Op *op : llvm::reverse(delayed)) op->moveAfter(next.read);
  batch.push_back(next);
  return true;
}

void sendToCluster(const GridContext &grid, const Batch &batch) {
  const Schedule &schedule = grid.schedule;
  const bool repeats = enclosingLoop(*batch.front().write) != nullptr;
  const std::string name = describe(batch.front().write->operand(1));
  ChannelDeclarer declarer(grid);
  Builder sender(batch.front().write), reader(batch.front().read);
  Op *channel = declarer.channel(name, Role::Math, Role::Math, sender.location);
  channel->set(Attr::Multicast, schedule.spread).set(Attr::Leader, 1);
  channel->set(repeats ? Attr::Stages : Attr::Once, repeats ? 2 : 1);
  Value *empty = takeSlot(sender, Acquire, *channel), *full = takeSlot(reader, Receive, *channel);
  for (const auto [write, read] : batch) {
    Value *buffer = declarer.buffer(*channel, write->operand(0)->type, describe(write->operand(1)));
    write->setOperand(0, addressIn(sender, buffer, empty));
    read->setOperand(0, addressIn(reader, buffer, full));
  }
  Builder sent = Builder::after(batch.back().write), done = Builder::after(batch.back().read);
  giveUpSlot(sent, empty);
  if (repeats) giveUpSlot(done, full);
}

} // namespace

void batchPartials(const GridContext &grid) {
  std::vector<Batch> batches;
  for (Op *read : ir::collect(grid.body(), Read)) {
    if (!read->has(Attr::Partial)) continue;
    const Partial partial{userOf(read->operand(0), Write), read};
    if (batches.empty() || !join(batches.back(), partial)) batches.push_back({partial});
  }
  const auto inWords = [](const Partial &partial) {
    return bitWidth(partial.read->result()->type.element) == 32;
  };
  for (const Batch &batch : batches)
    if (grid.schedule.spread > 1 && llvm::all_of(batch, inWords)) sendToCluster(grid, batch);
  if (grid.schedule.spread > 1) removeDeadCode(grid.body());
}

} // namespace tkc::passes
