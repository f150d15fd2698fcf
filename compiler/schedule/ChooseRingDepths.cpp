// Shares out what is left of shared memory among the rings: first to those that a hint pins, then
// a stage at a time to each.
#include "lower/async/Channels.h"
#include "lower/async/SharedMemory.h"
#include "schedule/Choices.h"

#include <fmt/format.h>

namespace tkc::passes {
namespace {

bool isPinned(const Op *channel) { return channel->has(Attr::PinnedBy); }

void deepenRings(const GridContext &grid, SharedMemoryPlan &plan, int64_t deepest) {
  // A load has more latency to hide than what passes between tasks.
  std::vector<const Op *> channels(plan.channels().begin(), plan.channels().end());
  std::ranges::stable_partition(channels,
                                [](const Op *channel) { return !joinsTasks({*channel}); });
  const auto deepen = [&](int64_t stages, llvm::function_ref<bool(const Op *)> wanted) {
    for (const Op *channel : channels)
      if (wanted(channel) && stages == plan.stages(*channel) + 1 &&
          stages <= channel->integer(Attr::MaxStages) && plan.hasRoomToDeepen(*channel))
        plan.setStages(*channel, stages);
  };
  deepest = std::min(deepest, plan.limit() / ChannelOp::kBarrierBytes);
  for (int64_t stages = 2; stages <= deepest && plan.bytes() < plan.limit(); ++stages)
    deepen(stages, isPinned);
  for (int64_t stages = 2; stages <= deepest && plan.bytes() < plan.limit(); ++stages) {
    deepen(stages, [](const Op *channel) { return !ChannelOp{*channel}.perItem(); });
    deepen(stages, [&](const Op *) { return grid.schedule.persistent; });
  }
}

/// Oversized shared memory costs most of L1. It has been seen to pay only for the rings of loops
/// that just multiply, and only up to a certain depth.
void fillMemory(GridContext &grid, SharedMemoryPlan &plan) {
  constexpr int64_t kOversizedStages = 5;
  int64_t deepest = 0;
  for (const Op *channel : plan.channels())
    deepest = std::max(deepest, channel->integer(Attr::MaxStages));
  const std::optional<int64_t> hint = hinted(*grid.op, HintKind::Oversized);
  bool &oversized = grid.schedule.oversized;
  oversized = grid.target->oversizedSharedBytes > 0 && hint != 0 && grid.schedule.ctas == 1;
  plan.setOversized(oversized);
  if (oversized && !hint && llvm::none_of(plan.channels(), isPinned)) {
    if (deepest >= kDeepRing && grid.schedule.tensorMemory)
      deepenRings(grid, plan, kOversizedStages);
    oversized = plan.bytes() > plan.usualLimit();
    plan.setOversized(oversized);
    grid.explain(*grid.op, HintKind::Oversized,
                 oversized ? "the rings would otherwise be too shallow"
                           : "the rings are deep enough without it, and it costs most of L1");
    if (oversized && deepest >= kDeepRing) return;
  }
  deepenRings(grid, plan, deepest);
}

void reportShallowRing(const GridContext &grid, const SharedMemoryPlan &plan, const Op &channel) {
  const int64_t wanted = channel.integer(Attr::MaxStages), stages = plan.stages(channel);
  const std::vector<Op *> ops = ir::collect(grid.body());
  const auto loop = llvm::find_if(ops, [&](const Op *op) {
    return ir::siteOf(*op) == channel.integer(Attr::PinnedBy) && op->hint(HintKind::Stages);
  });
  if (stages >= wanted || loop == ops.end() || !plan.fits()) return;
  Diagnostic &warning = grid.diagnostics->warning(
      (*loop)->hint(HintKind::Stages)->location, "stages-do-not-fit",
      fmt::format("{} stages need {} bytes of shared memory; {} allows {}", wanted,
                  plan.bytes() + (wanted - stages) * plan.stageBytes(channel), grid.target->name,
                  plan.limit()));
  for (const ir::Use use : channel.result()->uses())
    if (use.op->is(OpKind::Alloc)) warning.note("each stage holds " + describeBuffer(*use.op));
  warning.help(
      fmt::format("write `stages = {}`, or remove the hint to let the compiler choose", stages));
}

} // namespace

/// It runs while each ring still lies in the loop that the program wrote.
void locateRings(GridContext &grid) {
  llvm::DenseMap<const Block *, int64_t> counts;
  for (const Op *channel : ir::collect(grid.body(), OpKind::Channel))
    for (const ir::Use use : channel->result()->uses())
      if (const Op *loop = enclosingLoop(*use.op);
          loop && use.op->is(OpKind::Acquire) && ChannelOp{*channel}.loads()) {
        grid.schedule.rings[ir::siteOf(*channel)] = {.loop = ir::siteOf(*loop),
                                                     .position = counts[use.op->parent()]++};
        grid.explain(*loop, HintKind::Stages,
                     "each ring is as deep as helps, or as shared memory allows");
      }
}

void chooseRingDepths(GridContext &grid) {
  SharedMemoryPlan plan(grid);
  fillMemory(grid, plan);
  std::map<Site, Schedule::RingChoice> rings; // Without those that were merged into others.
  for (const Op *channel : plan.channels()) {
    const Site site = ir::siteOf(*channel);
    rings[site] = grid.schedule.rings[site];
    rings[site].stages = plan.stages(*channel);
    if (isPinned(channel)) reportShallowRing(grid, plan, *channel);
  }
  grid.schedule.rings = std::move(rings);
}

} // namespace tkc::passes
