// `tcgen05.alloc` and `tcgen05.dealloc`.
#include "sim/isa/Tcgen05.h"

#include <fmt/format.h>

namespace tkc::sim {
namespace {

struct AllocationForm {
  MemoryOperand slot;
  Operand address, columns;
  unsigned group = 1;
  bool exclusive = false;
};

Step refuse(Warp &warp, const std::string &problem) {
  return warp.fail("bad-allocation", fmt::format("{} {}", warp.name(), problem));
}

Block &peerOf(const Warp &warp) { return warp.cluster.blocks[warp.block.rank ^ 1]; }

/// Both blocks of a pair allocate and free in step.
void arriveForPeer(Warp &warp, uint32_t count) {
  TensorMemory &memory = warp.block.tensorMemory;
  memory.meetingColumns[++memory.meetings % 2] = count;
  memory.waiter = &warp;
  warp.cluster.noteEvent();
}

Step awaitPeer(Warp &warp, uint32_t count, bool blocks) {
  TensorMemory &memory = warp.block.tensorMemory;
  const TensorMemory &peer = peerOf(warp).tensorMemory;
  if (peer.meetings < memory.meetings && blocks) return warp.waitFor(Obstacle::Peer);
  memory.waiter = nullptr;
  const uint32_t theirs = peer.meetingColumns[memory.meetings % 2];
  if (peer.meetings - memory.meetings > 1 || theirs == count) return Step::Next;
  return refuse(warp,
                fmt::format("names {} columns of tensor memory, and its peer {}", count, theirs));
}

Step checkRequest(Warp &warp, const AllocationForm &form, uint32_t count) {
  const TensorMemory &memory = warp.block.tensorMemory;
  const uint32_t most = form.exclusive ? warp.grid.limits.tensorColumns : memory.ordinaryColumns;
  if (count < 32 || count > most || (form.exclusive ? count % 32 : !std::has_single_bit(count)))
    return refuse(warp,
                  fmt::format("asks for {} columns of tensor memory, not a {} from 32 to {}", count,
                              form.exclusive ? "multiple of 32" : "power of two", most));
  if (memory.relinquished)
    return refuse(warp, "allocates tensor memory after `tcgen05.relinquish_alloc_permit`");
  if (!memory.latest.count) return Step::Next;
  if (form.exclusive != memory.latest.exclusive)
    refuse(warp, "mixes exclusive and ordinary allocations of tensor memory");
  else if (count > memory.latest.count)
    refuse(warp, fmt::format("asks for {} columns of tensor memory, more than the {} before", count,
                             memory.latest.count));
  else
    return Step::Next;
  warp.note(memory.latest.pc, "the earlier allocation");
  return Step::Fault;
}

Step allocate(Warp &warp, const AllocationForm &form, uint32_t count) {
  TensorMemory &memory = warp.block.tensorMemory;
  if (memory.waiter != &warp) {
    if (checkRequest(warp, form, count) == Step::Fault) return Step::Fault;
    // Both blocks of a pair make the same choice.
    const auto first = memory.findRoom(count, form.exclusive,
                                       warp.grid.options.seed + warp.cluster.index.x +
                                           warp.block.rank / form.group);
    if (!first) return warp.waitFor(Obstacle::Columns, count);
    const Location slot =
        warp.locateShared(form.slot.space, warp.addressOf(form.slot, 0), 4, 4, 0, "tcgen05.alloc");
    if (!slot || !Accessor(warp, Access::Store).write(*slot.block, slot.address, 4))
      return Step::Fault;
    std::memcpy(slot.host, &*first, 4);
    memory.allocate({*first, count, form.exclusive, &warp, warp.pc, warp.now()});
    if (form.group == 1) return Step::Next;
    arriveForPeer(warp, count);
  }
  return awaitPeer(warp, count, true);
}

Step release(Warp &warp, const AllocationForm &form, uint32_t count) {
  TensorMemory &memory = warp.block.tensorMemory;
  if (memory.waiter != &warp) {
    if (!memory.free(warp, warp.get<uint32_t>(form.address, 0), count, form.exclusive))
      return Step::Fault;
    warp.cluster.noteEvent();
    if (form.group == 1) return Step::Next;
    const TensorMemory::Allocation &theirs = peerOf(warp).tensorMemory.latest;
    if (warp.grid.options.checkRaces && !warp.clock.covers(theirs.made)) {
      refuse(warp, "frees a pair's tensor memory, but its peer may still be allocating it");
      warp.note(theirs.pc, "the peer's allocation; a cluster barrier must come between the two");
      return Step::Fault;
    }
    arriveForPeer(warp, count);
  }
  // The card may or may not wait.
  return awaitPeer(warp, count, warp.grid.timing() != Grid::Timing::Early);
}

} // namespace

void decodeTensorAllocation(Decoder &d, bool frees) {
  AllocationForm form{.group = takeCtaGroup(d), .exclusive = d.take("exclusive")};
  if (!d.take("sync") || !d.take("aligned") || !d.take("b32")) return;
  if (frees)
    form.address = d.source(b32);
  else
    form.slot = d.memory(d.space());
  form.columns = d.source(b32);
  d.gatherWarp();
  d.define([=](Warp &warp, const Instruction &, Lanes lanes) {
    if (blocksOfGroup(warp, form.group).empty() || !isUniform(warp, lanes, form.columns) ||
        !isUniform(warp, lanes, frees ? form.address : form.slot.base))
      return Step::Fault;
    return (frees ? release : allocate)(warp, form, warp.get<uint32_t>(form.columns, 0));
  });
}

} // namespace tkc::sim
