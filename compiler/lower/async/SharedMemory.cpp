#include "lower/async/SharedMemory.h"

#include "lower/async/Channels.h"
#include "lower/async/StorePieces.h"

#include "llvm/ADT/MapVector.h"

#include <fmt/format.h>

namespace tkc::passes {
namespace {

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

SharedMemoryPlan::SharedMemoryPlan(const GridContext &grid)
    : channels_(ir::collect(grid.body(), OpKind::Channel)),
      slots_(ir::collect(grid.body(), OpKind::Alloc)),
      usualLimit_(std::min(grid.target->sharedBytesPerCta,
                           grid.target->sharedBytesPerSm / grid.schedule.ctas -
                               grid.target->reservedSharedBytes)),
      oversizedLimit_(grid.target->oversizedSharedBytes),
      noteBytes_(grid.schedule.tensorMemory ? ChannelOp::kBarrierBytes : 0),
      oversized_(grid.schedule.oversized) {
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
  const std::vector<Op *> ops = ir::collect(grid.body());
  if (llvm::any_of(ops, [](const Op *op) { return leavesInPieces(*op); }) &&
      llvm::none_of(ops, [](const Op *op) { return op->has(Attr::Outgoing); }))
    scratchBytes_ += grid.schedule.warps * Pieces::kBuffers * Pieces::kBufferBytes;

  for (const Op *channel : channels_) {
    const auto chosen = grid.schedule.rings.find(ir::siteOf(*channel));
    stages_[channel] = std::max(ChannelOp{*channel}.stages(),
                                chosen == grid.schedule.rings.end() ? 1 : chosen->second.stages);
  }
  placeRings();
}

void SharedMemoryPlan::setStages(const Op &channel, int64_t stages) {
  stages_[&channel] = stages;
  placeRings();
}

int64_t SharedMemoryPlan::stageBytes(const Op &channel) const {
  int64_t bytes = ChannelOp{channel}.barrierBytes();
  for (const ir::Use use : channel.result()->uses())
    if (use.op->is(OpKind::Alloc)) bytes += ir::slotBytes(use.op->result());
  return bytes;
}

/// First fit, from the largest. Returns the end of the highest.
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
    return std::pair(a.first->has(Attr::Outgoing), ir::slotBytes(a.first->result())) >
           std::pair(b.first->has(Attr::Outgoing), ir::slotBytes(b.first->result()));
  });
  std::vector<Placed> placed; // By address.
  int64_t tiny = 0, end = base;
  for (auto [alloc, life] : lives) {
    const int64_t size = ir::slotBytes(alloc->result());
    if (size <= kTinyBytes) tiny += size;
    if (size <= kTinyBytes && tiny <= kTinyBudget) life = {0, INT64_MAX};
    // TMA or an MMA reads it after its last op.
    if (alloc->has(Attr::Outgoing) || alloc->has(Attr::ForIssuer)) life = {0, INT64_MAX};
    const Op *task = alloc->enclosing(OpKind::Task);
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
    bytes_ += stages_[alloc->operand(0)->def()] * ir::slotBytes(alloc->result());
  }
  for (const Op *channel : channels_) {
    offsets_[channel] = bytes_ = roundUp(bytes_, ChannelOp::kBarrierBytes);
    bytes_ += stages_[channel] * ChannelOp{*channel}.barrierBytes();
  }
  ringsEnd_ = bytes_ + noteBytes_;
  bytes_ = std::max(ringsEnd_, lateBytes_);
}

std::string describeBuffer(const Op &alloc) {
  const Type &type = alloc.result()->type;
  return fmt::format("`{}` ({}, {} bytes)", stemOf(*alloc.result()),
                     Type::tile(type.element, type.shape).str(), ir::slotBytes(alloc.result()));
}

} // namespace tkc::passes
