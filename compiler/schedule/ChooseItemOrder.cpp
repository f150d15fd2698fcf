// The order in which items are taken; lower/async/ItemOrder.h shows what the choices mean.
#include "lower/async/ItemOrder.h"
#include "schedule/Choices.h"
#include "transform/Hoist.h"

#include <bit>
#include <cmath>

namespace tkc::passes {
namespace {

using enum OpKind;

/// +1 if `value` rises with `variable`, -1 if it falls, and 0 if neither is plain.
int trend(const Value *value, const Value *variable, int depth = 0) {
  constexpr int kDeepest = 12;
  const Op *op = value->def();
  if (!op || depth > kDeepest) return value == variable;
  const auto of = [&](size_t index) { return trend(op->operand(index), variable, depth + 1); };
  switch (op->kind) {
  case Add:
  case Min:
  case Max: return std::clamp(of(0) + of(1), -1, 1);
  case Sub: return std::clamp(of(0) - of(1), -1, 1);
  case TripCount: return std::clamp(of(1) - of(0), -1, 1);
  case Mul:
  case FloorDiv:
  case CeilDiv: return ir::constantInt(op->operand(1)).value_or(1) < 0 ? -of(0) : of(0);
  default: return 0;
  }
}

bool putLongestFirst(GridContext &grid, size_t first) {
  const llvm::SmallVector<Op *> variables = grid.variables();
  Schedule &schedule = grid.schedule;
  for (size_t v = variables.size(); v-- > first;) {
    int direction = 0; // The parts of a loop that was cut in two may cancel.
    for (const Op *loop : ir::collect(grid.item(), For))
      if (containsOp(loop->body(), schedule.tensorMemory ? Issue : Mma))
        direction += trend(loop->operand(0), variables[v]->body().argument(0));
    if (direction == 0) continue;
    schedule.descending[v] = direction > 0;
    schedule.bandVariable = static_cast<int64_t>(v);
    schedule.bands = Schedule::Bands::FitL2;
    grid.explain(*grid.op, HintKind::Descending,
                 "items differ in length, and the longest should start first");
    grid.explain(*grid.op, HintKind::Group, "a band is as many items as L2 holds the data of");
    return true;
  }
  return false;
}

void squareUp(GridContext &grid, size_t first) {
  constexpr double kRoundsToNearest = 1.4; // About the root of 2, before a power of two is taken.
  const Streams streams = findStreams(grid);
  Schedule &schedule = grid.schedule;
  for (size_t v = grid.variables().size(); v-- > first + 1;) {
    const Origins::Set across = Origins::variable(v), down = Origins::variable(v - 1);
    double onlyAcross = 0, onlyDown = 0;
    for (const auto &[tensor, stream] : streams) {
      const Origins::Set along = stream.variables & (across | down);
      if (along == across) onlyAcross += static_cast<double>(stream.iterationBytes);
      if (along == down) onlyDown += static_cast<double>(stream.iterationBytes);
    }
    if (onlyAcross == 0 || onlyDown == 0) continue;
    const auto resident = static_cast<double>(grid.target->typicalSms * schedule.ctas);
    const uint64_t side = std::bit_floor(
        static_cast<uint64_t>(kRoundsToNearest * std::sqrt(resident * onlyAcross / onlyDown)) + 1);
    schedule.bandVariable = static_cast<int64_t>(v);
    schedule.bands = Schedule::Bands::FixedUnlessSmall;
    schedule.bandHeight =
        ceilDiv(static_cast<int64_t>(side), schedule.clusterBefore(schedule.bandVariable));
    schedule.snakes = true;
    return grid.explain(*grid.op, HintKind::Group,
                        "the items that run together load least if they form a square");
  }
}

} // namespace

void chooseItemOrder(GridContext &grid) {
  Schedule &schedule = grid.schedule;
  const size_t first = raggedVariables(grid);
  for (const Op *parallel : grid.variables())
    schedule.descending.push_back(parallel->integer(Attr::Reverse));
  schedule.bandVariable = static_cast<int64_t>(first);
  grid.explain(*grid.op, HintKind::Descending,
               "no loop grows with a grid variable, so the source's order stands");
  if (!putLongestFirst(grid, first)) squareUp(grid, first);

  if (const ir::Hint *hint = grid.op->hint(HintKind::Descending))
    for (auto [down, value] : llvm::zip(schedule.descending, hint->values)) down = value;
  if (const std::optional<int64_t> group = hinted(*grid.op, HintKind::Group)) {
    if (std::cmp_equal(schedule.bandVariable, first))
      schedule.bandVariable = std::ssize(schedule.descending) - 1;
    schedule.bands = Schedule::Bands::Fixed;
    schedule.bandHeight =
        ceilDiv(std::min(*group, kOutside), schedule.clusterBefore(schedule.bandVariable));
  }
}

} // namespace tkc::passes
