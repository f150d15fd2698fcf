// Cuts the sequential program into a math role, a loader and an issuer of products. Each is a copy
// of the whole, reduced to its own effects and the loops, branches and scalars that those need.
#include "passes/Passes.h"
#include "passes/plan/Resources.h"
#include "passes/rewrite/DeadCode.h"
#include "passes/roles/Tasks.h"

namespace tkc::passes {
namespace {

using enum OpKind;

bool declares(const Op &op) { return op.is(Channel) || (op.is(Alloc) && !op.operands().empty()); }

Op *newRole(Builder &b, const char *name, const Ints &warps, int64_t registers) {
  Op *role = b.create(Role);
  role->set(Attr::Text, name).set(Attr::Warps, warps);
  if (registers > 0) role->set(Attr::Registers, registers);
  Builder(role->body(), b.location).yield();
  return role;
}

Block &copyAsRole(Builder &b, llvm::ArrayRef<Op *> program, const char *name, const Ints &warps,
                  int64_t registers) {
  Block &body = newRole(b, name, warps, registers)->body();
  Builder inside(body.back());
  ir::ValueMap map;
  for (const Op *op : program) inside.clone(*op, map);
  return body;
}

void receiveItems(const Block &role) {
  for (Op *relay : ir::collect(role, Relay)) relay->eraseOperand(2);
}

/// A CTA must outlive the last release that its neighbours, or its products, send it.
void drain(const Block &body, const Block &producer, llvm::function_ref<bool(const Op &)> wanted) {
  for (const Op *channel : ir::collect(body, Channel))
    if ((channel->has(Attr::Multicast) || channel->has(Attr::Issuer)) && wanted(*channel))
      Builder(producer.back()).create(Drain, channel->result());
}

void addLoader(const GridContext &grid, Builder &b, llvm::ArrayRef<Op *> program, int64_t warps,
               int64_t registers) {
  const Schedule &schedule = grid.schedule;
  if (!schedule.hasLoader()) return;
  Block &loader = copyAsRole(b, program, "loader",
                             {schedule.allMathWarps(), warps, schedule.loaderWarps}, registers);
  keepOnly(loader, [](const Op &op) { return op.has(Attr::Loader) || op.is(Relay); });
  drain(grid.body(), loader, [](const Op &channel) { return channel.has(Attr::Loader); });
}

/// In a pair, the first CTA issues for both.
void addIssuer(const GridContext &grid, Builder &b, llvm::ArrayRef<Op *> program) {
  Block &issuer = copyAsRole(b, program, "issuer", {grid.schedule.warps + kWarpgroup - 1, 1, 1}, 0);
  receiveItems(issuer);
  keepOnly(issuer,
           [](const Op &op) { return (op.has(Attr::Issuer) && hasEffect(op)) || op.is(Relay); });
  for (const Op *relay : ir::collect(issuer, Relay))
    relay->operand(0)->def()->set(Attr::Arrivals, Ints{1, grid.schedule.warps + 1});
  if (!grid.schedule.pair) return;
  const std::vector<Op *> work = issuer.snapshot();
  Builder top(issuer.back());
  Value *rank = rankAlong(top, grid.schedule, grid.schedule.clusterVariable);
  Op *end = branchOn(top, top.elementwise(Eq, {rank, top.i32(0)}))->body(0).back();
  for (Op *op : llvm::drop_end(work)) op->moveBefore(end);
}

Block &addMath(const GridContext &grid, Builder &b, llvm::ArrayRef<Op *> program, int64_t task) {
  const Schedule &schedule = grid.schedule;
  Block &math =
      copyAsRole(b, program, "math", {task * schedule.warps, schedule.warps, schedule.warps},
                 schedule.movesRegisters() ? schedule.registers : 0);
  if (schedule.tasks > 1) keepTask(*math.parent(), task);
  receiveItems(math);
  keepOnly(math, [](const Op &op) {
    return hasEffect(op) && !op.has(Attr::Loader) && !op.has(Attr::Issuer);
  });
  return math;
}

/// The last group gives the first its first turn.
void startTurns(const GridContext &grid, Builder b) {
  Value *warp = b.value(WarpIndex, {}, Type::scalar(ElementType::I32));
  Op *branch =
      branchOn(b, b.elementwise(Ge, {warp, b.i32(grid.schedule.warps - grid.mma().groupWarps)}));
  Builder(branch->body(0).back()).create(PassTurn);
}

} // namespace

void splitRoles(GridContext &grid) {
  const Schedule &schedule = grid.schedule;
  Block &body = grid.body();
  if (containsOp(body, TakeTurn)) startTurns(grid, Builder(body.front()));
  Op *start = Builder(body.front()).create(Start);
  start->location = grid.op->location;
  std::vector<Op *> program;
  for (Op *op = start->next(); op != body.back(); op = op->next()) program.push_back(op);
  for (Op *op : program)
    if (declares(*op)) op->moveBefore(start);
  llvm::erase_if(program, [](const Op *op) { return declares(*op); });

  const int64_t helpers =
      schedule.movesRegisters() || schedule.tensorMemory ? kWarpgroup : schedule.loaderWarps;
  grid.op->set(Attr::Threads, (schedule.allMathWarps() + helpers) * kLanes)
      .set(Attr::Ctas, schedule.ctas);
  grid.op->set(Attr::Cluster, schedule.cluster);
  if (schedule.pair) grid.op->set(Attr::Pair, 1);
  if (grid.target->hasEarlyLaunch) grid.op->set(Attr::Early, 1);
  if (!schedule.hasRoles()) return;

  Builder b(body.back());
  b.location = grid.op->location;
  const int64_t moves = schedule.movesRegisters();
  if (schedule.tensorMemory) {
    // The warps of a group give up their registers together, before they part.
    Op *group =
        newRole(b, "", {schedule.warps, helpers, helpers}, moves * schedule.loaderRegisters);
    Builder inside(group->body().back());
    addIssuer(grid, inside, program);
    addLoader(grid, inside, program, helpers - 1, 0);
  } else {
    addLoader(grid, b, program, helpers, moves * schedule.loaderRegisters);
  }

  for (int64_t task = schedule.tasks - 1; task > 0; --task) addMath(grid, b, program, task);
  Block &math = addMath(grid, b, program, 0);
  if (schedule.tensorMemory) {
    drain(body, math, [](const Op &channel) {
      return !channel.has(Attr::Loader) && channel.integers(Attr::Arrivals)[1] == 1;
    });
    Builder(math.back()).create(Stop)->set(Attr::Threads, schedule.warps * kLanes);
  }
  for (Op *op : llvm::reverse(program)) op->erase();
}

} // namespace tkc::passes
