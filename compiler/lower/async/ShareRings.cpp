// Lets loops that follow one another take their tiles through one ring, which can then be as deep
// as if there were one loop.
//
//   for j { acquire %a ... release %a }        for j { acquire %a ... release %a }
//   for k { acquire %b ... release %b }   =>   for k { acquire %a ... release %a }
//
// Every step of the one ring must stand before every step of the other. Each role then still meets
// the slots in the order in which they are filled. A ring with steps both inside and outside a loop
// may be filled an iteration before it is read, so it counts as busy all through that loop.
//
// Needs: steps that will not move again, but for whole iterations of loads. Ensures: nothing more.
#include "lower/async/ShareRings.h"

#include "lower/Lowerings.h"

namespace tkc::passes {
namespace {

using enum OpKind;

struct Ring {
  Op *channel = nullptr;
  Values buffers, tensors;
  llvm::SmallVector<const Op *> acquires;
  const Op *firstStep = nullptr, *lastStep = nullptr;
  int64_t first = 0, last = 0; ///< Where it is busy, in the order of the text.
};

/// The outermost loop round `step` that does not hold `other`, if there is one.
const Op *loopWithout(const Op &step, const Op *other) {
  const Op *found = nullptr;
  for (const Op *loop = enclosingLoop(step); loop && !loop->contains(other);
       loop = enclosingLoop(*loop))
    found = loop;
  return found;
}

/// By their first steps.
std::vector<Ring> ringsOf(const GridContext &grid, llvm::ArrayRef<Op *> channels) {
  llvm::DenseMap<const Op *, Ring> rings;
  for (Op *channel : channels)
    if (ChannelOp{*channel}.loads()) rings[channel].channel = channel;
  llvm::SmallVector<const Op *> order;
  llvm::DenseMap<const Op *, int64_t> positions;
  int64_t now = 0;
  ir::walk(grid.body(), [&](const Op &op) {
    positions[&op] = ++now;
    if (op.is(TmaLoad) || op.is(Copy)) {
      const bool byTma = op.is(TmaLoad);
      const auto filled =
          rings.find(ir::channelOf(byTma ? ir::TmaOp{op}.shared() : op.operands().back()));
      if (filled != rings.end())
        filled->second.tensors.push_back(byTma ? ir::TmaOp{op}.tensor() : op.operand(0));
    }
    const auto found = op.operands().empty() ? rings.end() : rings.find(op.operand(0)->def());
    if (found == rings.end()) return;
    Ring &ring = found->second;
    if (op.is(Alloc)) return ring.buffers.push_back(op.result());
    if (op.is(Acquire)) ring.acquires.push_back(&op);
    if (std::exchange(ring.lastStep, &op)) return;
    ring.firstStep = &op;
    order.push_back(ring.channel);
  });
  std::vector<Ring> all;
  for (const Op *channel : order) {
    Ring &ring = all.emplace_back(rings[channel]);
    const Op *opening = loopWithout(*ring.firstStep, ring.lastStep),
             *closing = loopWithout(*ring.lastStep, ring.firstStep);
    ring.first = positions.at(opening ? opening : ring.firstStep);
    ring.last = positions.at(closing ? closing->body().back() : ring.lastStep);
  }
  return all;
}

std::optional<int64_t> pinnedStages(const Ring &ring) {
  if (!ring.channel->has(Attr::PinnedBy)) return std::nullopt;
  return ring.channel->integer(Attr::MaxStages);
}

bool areAlike(const Ring &a, const Ring &b) {
  const auto protocol = [](const Ring &ring) {
    auto attrs = ring.channel->attrs;
    llvm::erase_if(attrs, [](const auto &attr) {
      return llvm::is_contained(
          {Attr::Stages, Attr::MaxStages, Attr::PerItem, Attr::PinnedBy, Attr::Site}, attr.first);
    });
    return attrs;
  };
  const std::optional<int64_t> asked = pinnedStages(a), other = pinnedStages(b);
  return protocol(a) == protocol(b) && (!asked || !other || asked == other) &&
         llvm::equal(a.buffers, b.buffers, [](const Value *x, const Value *y) {
           return x->type == y->type && x->def()->attrs == y->def()->attrs;
         });
}

/// Whether `load-ahead` could move the loads of `a` past those of `b`.
bool mayOvertake(const Ring &a, const Ring &b) {
  return llvm::any_of(a.acquires, [&](const Op *acquire) {
    const Op *loop = enclosingLoop(*acquire);
    return loop && llvm::any_of(b.acquires, [&](const Op *other) { return loop->contains(other); });
  });
}

bool shareBlock(const Ring &a, const Ring &b) {
  return llvm::any_of(a.acquires, [&](const Op *acquire) {
    return llvm::any_of(b.acquires,
                        [&](const Op *other) { return other->parent() == acquire->parent(); });
  });
}

bool canShare(const GridContext &grid, const Ring &earlier, const Ring &later) {
  // What an item loads once should not wait behind other loads. A tile of the same tensor as a
  // loop's is an exception: it is taken to be a peeled iteration of that loop.
  const bool once[] = {earlier.channel->has(Attr::PerItem), later.channel->has(Attr::PerItem)};
  const bool peeled = once[0] != once[1] && !later.tensors.empty() &&
                      llvm::is_contained(earlier.tensors, later.tensors.front());
  if ((once[0] || once[1]) && !peeled) return false;
  if (grid.schedule.loadsAhead && (mayOvertake(earlier, later) || mayOvertake(later, earlier)))
    return false;
  return earlier.last < later.first && areAlike(earlier, later);
}

void merge(Ring &into, const Ring &from) {
  Op &channel = *into.channel;
  const Op &pinned = pinnedStages(into) ? channel : *from.channel;
  const int64_t most =
      pinned.has(Attr::PinnedBy)
          ? pinned.integer(Attr::MaxStages)
          : std::max(channel.integer(Attr::MaxStages), from.channel->integer(Attr::MaxStages));
  if (pinned.has(Attr::PinnedBy)) channel.set(Attr::PinnedBy, pinned.integer(Attr::PinnedBy));
  channel.set(Attr::MaxStages, most)
      .set(Attr::Stages,
           std::max(channel.integer(Attr::Stages), from.channel->integer(Attr::Stages)));
  channel.unset(Attr::PerItem);
  for (auto [kept, dropped] : llvm::zip(into.buffers, from.buffers))
    dropped->def()->replaceWith(kept);
  from.channel->replaceWith(channel.result());
  llvm::append_range(into.acquires, from.acquires);
  into.last = from.last;
}

} // namespace

void mergeRings(const GridContext &grid, llvm::ArrayRef<Op *> channels, bool withinIteration) {
  std::vector<Ring> kept;
  for (const Ring &ring : ringsOf(grid, channels)) {
    const auto earlier = llvm::find_if(kept, [&](const Ring &other) {
      return canShare(grid, other, ring) && (withinIteration || !shareBlock(other, ring));
    });
    if (earlier == kept.end())
      kept.push_back(ring);
    else
      merge(*earlier, ring);
  }
}

void shareRings(GridContext &grid) {
  if (grid.schedule.tasks == 1) mergeRings(grid, ir::collect(grid.body(), Channel), false);
}

} // namespace tkc::passes
