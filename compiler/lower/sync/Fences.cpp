// TMA and asynchronous MMAs reach shared memory through the async proxy, which a barrier alone does
// not order with ordinary accesses.
#include "analysis/Slice.h"
#include "lower/sync/Derivations.h"

namespace tkc::passes {
namespace {

using enum OpKind;

bool reads(const Op &op, const Op *channel) {
  return ir::isOrHolds(op, [&](const Op &each) {
    return each.is(Read) && ir::channelOf(each.operand(0)) == channel;
  });
}

/// Whether a warp must have the tiles of `last`, and so of every earlier read, before it gets to
/// `release`. Only ops that the assembler keeps in order count; it may put arithmetic off.
bool isAwaited(const GridContext &grid, const Op &last, const Op &release) {
  llvm::SmallPtrSet<const Value *, 16> made;
  if (last.is(Read)) made.insert(last.result());
  for (const Op *op = last.next(); op != &release; op = op->next()) {
    if (op->is(Fence) || (op->is(Barrier) && op->integer(Attr::Threads) > kLanes)) return true;
    if (op->is(Read)) made.insert(op->result());
    if (llvm::none_of(inputsOf(*op), [&](const Value *input) { return made.contains(input); }))
      continue;
    if ((op->is(Mma) && grid.mma().async) ||
        llvm::is_contained({Write, TmemWrite, Store, Atomic}, op->kind))
      return true;
    made.insert_range(op->results());
  }
  return false;
}

/// For each buffer, the roles that read it through the async proxy.
llvm::DenseMap<const Op *, ir::RoleSet> asyncReaders(const GridContext &grid) {
  llvm::DenseMap<const Op *, ir::RoleSet> readers;
  ir::walk(grid.body(), [&](const Op &op) {
    if (!op.is(Mma) && !op.is(Issue) && !op.is(TmaStore)) return;
    for (const Value *operand : op.operands())
      if (operand->type.isShared()) {
        ir::RoleSet &roles = readers[ir::allocOf(operand)];
        roles = roles | ir::roleOf(op);
      }
  });
  return readers;
}

/// Writes that are sent on together share a fence, after the last of them.
Op *lastOfBatch(Op &write) {
  const Value *address = write.operand(0);
  const Op *channel = ir::channelOf(address);
  Op *last = &write;
  if (channel && joinsTasks({*channel}))
    while (!last->next()->has(ir::kTerminator) &&
           (!last->next()->is(Commit) || last->next()->operand(0) != channel->result()))
      last = last->next();
  else if (ir::allocOf(address)->has(Attr::Outgoing))
    for (Op *op = write.next(); !op->is(TmaStore) && !op->is(Read) && !op->has(ir::kTerminator);
         op = op->next())
      if (!op->has(ir::kPure)) last = op;
  return last;
}

void fenceAfter(Op &op) {
  if (op.is(Fence)) return;
  Op *fence = Builder::after(&op).create(Fence);
  if (op.has(Attr::Role)) fence->set(Attr::Role, op.integer(Attr::Role));
}

} // namespace

void fenceWrites(const GridContext &grid) {
  const llvm::DenseMap<const Op *, ir::RoleSet> readers = asyncReaders(grid);
  // A cp.async has not landed when its thread goes on, so there the reader fences, after its wait.
  llvm::DenseMap<const Op *, ir::RoleSet> fenceOnReceipt;
  for (Op *op : ir::collect(grid.body())) {
    if (!op->is(Write) && !op->is(Copy)) continue;
    const Value *address = op->is(Write) ? op->operand(0) : op->operands().back();
    const auto found = readers.find(ir::allocOf(address));
    if (found == readers.end()) continue;
    if (!op->has(Attr::Async)) {
      fenceAfter(op->is(Write) ? *lastOfBatch(*op) : *op);
      continue;
    }
    ir::RoleSet &roles = fenceOnReceipt[ir::channelOf(address)];
    roles = roles | found->second;
  }
  for (Op *receive : ir::collect(grid.body(), Receive))
    if (fenceOnReceipt.lookup(receive->operand(0)->def()).contains(ir::roleOf(*receive)))
      fenceAfter(*receive);
}

void fenceReleases(const GridContext &grid) {
  for (Op *release : ir::collect(grid.body(), Release)) {
    const Op *channel = release->operand(0)->def(), *last = release->previous();
    if (ir::isMarked(*release, Role::Issuer) ||
        llvm::none_of(channel->result()->uses(), [](ir::Use use) { return use.op->is(TmaLoad); }))
      continue;
    while (last && !reads(*last, channel)) last = last->previous();
    if (last && !isAwaited(grid, *last, *release)) Builder(release).create(Fence);
  }
}

} // namespace tkc::passes
