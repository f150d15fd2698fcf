// Warp specialisation: cuts the sequential program into a loader, an issuer, and a math role or its
// tasks. Each is a copy of the whole, reduced to its own effects and the loops, branches and
// scalars that those need. So all roles meet the slots of a ring in the same order.
//
// Needs: a synchronised program. Ensures: the grid has what its launch needs to know.
#include "analysis/Liveness.h"
#include "lower/Lowerings.h"
#include "lower/place/Tasks.h"
#include "targets/Registers.h"

namespace tkc::passes {
namespace {

using enum OpKind;

bool declaresRing(const Op &op) {
  return op.is(Channel) || (op.is(Alloc) && !op.operands().empty());
}

/// What no task claims, such as a wait at the very end, is done by each.
bool isWorkOf(const Op &op, Role role) {
  if (op.is(Relay)) return ChannelOp::of(op).hasEnd(role);
  const Role own = ir::roleOf(op);
  return hasEffect(op) && (own == role || (own == Role::Math && ir::isTask(role)));
}

class RoleSplitter {
public:
  RoleSplitter(const GridContext &grid, std::vector<Op *> program)
      : grid_(grid), schedule_(grid.schedule), program_(std::move(program)) {}

  /// The roles go from the last warps to the first.
  void run(int64_t helperWarps) {
    Builder b(grid_.body().back());
    b.location = grid_.op->location;
    const int64_t first = schedule_.allMathWarps(), moves = schedule_.movesRegisters();
    if (schedule_.tensorMemory) {
      // The warps of a warpgroup give up their registers together, before they part.
      Op *group = newBody(b, {first, helperWarps, helperWarps}, moves * schedule_.loaderRegisters);
      Builder inside(group->body().back());
      issueForPair(addRole(inside, Role::Issuer, {first + helperWarps - 1, 1, 1}, 0));
      if (schedule_.hasLoader())
        addRole(inside, Role::Loader, {first, helperWarps - 1, schedule_.loaderWarps}, 0);
    } else {
      addRole(b, Role::Loader, {first, helperWarps, schedule_.loaderWarps},
              moves * schedule_.loaderRegisters);
    }
    const std::vector<Op *> tasks = tasksIn(grid_.body());
    for (const Op *task : llvm::reverse(tasks))
      addRole(b, ir::roleOf(*task), ir::WarpRange::of(*task), task->integer(Attr::Registers));
    if (tasks.empty())
      addRole(b, Role::Math, {0, schedule_.warps, schedule_.warps}, moves * schedule_.registers);
    for (Op *op : llvm::reverse(program_)) op->erase();
  }

private:
  static Op *newBody(Builder &b, ir::WarpRange warps, int64_t registers) {
    Op *op = b.create(RoleBody);
    warps.applyTo(*op);
    if (registers > 0) op->set(Attr::Registers, registers);
    Builder(op->body(), b.location).yield();
    return op;
  }

  Block &addRole(Builder &b, Role role, ir::WarpRange warps, int64_t registers) const {
    Op *op = newBody(b, warps, registers);
    Block &body = op->body();
    Builder inside(body.back());
    ir::ValueMap map;
    for (const Op *step : program_) inside.clone(*step, map);
    for (Op *relay : ir::collect(body, Relay))
      if (ChannelOp::of(*relay).producer() != role && !relay->has(Attr::Cancels))
        relay->eraseOperand(2);
    keepOnly(body, [&](const Op &step) { return isWorkOf(step, role); });
    for (Op *task : tasksIn(body)) {
      for (Block &own = task->body(); own.front() != own.back();) own.front()->moveBefore(task);
      task->erase();
    }
    ir::setRole(*op, role);
    return body;
  }

  /// In a pair, the first CTA issues for both.
  void issueForPair(Block &issuer) const {
    if (!schedule_.pair) return;
    const std::vector<Op *> work = issuer.snapshot();
    Builder b(issuer.back());
    Value *rank = rankAlong(b, schedule_, schedule_.clusterVariable);
    Op *end = branchOn(b, b.elementwise(Eq, {rank, b.i32(0)}))->body(0).back();
    for (Op *op : llvm::drop_end(work)) op->moveBefore(end);
  }

  const GridContext &grid_;
  const Schedule &schedule_;
  std::vector<Op *> program_;
};

} // namespace

void splitRoles(GridContext &grid) {
  const Schedule &schedule = grid.schedule;
  Op *start = grid.body().front();
  std::vector<Op *> program;
  for (Op *op : grid.body().snapshot())
    if (declaresRing(*op))
      op->moveBefore(start);
    else if (op != start && !op->is(Yield))
      program.push_back(op);

  const int64_t helperWarps =
      schedule.movesRegisters() || schedule.tensorMemory ? kWarpgroup : schedule.loaderWarps;
  grid.op->set(Attr::Threads, (schedule.allMathWarps() + helperWarps) * kLanes / schedule.spread)
      .set(Attr::Ctas, schedule.ctas)
      .set(Attr::Cluster, schedule.cluster * schedule.spread);
  if (schedule.pair) grid.op->set(Attr::Pair, 1);
  if (schedule.fallsBackToPairs()) grid.op->set(Attr::LeastCluster, 2);
  if (schedule.hasRoles()) RoleSplitter(grid, std::move(program)).run(helperWarps);
}

} // namespace tkc::passes
