// Which ops, attributes and types each level has.
#include "ir/Lowered.h"
#include "ir/Spelling.h"
#include "ir/verify/Checks.h"

#include "llvm/ADT/STLExtras.h"

#include <fmt/format.h>

namespace tkc::ir {
namespace {

struct LoweredOpInfo {
  Level level;
  std::vector<Attr> attrs;
};

const LoweredOpInfo &loweredInfo(OpKind kind) {
  using enum Attr;
  static const LoweredOpInfo table[] = {
#define TK_LOWERED_OP(Name, spelling, operands, results, blocks, traits, level, ...)               \
  {Level::level, {__VA_ARGS__}},
#include "ir/LoweredOps.def"
  };
  return table[static_cast<size_t>(kind) - static_cast<size_t>(OpKind::Parallel) - 1];
}

/// The first level that has done away with an op.
std::optional<Level> removedAt(OpKind kind) {
  switch (kind) {
  case OpKind::Argmax:
  case OpKind::Argsort:
  case OpKind::Concat:
  case OpKind::Gather:
  case OpKind::Matmul:
  case OpKind::Place:
  case OpKind::Scaled:
  case OpKind::Sort: return Level::Placed;
  case OpKind::Parallel:
  case OpKind::Task: return Level::Roles;
  default: return std::nullopt;
  }
}

/// Of the language's ops, this knows only the attributes that passes go by without asking the op.
bool mayHave(const Op &op, Attr attr) {
  if (attr == Attr::Role || attr == Attr::Site) return true;
  if (op.is(OpKind::Copy) && (attr == Attr::Guarded || attr == Attr::Shifted)) return true;
  if (isLowered(op.kind)) return llvm::is_contained(loweredInfo(op.kind).attrs, attr);
  switch (attr) {
  case Attr::Exits: return op.is(OpKind::For);
  case Attr::Items: return isLoop(op);
  case Attr::Pitched: return op.is(OpKind::Temp);
  case Attr::Staged:
  case Attr::Tma:
  case Attr::Vector: return isAccess(op);
  case Attr::Spread:
  case Attr::Threads: return op.is(OpKind::Grid);
  default: return true;
  }
}

const char *misplacedValue(const Value &value, Level level, bool inGrid) {
  const Type &type = value.type;
  if (level == Level::Tile && (type.layout || type.isShared()))
    return "has a layout, which tile IR does not";
  if (level >= Level::Placed && inGrid && type.isTile() && !type.layout)
    return "makes a tile with no layout";
  if (level < Level::Async && type.kind > Type::Kind::Shared)
    return "has a type that only the async level has";
  return nullptr;
}

} // namespace

std::string brokenLevelRule(const Op &op, Level level, bool inGrid) {
  const bool lowered = isLowered(op.kind);
  const std::optional<Level> removed = removedAt(op.kind);
  if ((lowered && loweredInfo(op.kind).level > level) || (removed && *removed <= level))
    return fmt::format("does not belong at the {} level", spelling(level));
  if (lowered && inGrid == (op.is(OpKind::TensorMap) || op.is(OpKind::Estimate) ||
                            op.is(OpKind::ResidentClusters) || op.is(OpKind::Meet) ||
                            op.is(OpKind::GroupFailed)))
    return inGrid ? "belongs on the host" : "belongs in a grid";
  for (const auto &[attr, value] : op.attrs) {
    if (info(attr).level > level)
      return fmt::format("has {{{}}}, which the {} level does not", info(attr).spelling,
                         spelling(level));
    if (!mayHave(op, attr)) return fmt::format("takes no {{{}}}", info(attr).spelling);
  }
  if (op.has(Attr::Role) && RoleSet(op.integer(Attr::Role)).members().size() != 1)
    return "must name one {role}";
  if (level >= Level::Placed && !op.hints.empty()) return "has a hint, though it is placed";
  if (level >= Level::Placed && op.is(OpKind::Mma) && !op.has(Attr::Tiling))
    return "has no {tiling}, though it is placed";
  if (level == Level::Roles && op.is(OpKind::Grid) && op.operands().empty())
    return "needs its number of CTAs";
  if (level >= Level::Async && op.is(OpKind::Load) && op.result()->type.isShared())
    return "fills shared memory, which only a channel may do by now";
  for (const Value *result : op.results())
    if (const char *problem = misplacedValue(*result, level, inGrid)) return problem;
  // An address is traced back to its buffer, so it does not pass through a loop or a branch.
  const auto isAddress = [](const Value *value) {
    return !value->type.isScalar() && !value->type.isTile() && !value->type.isSlot();
  };
  if (inGrid && !op.blocks().empty() && llvm::any_of(op.results(), isAddress))
    return "may pass on only scalars, tiles and slots";
  return "";
}

std::optional<Violation> checkSchedules(const Kernel &kernel) {
  const std::vector<Op *> grids = collect(kernel.body, OpKind::Grid);
  const std::vector<Schedule> &schedules = kernel.lowering.schedules;
  if (schedules.empty() && kernel.lowering.level < Level::Placed) return std::nullopt;
  if (schedules.size() != grids.size())
    return Violation{nullptr, "the kernel needs a schedule for each grid"};
  for (auto [grid, schedule] : llvm::zip(grids, schedules)) {
    int64_t variables = 0;
    const Op *unplanned = nullptr;
    walk(grid->body(), [&, &schedule = schedule](const Op &op) {
      variables += op.is(OpKind::Parallel);
      if (op.is(OpKind::Mma) && !schedule.mmas.contains(siteOf(op))) unplanned = &op;
    });
    if (unplanned) return violationAt(*unplanned, "has no {site} that the schedule lists");
    if (variables > 0 && (std::ssize(schedule.descending) != variables ||
                          std::max({schedule.bandVariable, schedule.clusterVariable,
                                    schedule.pairsVariable}) >= variables))
      return violationAt(*grid, "has a schedule for other variables than its own");
    if (schedule.warps % schedule.spread != 0 ||
        (schedule.pairsVariable >= 0 && schedule.cluster < 2))
      return violationAt(*grid, "has a schedule whose warps or pairs do not divide its cluster");
    if (kernel.lowering.level == Level::Roles &&
        (grid->integer(Attr::Cluster, 1) != schedule.cluster * schedule.spread ||
         grid->has(Attr::Pair) != schedule.pair))
      return violationAt(*grid, "has another {cluster} or {pair} than its schedule");
  }
  return std::nullopt;
}

} // namespace tkc::ir
