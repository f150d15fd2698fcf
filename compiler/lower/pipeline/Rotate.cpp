// Runs a loop's late MMAs, and all that depends on them, one iteration late. They then lie beside
// the next iteration's first MMAs, and `order` can issue both together.
//
//   for j { early(j); late(j) }   =>   early(0); for j { late(j); early(j + 1) }; late(last)
//
// Needs: channels, so that no buffer has to pass between iterations. Ensures: nothing more.
#include "analysis/Dependences.h"
#include "lower/Lowerings.h"
#include "lower/pipeline/Opportunities.h"
#include "lower/pipeline/Pipeliner.h"

namespace tkc::passes {
namespace {

using enum OpKind;

/// Such an op goes with the stage that needs it, so that a slot is not held for longer than it
/// must.
bool onlyFetches(const Op &op) {
  return llvm::is_contained({Acquire, Receive, Read, Const, Slot, Subview, Splat, Iota, Broadcast},
                            op.kind) &&
         !ir::isMarked(op, Role::Loader);
}

/// As in `total * fade + fresh`, which is one instruction if both ops are in the same stage.
bool scalesForAddition(const Op &op) {
  if (!op.is(Mul) || op.result()->uses().size() != 1 || !op.result()->uses()[0].op->is(Add))
    return false;
  return llvm::any_of(op.operands(), [](const Value *each) { return !each->def(); }) &&
         llvm::any_of(op.operands(), [](const Value *each) { return each->definedBy(Broadcast); });
}

/// If a loop exits on what the late stage finds, the early stage may run in vain. The old value of
/// a variable would then have to outlive its work on it, and a large tile cannot be held twice.
bool readsLargeLateTile(const Op &op, llvm::function_ref<bool(const Value *)> isLate) {
  Op &loop = *op.parentOp();
  if (!loop.has(Attr::Exits) || !isLate(Carried::running(loop).next())) return false;
  return llvm::any_of(Carried::all(loop), [&](const Carried carried) {
    const Value *tile = carried.argument();
    return tile->type.isTile() && tileBytes(tile->type) > kSmallTileBytes &&
           isLate(carried.next()) && llvm::is_contained(op.operands(), tile);
  });
}

/// The op that decides an exit which depends on a tile; or null. It must run late. Loads are
/// started in vain before such an exit, and their slots can be discarded in order only if all that
/// the loop then holds is discarded too.
const Op *exitOnData(Op &loop) {
  if (!loop.has(Attr::Exits)) return nullptr;
  const Carried running = Carried::running(loop);
  return recurrentSlice(loop, running.argument(), isScalarWork) ? nullptr : running.next()->def();
}

Stages rotationOf(Op &loop) {
  const Op *exit = exitOnData(loop);
  const Dependences graph(loop.body());
  const size_t count = graph.ops.size();
  std::vector<bool> late(count), neededEarly(count);
  const auto isLate = [&](const Value *value) {
    const auto position = graph.positions.find(value->def());
    return position != graph.positions.end() && late[position->second];
  };
  for (const bool exitIsKnown : {false, true})
    for (size_t i = 0; i < count; ++i)
      late[i] = graph.ops[i]->has(Attr::Late) || graph.ops[i]->is(Yield) || graph.ops[i] == exit ||
                (exitIsKnown && readsLargeLateTile(*graph.ops[i], isLate)) ||
                llvm::any_of(graph.before[i], [&](size_t earlier) { return late[earlier]; });
  Stages stages{.point = loop.body().back()};
  for (size_t i = count; i-- > 0;) {
    const bool followsUser =
        onlyFetches(*graph.ops[i]) || (scalesForAddition(*graph.ops[i]) &&
                                       isLate(graph.ops[i]->result()->uses()[0].op->result()));
    if (late[i] || (followsUser && !neededEarly[i])) continue;
    stages.early.insert(graph.ops[i]);
    for (const size_t earlier : graph.before[i]) neededEarly[earlier] = true;
  }
  return stages;
}

} // namespace

Obstacle whyNotRotate(Op &loop) {
  Stages stages = rotationOf(loop);
  if (llvm::none_of(stages.early, [](const Op *op) { return op->is(Mma); }))
    return "no product would be left to run beside it";
  return Pipeliner(loop, std::move(stages)).obstacle();
}

void rotate(GridContext &grid) {
  const std::vector<Op *> loops = ir::collect(grid.body(), For);
  std::vector<Op *> rotated;
  for (Op *loop : llvm::reverse(loops))
    if (llvm::any_of(loop->body(), [](const Op &op) { return op.is(Mma) && op.has(Attr::Late); }))
      rotated.push_back(loop);
  for (Op *loop : rotated)
    if (!whyNotRotate(*loop)) Pipeliner(*loop, rotationOf(*loop)).expand();
}

} // namespace tkc::passes
