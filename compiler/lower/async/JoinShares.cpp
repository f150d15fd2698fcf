// Adds up the shares of a sum through the shared memory of a cluster. Each warp sends its part to
// the CTA that owns that warp, which adds the parts in a fixed order, and alone writes the results.
//
//   %sum = sum_shares %own      =>     acquire; send_share %slot, %own; commit
//                                      receive; %sum = sum_shares %slot
//
// The CTAs own the warps in turn, which spreads the traffic. If one warp needs another's results,
// the first CTA owns them all.
//
// Needs: exchanges through shared memory. Ensures: each `sum_shares` has its {owners}.
#include "analysis/Effects.h"
#include "lower/Lowerings.h"
#include "lower/async/Channels.h"

namespace tkc::passes {
namespace {

using enum OpKind;

bool warpsEndApart(const Op &sum) {
  llvm::SmallPtrSet<const Value *, 4> written;
  bool apart = true;
  const auto visit = [&](const Op &op) {
    apart &= !op.is(Write) && !op.is(Mma) &&
             (!touchesWrittenElements(op) || written.insert(op.operand(0)).second);
  };
  for (const Op *op = &sum; op; op = op->next()) {
    apart &= !ir::isLoop(*op);
    ir::walk(*op, visit);
  }
  return apart;
}

} // namespace

void joinShares(GridContext &grid) {
  const std::vector<Op *> sums = ir::collect(grid.body(), SumShares);
  if (sums.empty()) return;
  const int64_t shares = sums.front()->integer(Attr::Shares),
                owners = warpsEndApart(*sums.front()) ? shares : 1;
  ChannelDeclarer declarer(grid);
  Builder b(sums.front());
  Op *channel = declarer.channel("shares", Role::Math, Role::Math, b.location);
  channel->set(Attr::Once, 1);
  Value *empty = takeSlot(b, Acquire, *channel);
  Values buffers;
  for (const Op *sum : sums) {
    const Type &tile = sum->result()->type;
    const Shape words = {ceilDiv(grid.schedule.warps, owners) * shares *
                             roundUp(tile.layout->registers(), 4),
                         kLanes};
    buffers.push_back(
        declarer.buffer(*channel, Type::shared(tile.element, SharedLayout::forTile(words, 32, 1)),
                        describe(sum->operand(0))));
    b.create(SendShare, {addressIn(b, buffers.back(), empty), sum->operand(0)})
        ->set(Attr::Shares, shares)
        .set(Attr::Owners, owners);
  }
  giveUpSlot(b, empty);
  Value *full = takeSlot(b, Receive, *channel);
  for (auto [sum, buffer] : llvm::zip(sums, buffers))
    sum->set(Attr::Owners, owners).setOperand(0, addressIn(b, buffer, full));
}

} // namespace tkc::passes
