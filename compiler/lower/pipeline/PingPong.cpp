// Makes groups of warps take turns to issue their MMAs. They then keep apart, and each does its
// vector work under another's MMAs.
//
//   mma; mma; softmax   =>   take_turn; mma; mma; pass_turn; softmax
//
// Needs: ordered blocks. Ensures: no group waits for another while it has the turn.
#include "lower/Lowerings.h"
#include "lower/pipeline/ListScheduler.h"
#include "lower/pipeline/Opportunities.h"

namespace tkc::passes {

using enum OpKind;

std::vector<std::pair<Op *, Op *>> findBursts(const Block &body, const ir::Fusion &fusion) {
  std::vector<std::pair<Op *, Op *>> bursts;
  bool open = false;
  for (Op &op : body) {
    if (op.is(Mma) && !open) bursts.emplace_back(&op, &op);
    if (op.is(Mma)) bursts.back().second = &op;
    open = op.is(Mma) || (open && isLight(op, fusion));
  }
  return bursts;
}

Obstacle whyNoPingPong(const GridContext &grid, const Op &loop) {
  if (grid.groups() < 2) return "there is only one group of warps";
  if (grid.schedule.loadsAhead) return "with no loader, the groups wait for each other's loads";
  // An exchange makes the groups wait for each other. That for a late exit does no harm, since it
  // is read an iteration after it is written.
  const Block &body = *loop.blocks().back();
  llvm::SmallPtrSet<const Op *, 2> relaxed;
  for (const Op *read : ir::collect(body, Read))
    if (read->has(Attr::Late)) relaxed.insert(ir::channelOf(read->operand(0)));
  for (const Op *write : ir::collect(body, Write))
    if (const Op *channel = ir::channelOf(write->operand(0));
        !channel || !relaxed.contains(channel))
      return {"the groups exchange data in this loop",
              "reduce only along the rows of a product's result"};
  return {};
}

void pingPong(GridContext &grid) {
  if (llvm::none_of(grid.schedule.loops, [](const auto &loop) { return loop.second.pingPong; }))
    return;
  const ir::Fusion fusion(grid.body());
  for (const Op *loop : ir::collect(grid.body())) {
    if (!ir::isLoop(*loop) || !grid.schedule.loop(*loop).pingPong || whyNoPingPong(grid, *loop))
      continue;
    for (const auto &[first, last] : findBursts(*loop->blocks().back(), fusion)) {
      Builder(first).create(TakeTurn);
      Builder::after(last).create(PassTurn);
    }
  }
}

} // namespace tkc::passes
