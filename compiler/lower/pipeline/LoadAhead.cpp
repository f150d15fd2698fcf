// Moves each loop's loads some iterations ahead of their readers: as many as the rings have slots
// to spare. A loader runs ahead by itself, so with one this is needed only where it has to be told
// whether the loop goes on.
//
//   for j { load(j); use(j) }   =>   load(0 .. d - 1); for j { load(j + d); use(j) }; use(the rest)
//
// Needs: rings of their final depth. Ensures: where the warps run in step, each iteration's copies
// form one group, and a `copy_wait` precedes every receive.
#include "lower/pipeline/LoadAhead.h"

#include "analysis/Liveness.h"
#include "lower/Lowerings.h"
#include "lower/async/Channels.h"
#include "lower/async/RelayConditions.h"
#include "lower/pipeline/Pipeliner.h"

#include <fmt/format.h>

namespace tkc::passes {
namespace {

using enum OpKind;

/// Gives a branch's loads a copy of the branch to themselves, just before it.
Op *separateLoads(Op &branch, OpFilter isLoad) {
  ir::ValueMap map;
  Op *copy = Builder(&branch).clone(branch, map);
  while (!copy->results().empty()) copy->eraseResult(0);
  for (auto [own, rest] : llvm::zip(copy->blocks(), branch.blocks())) {
    own->back()->setOperands({});
    keepOnly(*own, isLoad);
    eraseEffects(*rest, isLoad);
  }
  return copy;
}

class LoadMover {
public:
  explicit LoadMover(const GridContext &grid) : grid_(grid) {}

  void runAhead(Op &loop) {
    Stages stages{.distance = distanceFor(loop)};
    if (stages.distance <= 0) return;
    const auto isLoad = [&](const Op &op) {
      return ir::isMarked(op, Role::Loader) && enclosingLoop(op) == &loop;
    };
    for (Op *op : loop.body().snapshot())
      if (isLoad(*op))
        stages.early.insert(op);
      else if (op->is(If) && ir::isOrHolds(*op, isLoad))
        stages.early.insert(separateLoads(*op, isLoad));
    stages.point = placeForLoads(loop.body(), stages.distance);
    if (const Obstacle obstacle = Pipeliner(loop, stages).obstacle()) return report(loop, obstacle);
    if (runsInStep(grid_)) stages.early.insert(Builder(loop.body().back()).create(CopyGroup));
    const Pipeliner::Loops loops = Pipeliner(loop, stages).expand();
    if (runsInStep(grid_)) waitByGroups(loops, stages.distance);
    excuseLoader(*loops.drain);
  }

  /// Each receive that no loop's wait serves waits for all copies.
  void waitForTheRest() const {
    for (Op *receive : ir::collect(grid_.body(), Receive)) {
      if (served_.contains(enclosingLoop(*receive))) continue;
      const Op *earlier = receive->previous();
      while (earlier && earlier->has(ir::kPure)) earlier = earlier->previous();
      if (earlier && earlier->is(Receive)) continue; // The wait before that one serves this too.
      Builder b(receive);
      b.create(CopyGroup);
      b.create(CopyWait)->set(Attr::Pending, 0);
    }
  }

private:
  void report(const Op &loop, const Obstacle &obstacle) const {
    grid_
        .remark(loop, "not-prefetched",
                fmt::format("this loop's loads do not run ahead: {}", obstacle.why))
        .help(obstacle.fix);
  }

  /// Those that tell the loader whether the loop goes on.
  static llvm::SmallVector<Op *> relaysOf(const Op &loop) {
    llvm::SmallVector<Op *> relays;
    for (Op &op : loop.body())
      if (op.is(Relay) && ChannelOp::of(op).hasEnd(Role::Loader)) relays.push_back(&op);
    return relays;
  }

  /// The last iterations load nothing, so the loader need not follow them, unless they compute the
  /// indices of later loads.
  void excuseLoader(const Op &drain) const {
    const llvm::SmallVector<Op *> relays = relaysOf(drain);
    if (relays.empty()) return;
    const auto needed =
        valuesNeededFor(grid_, [](const Op &op) { return ir::isMarked(op, Role::Loader); });
    for (Op *told : relays)
      if (!ChannelOp::of(*told).hasEnd(Role::Issuer) && !needed.contains(told->result()))
        told->replaceWith(told->operand(2));
  }

  int64_t distanceFor(const Op &loop) const {
    int64_t stages = INT64_MAX;
    bool nested = false;
    for (const Op *acquire : ir::collect(loop.body(), Acquire)) {
      if (!ChannelOp::of(*acquire).loads()) continue;
      if (enclosingLoop(*acquire) == &loop)
        stages = std::min(stages, ChannelOp::of(*acquire).stages());
      else
        nested = true;
    }
    if (stages == INT64_MAX) return 0;
    // Asynchronous MMAs hold their slots into the next iteration.
    if (grid_.schedule.loadsAhead) return stages - (grid_.mma().async ? 2 : 1);
    if (!loop.has(Attr::Exits) || relaysOf(loop).empty()) return 0;
    // A loader's loads must keep their order, so those of an inner loop hold the others back.
    if (nested)
      report(loop, {"it exits on a tile, and an inner loop loads too",
                    "unroll the inner loop with `const for`"});
    return nested ? 0 : std::clamp<int64_t>(stages - 1, 1, kMaxSpeculation);
  }

  /// The slot was freed an iteration ago. With loads to spare, a warp that will wait for its MMA
  /// first starts that, so that it seldom waits for the other warps.
  const Op *placeForLoads(const Block &body, int64_t distance) const {
    const auto mma = llvm::find_if(body, [](const Op &op) { return op.is(Mma); });
    const bool afterMma = !grid_.mma().async && distance > 1 && mma != body.end();
    return afterMma ? mma->next() : body.front();
  }

  /// The steady loop runs only if all `distance` groups were started, so its count is always right.
  void waitByGroups(const Pipeliner::Loops &loops, int64_t distance) {
    served_.insert({loops.steady, loops.drain, loops.discard ? loops.discard : loops.drain});
    Builder(loops.steady->body().front()).create(CopyWait)->set(Attr::Pending, distance - 1);
    Builder(loops.drain).create(CopyWait)->set(Attr::Pending, 0);
    // What was loaded before the loop is waited for together with its first iterations.
    Op *earliest = loops.fill;
    for (Op *op = earliest->previous(); op && (op->has(ir::kPure) || op->is(Receive));
         op = op->previous())
      if (op->is(Receive)) earliest = op;
    for (Op *op = earliest, *next = nullptr, *stop = loops.fill->next(); op != loops.fill;
         op = next) {
      next = op->next();
      if (op->is(Receive) || llvm::any_of(op->operands(), [](const Value *operand) {
            return operand->type.isShared() || operand->type.isSlot();
          }))
        op->moveBefore(stop);
    }
  }

  const GridContext &grid_;
  llvm::SmallPtrSet<const Op *, 8> served_; ///< The loops that wait by groups.
};

} // namespace

void loadAhead(GridContext &grid) {
  if (grid.schedule.fillingWarps() == 0) return;
  LoadMover mover(grid);
  std::vector<Op *> loops = ir::collect(grid.body(), For);
  llvm::erase_if(loops, [](const Op *loop) {
    return loop->has(Attr::Items) || !containsOp(loop->body(), Acquire);
  });
  for (Op *loop : llvm::reverse(loops)) mover.runAhead(*loop);
  if (runsInStep(grid)) mover.waitForTheRest();
}

} // namespace tkc::passes
