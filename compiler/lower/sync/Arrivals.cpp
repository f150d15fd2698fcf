// An mbarrier's phase ends when a fixed number of warps have arrived, and all the bytes that were
// announced to it have landed.
#include "lower/async/Channels.h"
#include "lower/sync/Derivations.h"

namespace tkc::passes {
namespace {

using enum OpKind;

Ints arrivalsOf(const GridContext &grid, ChannelOp channel) {
  const auto warps = [&](Role role) {
    return warpsOf(grid, role) / (role == Role::Math ? channel.groups() : 1);
  };
  int64_t releases = 0;
  for (const Role role : channel.consumers().members()) {
    const bool servesPair = role == Role::Issuer && channel.paired();
    releases += warps(role) * channel.ctas() / (servesPair ? 2 : 1);
  }
  const int64_t senders = channel.paired() && channel.producer() == Role::Math ? 2 : 1;
  return {channel.hasLeader() ? 1 : senders * warps(channel.producer()), releases};
}

void announce(Op &op, int64_t bytes) { op.set(Attr::Bytes, op.integer(Attr::Bytes) + bytes); }

} // namespace

void countArrivals(const GridContext &grid) {
  if (runsInStep(grid)) return;
  // Bytes that only a branch sends are announced there, by its first box.
  llvm::DenseMap<std::pair<const Block *, const Value *>, Op *> firstBoxes;
  ir::walk(grid.body(), [&](Op &op) {
    if (op.is(Channel)) {
      op.set(Attr::Arrivals, arrivalsOf(grid, {op}));
    } else if (op.is(TmaLoad)) {
      const ir::TmaOp box{op};
      Op *commit = userOf(box.slot(), Commit);
      Op *first = firstBoxes.try_emplace({op.parent(), box.slot()}, &op).first->second;
      announce(commit->parent() == op.parent() ? *commit : *first, box.deliveredBytes());
    } else if (op.is(Copy) && op.has(Attr::Async)) {
      userOf(ir::slotOf(op.operands().back()), Commit)->set(Attr::Async, 1);
    } else if (op.is(Write) && op.has(Attr::Spread) && ir::channelOf(op.operand(0))) {
      announce(*userOf(ir::slotOf(op.operand(0)), Commit), tileBytes(op.operand(0)->type));
    }
  });
}

} // namespace tkc::passes
