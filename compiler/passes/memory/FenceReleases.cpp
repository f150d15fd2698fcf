#include "passes/memory/FenceReleases.h"

#include "passes/analysis/Dependences.h"

namespace tkc::passes {
namespace {

using enum OpKind;

bool reads(const Op &op, const Op *channel) {
  if (op.is(Read)) return ir::channelOf(op.operand(0)) == channel;
  return llvm::any_of(op.blocks(), [&](const Block *block) {
    return llvm::any_of(*block, [&](const Op &inner) { return reads(inner, channel); });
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

} // namespace

void fenceReleases(const GridContext &grid) {
  for (Op *release : ir::collect(grid.body(), Release)) {
    const Op *channel = release->operand(0)->def(), *last = release->previous();
    if (release->has(Attr::Issuer) ||
        llvm::none_of(channel->result()->uses(), [](ir::Use use) { return use.op->is(BulkLoad); }))
      continue;
    while (last && !reads(*last, channel)) last = last->previous();
    if (last && !isAwaited(grid, *last, *release)) Builder(release).create(Fence);
  }
}

} // namespace tkc::passes
