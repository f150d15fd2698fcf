#include "passes/memory/SharedMemory.h"

#include "passes/analysis/Pieces.h"
#include "passes/layouts/Staging.h"
#include "passes/roles/Tasks.h"

#include "llvm/ADT/MapVector.h"

namespace tkc::passes {
namespace {

constexpr int64_t kBarrierPairBytes = 16;

using Life = SharedMemoryPlan::Life;

/// Numbers the ops in order. A buffer that is used in a loop, and made outside, lives throughout
/// it. All rings have one life, under null.
llvm::MapVector<const Op *, Life> livesOfScratch(const Block &body) {
  llvm::MapVector<const Op *, Life> lives;
  llvm::DenseMap<const Op *, Life> spans;
  int64_t now = 0;
  ir::walk(body, [&](const Op &op) {
    spans[&op].first = ++now;
    for (const Op *outer = &op; outer != body.parent(); outer = outer->parentOp())
      spans[outer].last = now;
  });
  ir::walk(body, [&](const Op &op) {
    for (const Value *operand : op.operands()) {
      if (!operand->type.isShared() && !op.is(OpKind::Release)) continue;
      const Op *alloc = op.is(OpKind::Release) ? op.operand(0)->def() : ir::allocOf(operand),
               *user = &op;
      for (const Op *outer = op.parentOp(); !outer->contains(alloc); outer = outer->parentOp())
        if (ir::isLoop(*outer)) user = outer;
      Life &life = lives[alloc->is(OpKind::Alloc) && alloc->operands().empty() ? alloc : nullptr];
      life = {std::min(life.first, spans[alloc].first), std::max(life.last, spans[user].last)};
    }
  });
  return lives;
}

} // namespace

bool runsInStep(const GridContext &grid) {
  return grid.schedule.loadsAhead && !grid.target->hasTma;
}

void awaitCopies(const GridContext &grid, Builder &b, int64_t pending) {
  b.create(OpKind::CopyWait)->set(Attr::Pending, pending);
  b.create(OpKind::Barrier)->set(Attr::Threads, grid.schedule.warps * kLanes);
}

SharedMemoryPlan::SharedMemoryPlan(const GridContext &grid)
    : channels_(ir::collect(grid.body(), OpKind::Channel)),
      slots_(ir::collect(grid.body(), OpKind::Alloc)),
      limit_(std::min(grid.target->sharedBytesPerCta,
                      grid.target->sharedBytesPerSm / grid.schedule.ctas -
                          grid.target->reservedSharedBytes)),
      noteBytes_(grid.schedule.tensorMemory ? kBarrierPairBytes : 0) {
  llvm::erase_if(slots_, [](const Op *alloc) { return alloc->operands().empty(); });
  // Scales stay low: copying them from above 256 KiB is reported to have failed.
  std::ranges::stable_sort(slots_, std::greater(), [](const Op *alloc) {
    return std::pair(alloc->has(Attr::Packed), alloc->result()->type.sharedLayout->alignment());
  });
  auto lives = livesOfScratch(grid.body());
  const int64_t ringsEnd =
      runsInStep(grid) && !grid.schedule.persistent ? lives[nullptr].last : INT64_MAX;

  Lives early, late;
  for (const auto &entry : lives)
    if (entry.first) (entry.second.first > ringsEnd ? late : early).push_back(entry);
  scratchBytes_ = placeScratch(early, 0);
  lateBytes_ = placeScratch(late, scratchBytes_);
  // A trial has not yet made the buffers that its stores will leave from.
  if (llvm::any_of(ir::collect(grid.body()),
                   [](const Op *op) { return ir::isAccess(*op) && op->has(Attr::Bulk); }))
    scratchBytes_ += grid.schedule.warps * Pieces::kBuffers * Pieces::kBufferBytes;

  int64_t deepest = 0;
  for (const Op *channel : channels_) {
    stages_[channel] = channel->integer(Attr::Stages);
    deepest = std::max(deepest, channel->integer(Attr::Most));
  }
  placeRings();
  if (grid.target->oversizedSharedBytes > 0 && hinted(*grid.op, HintKind::Oversized) != 0 &&
      grid.schedule.ctas == 1) {
    // It costs most of L1, and has been seen to pay only for rings of products, up to this depth.
    constexpr int64_t kOversizedStages = 5;
    const bool asked =
        hinted(*grid.op, HintKind::Oversized) == 1 ||
        llvm::any_of(channels_, [](const Op *channel) { return !channel->hints.empty(); });
    const int64_t usual = std::exchange(limit_, grid.target->oversizedSharedBytes);
    if (!asked && deepest >= kDeepRing && grid.schedule.tensorMemory)
      deepenRings(grid, kOversizedStages);
    if (!asked && bytes_ > usual && deepest >= kDeepRing) return;
    if (!asked && bytes_ <= usual) limit_ = usual;
  }
  deepenRings(grid, deepest);
}

void SharedMemoryPlan::deepenRings(const GridContext &grid, int64_t deepest) {
  const auto deepenAll = [&](int64_t stages, auto wanted) {
    for (const Op *channel : channels_)
      if (wanted(*channel)) deepen(*channel, stages);
  };
  deepest = std::min(deepest, limit_ / kBarrierPairBytes);
  for (int64_t stages = 2; stages <= deepest && bytes_ < limit_; ++stages)
    deepenAll(stages, [](const Op &channel) { return !channel.hints.empty(); });
  for (int64_t stages = 2; stages <= deepest && bytes_ < limit_; ++stages) {
    deepenAll(stages, [](const Op &channel) { return !channel.has(Attr::Items); });
    deepenAll(stages, [&](const Op &) { return grid.schedule.persistent; });
  }
}

void SharedMemoryPlan::deepen(const Op &channel, int64_t stages) {
  if (stages != stages_[&channel] + 1 || stages > channel.integer(Attr::Most) ||
      ringsEnd_ + stageBytes(channel) > limit_)
    return;
  ++stages_[&channel];
  placeRings();
}

int64_t SharedMemoryPlan::stageBytes(const Op &channel) const {
  int64_t bytes = kBarrierPairBytes;
  for (const ir::Use use : channel.result()->uses())
    if (use.op->is(OpKind::Alloc)) bytes += slotBytes(use.op->result());
  return bytes;
}

int64_t SharedMemoryPlan::placeScratch(Lives lives, int64_t base) {
  // Reusing a buffer costs a barrier, which is not worth it for the smallest.
  constexpr int64_t kTinyBytes = 512, kTinyBudget = 2048;
  struct Placed {
    Life life;
    int64_t begin, end;
    const Op *task; ///< Tasks run at the same time.
  };

  std::ranges::stable_sort(lives, [](const auto &a, const auto &b) {
    // The stores' buffers come first, which leaves the rest as a trial without them placed it.
    return std::pair(a.first->has(Attr::Bulk), slotBytes(a.first->result())) >
           std::pair(b.first->has(Attr::Bulk), slotBytes(b.first->result()));
  });
  std::vector<Placed> placed; // By address.
  int64_t tiny = 0, end = base;
  for (auto [alloc, life] : lives) {
    const int64_t size = slotBytes(alloc->result());
    if (size <= kTinyBytes) tiny += size;
    if (size <= kTinyBytes && tiny <= kTinyBudget) life = {0, INT64_MAX};
    // TMA or a product reads it after its last op.
    if (alloc->has(Attr::Bulk) || alloc->has(Attr::Issuer)) life = {0, INT64_MAX};
    const Op *task = enclosingTask(*alloc);
    int64_t at = roundUp(base, alloc->result()->type.sharedLayout->alignment());
    for (const Placed &other : placed)
      if ((other.task != task ||
           (other.life.first <= life.last && life.first <= other.life.last)) &&
          other.begin < at + size)
        at = std::max(at, roundUp(other.end, alloc->result()->type.sharedLayout->alignment()));
    placed.insert(
        llvm::partition_point(placed, [&](const Placed &other) { return other.begin < at; }),
        {life, at, at + size, task});
    offsets_[alloc] = at;
    end = std::max(end, at + size);
  }
  return end;
}

void SharedMemoryPlan::placeRings() {
  bytes_ = scratchBytes_;
  for (const Op *alloc : slots_) {
    offsets_[alloc] = bytes_ = roundUp(bytes_, alloc->result()->type.sharedLayout->alignment());
    bytes_ += stages_[alloc->operand(0)->def()] * slotBytes(alloc->result());
  }
  for (const Op *channel : channels_) {
    offsets_[channel] = bytes_ = roundUp(bytes_, kBarrierPairBytes);
    bytes_ += stages_[channel] * kBarrierPairBytes;
  }
  ringsEnd_ = bytes_ + noteBytes_;
  bytes_ = std::max(ringsEnd_, lateBytes_);
}

} // namespace tkc::passes
