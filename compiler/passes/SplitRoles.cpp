// Cuts the sequential program into a math role and a loader. Each is a copy of the whole, reduced
// to its own effects and the loops, branches and scalars that those need.
#include "passes/DeadCode.h"
#include "passes/Passes.h"
#include "passes/Resources.h"

namespace tkc::passes {
namespace {

using enum OpKind;

bool declares(const Op &op) { return op.is(Channel) || (op.is(Alloc) && !op.operands().empty()); }

Block &copyAsRole(Builder &b, llvm::ArrayRef<Op *> program, const char *name, const Ints &warps,
                  int64_t registers) {
  Op *role = b.create(Role);
  role->set(Attr::Text, name).set(Attr::Warps, warps);
  if (registers > 0) role->set(Attr::Registers, registers);
  Builder inside(role->body(), b.location);
  ir::ValueMap map;
  for (const Op *op : program) inside.clone(*op, map);
  inside.yield();
  return role->body();
}

/// The last group gives the first its first turn.
void startTurns(const GridContext &grid, Builder b) {
  Value *warp = b.value(WarpIndex, {}, Type::scalar(ElementType::I32));
  Op *branch = branchOn(
      b, b.elementwise(Ge, {warp, b.i32(grid.schedule.warps - grid.target->mma.groupWarps)}));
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

  const int64_t loaderWarps = schedule.movesRegisters() ? kWarpgroup : schedule.loaderWarps;
  grid.op->set(Attr::Threads, (schedule.warps + loaderWarps) * kLanes)
      .set(Attr::Ctas, schedule.ctas);
  grid.op->set(Attr::Cluster, schedule.cluster);
  if (grid.target->hasEarlyLaunch) grid.op->set(Attr::Early, 1);
  if (!schedule.hasLoader()) return;

  Builder b(body.back());
  b.location = grid.op->location;
  const int64_t moves = schedule.movesRegisters();
  Block &loader =
      copyAsRole(b, program, "loader", {schedule.warps, loaderWarps, schedule.loaderWarps},
                 moves * schedule.loaderRegisters);
  keepOnly(loader, [](const Op &op) { return op.has(Attr::Loader) || op.is(Relay); });
  // A CTA must outlive the last release that its neighbours send it.
  for (const Op *channel : ir::collect(body, Channel))
    if (channel->has(Attr::Multicast)) Builder(loader.back()).create(Drain, channel->result());

  Block &math = copyAsRole(b, program, "math", {0, schedule.warps, schedule.warps},
                           moves * schedule.registers);
  for (Op *relay : ir::collect(math, Relay)) relay->eraseOperand(2);
  keepOnly(math, [](const Op &op) { return hasEffect(op) && !op.has(Attr::Loader); });
  for (Op *op : llvm::reverse(program)) op->erase();
}

} // namespace tkc::passes
