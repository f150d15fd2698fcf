// `tcgen05`, and those of its instructions that order the rest: commits, waits and fences.
#include "sim/isa/Tcgen05.h"

#include "sim/isa/KernelBuilder.h"

#include <fmt/format.h>

namespace tkc::sim {
namespace {

struct Commit {
  MemoryOperand where;
  std::optional<Operand> mask;
  uint32_t maskBits = 0;
  unsigned group = 1;
  /// It arrives once the MMAs have read A from shared memory, and says nothing of the rest.
  bool onlyA = false;

  Step operator()(Warp &warp, const Instruction &, Lanes lanes) const {
    if (blocksOfGroup(warp, group).empty()) return Step::Fault;
    warp.tensor.publish(warp.clock);
    for (const unsigned lane : EachLane{lanes})
      if (!run(warp, lane)) return Step::Fault;
    warp.tick();
    return Step::Next;
  }

  bool run(Warp &warp, unsigned lane) const {
    const Location at = warp.locateBarrier(where, lane);
    if (!at) return false;
    const uint32_t ranks = mask ? warp.get<uint32_t>(*mask, lane) & maskBits : 1 << at.block->rank;
    if (!warp.checkMulticast(ranks)) return false;
    TensorWork::Issuer &issuer = warp.tensor.issuers[lane];
    if (onlyA && issuer.a) {
      warp.fail("unknown-instruction",
                fmt::format("{} releases A early while the A collector holds it, and the simulator "
                            "does not know whether that is safe",
                            warp.name()));
      return false;
    }
    Clock known = warp.clock;
    Epoch end = issuer.readsOfA.next(warp);
    known.learn(end);
    if (!onlyA) {
      end = issuer.operations.next(warp);
      known.learn(end);
      known.learn(end, Clock::TensorFenced);
    }
    for (const unsigned rank : EachLane{ranks}) {
      Block &block = warp.cluster.blocks[rank];
      MBarrier *barrier = warp.barrierAt(
          warp.locateShared(Space::Cluster, rank << rankShift | at.address, 8, 8, lane, "commit"));
      if (!barrier) return false;
      if (&block != &warp.block) block.noteVisit(warp, end, "commit");
      warp.cluster.send(
          {.barrier = barrier, .issuer = &warp, .pc = warp.pc, .arrivals = 1, .known = known});
    }
    return !warp.grid.fault;
  }
};

void decodeCommit(Decoder &d) {
  Commit commit{.group = takeCtaGroup(d)};
  if (!d.take("mbarrier::arrive::one") || !d.take("b64")) return;
  commit.onlyA = d.take("sync_restrict::shared::read::mma::a");
  if (commit.onlyA) d.needs(107);
  commit.where = d.memory(d.space());
  // ptxas takes a 32-bit address as a shared one, even if no space is named.
  if (!commit.where.base.wide) commit.where.space = Space::Cluster;
  commit.maskBits = takeMulticast(d);
  if (commit.maskBits) commit.mask = d.source(b32);
  d.define(commit);
}

void decodeWait(Decoder &d, TensorWork::Stream TensorWork::*member) {
  if (!d.take("sync") || !d.take("aligned")) return;
  d.gatherWarp();
  d.define([=](Warp &warp, const Instruction &, Lanes) {
    TensorWork::Stream &stream = warp.tensor.*member;
    warp.clock.learn(stream.awaited = stream.issued);
    return Step::Next;
  });
}

void decodeFence(Decoder &d, bool after) {
  d.define([=](Warp &warp, const Instruction &, Lanes) {
    if (after)
      warp.tensor.fenced = warp.clock;
    else
      warp.tensor.publish(warp.clock);
    return Step::Next;
  });
}

void decodeRelinquish(Decoder &d) {
  takeCtaGroup(d);
  if (!d.take("sync") || !d.take("aligned")) return;
  d.gatherWarp();
  d.define([](Warp &warp, const Instruction &, Lanes) {
    warp.block.tensorMemory.relinquished = true;
    return Step::Next;
  });
}

void decodeTcgen05(Decoder &d) {
  const ptx::Module &module = d.builder.module;
  if (!limitsOf(module.architecture).tensorColumns || !module.isSpecific)
    d.fail("it needs a target such as sm_100a or sm_107a");
  if (d.take("mma")) return decodeTensorMma(d);
  if (d.take("cp")) return decodeTensorCopy(d);
  if (d.take("commit")) return decodeCommit(d);
  if (d.take("relinquish_alloc_permit")) return decodeRelinquish(d);
  if (const auto which = d.choose({"alloc", "dealloc"})) return decodeTensorAllocation(d, *which);
  if (const auto which = d.choose({"ld", "st"})) return decodeTensorTransfer(d, *which);
  if (const auto which = d.choose({"wait::ld", "wait::st"}))
    return decodeWait(d, *which ? &TensorWork::stores : &TensorWork::loads);
  if (const auto which = d.choose({"fence::before_thread_sync", "fence::after_thread_sync"}))
    decodeFence(d, *which);
}

} // namespace

unsigned takeCtaGroup(Decoder &d) {
  const auto choice = d.choose({"cta_group::1", "cta_group::2"});
  if (!choice) d.unsupported();
  const unsigned group = choice.value_or(0) + 1;
  if (const unsigned before = std::exchange(d.builder.ctaGroup, group); before && before != group)
    d.fail("the kernel mixes cta_group::1 and cta_group::2");
  return group;
}

llvm::MutableArrayRef<Block> blocksOfGroup(Warp &warp, unsigned group) {
  std::vector<Block> &blocks = warp.cluster.blocks;
  if (blocks.size() % group == 0) return {&blocks[warp.block.rank / group * group], group};
  warp.fail("bad-launch", fmt::format("cta_group::2 needs clusters of pairs, and these have {} "
                                      "blocks",
                                      blocks.size()));
  return {};
}

bool isUniform(Warp &warp, Lanes lanes, Operand operand) {
  bool same = lanes == allLanes;
  for (unsigned lane = 1; lane < warpSize; ++lane)
    same &= warp.get(operand, lane) == warp.get(operand, 0);
  if (!same)
    warp.fail("bad-operand",
              fmt::format("all 32 lanes of {} must run this, with the same operands", warp.name()));
  return same;
}

void addTcgen05(InstructionSet &set) { set["tcgen05"] = decodeTcgen05; }

} // namespace tkc::sim
