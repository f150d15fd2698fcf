#include "lower/async/OverlappedSlots.h"

#include "ir/Mma.h"
#include "lower/async/Channels.h"
#include "lower/pipeline/Opportunities.h"
#include "targets/Fragments.h"

namespace tkc::passes {
namespace {

using enum OpKind;

/// Each of these columns takes a register in every thread, until the rest are read.
constexpr int64_t kMostOverlap = 64;

/// The read of the channel's result, if there is just one, and it is the last use of the slot.
Op *onlyRead(const Op &channel) {
  Op *read = nullptr;
  for (Op *op = userOf(channel.result(), Receive); op != userOf(channel.result(), Release);
       op = op->next()) {
    bool uses = false, reads = false;
    ir::walk(*op, [&](const Op &inner) {
      if ((!inner.is(TmemRead) && !inner.is(TmemWrite)) ||
          ir::channelOf(inner.operand(0)) != &channel)
        return;
      uses = true;
      reads |= inner.is(TmemRead);
    });
    if ((uses && read) || (reads && !op->is(TmemRead))) return nullptr;
    if (reads) read = op;
  }
  return read;
}

} // namespace

std::optional<int64_t> overlapToFit(const GridContext &grid, const Op &channel, int64_t spare) {
  const int64_t columns = channel.integer(Attr::Columns);
  if (columns <= spare) return 0;
  const int64_t overlap = roundUp(columns - spare, kColumnAlignment);
  const Op *read = overlap <= std::min(kMostOverlap, columns / 2) ? onlyRead(channel) : nullptr;
  // In a loop the MMAs may be issued ahead, and groups with barriers of their own would not wait
  // for each other's edges.
  if (!read || enclosingLoop(*read) || !whyNotStagger(grid)) return std::nullopt;
  const MmaTiling tiling = ir::tilingOf(*read);
  const int64_t own = tiling.strips * tiling.columns;
  if (tiling.rows != grid.mma().rows || own % kColumnAlignment != 0 || own < overlap)
    return std::nullopt;
  return overlap;
}

void overlapSlots(const GridContext &grid, Op &channel, int64_t overlap) {
  channel.set(Attr::Overlap, overlap);
  Op *read = onlyRead(channel);
  const std::string name = stemOf(*channel.result()) + "_edge";
  Op *ring =
      ChannelDeclarer(grid).channel(name, Role::Issuer, mathEnd({channel}), channel.location);
  lendColumns(channel, *ring);
  for (const OpKind kind : {Acquire, Commit})
    ir::setRole(*Builder::after(userOf(channel.result(), kind)).create(kind, ring->result()),
                Role::Issuer);
  Builder::after(userOf(channel.result(), Receive)).create(Receive, ring->result());

  MmaTiling tiling = ir::tilingOf(*read);
  tiling.slabs = tiling.strips = 1;
  tiling.columns = overlap;
  const Type type =
      Type::tile(read->result()->type.element, {tiling.allRows(), tiling.allColumns()})
          .withLayout(accumulatorLayout(grid.mma(), tiling));
  // A release ends the reads that are put off to their use, so it goes before all of those.
  Op *first = read;
  while (first->previous()->is(TmemRead)) first = first->previous();
  Builder b(first);
  Op *edge = b.create(TmemRead, read->operand(0), type);
  edge->attrs = read->attrs;
  edge->set(Attr::Overlap, overlap).result()->name = name;
  b.create(Release, ring->result());
  read->addOperand(edge->result());
}

} // namespace tkc::passes
