// `mbarrier`: barriers in shared memory that count arrivals and bytes.
#include "sim/isa/Semantics.h"

#include <fmt/format.h>

namespace tkc::sim {
namespace {

void decodeInit(Decoder &d, Space space) {
  const MemoryOperand where = d.memory(space);
  const Operand count = d.source(b32);
  d.define([=](Warp &warp, const Instruction &, Lanes lanes) {
    Accessor accessor(warp, Access::BarrierInit);
    for (const unsigned lane : EachLane{lanes}) {
      const Location at = warp.locateBarrier(where, lane);
      if (!at || !accessor.write(*at.block, at.address, 8)) return Step::Fault;
      const auto expected = warp.get<uint32_t>(count, lane);
      if (expected == 0 || expected >= 1 << 20)
        return warp.fail("arrival-count",
                         fmt::format("an mbarrier cannot expect {} arrivals", expected));
      MBarrier &barrier = at.block->mbarriers[at.address];
      // A word that is initialised again goes on counting, so that old phases stay in the past.
      const Epoch phaseEnd = barrier.block ? barrier.phaseEnd : Epoch{warp.cluster.newAgent(), 1};
      barrier = {.block = at.block,
                 .address = at.address,
                 .valid = true,
                 .expected = expected,
                 .pending = expected,
                 .phaseEnd = phaseEnd};
    }
    return Step::Next;
  });
}

void decodeInvalidate(Decoder &d, Space space) {
  const MemoryOperand where = d.memory(space);
  d.define([=](Warp &warp, const Instruction &, Lanes lanes) {
    for (const unsigned lane : EachLane{lanes}) {
      MBarrier *barrier = warp.barrierAt(warp.locateBarrier(where, lane));
      if (!barrier) return Step::Fault;
      barrier->valid = false;
    }
    return Step::Next;
  });
}

void decodeByteCount(Decoder &d, Space space, int64_t sign) {
  d.needs(90);
  Semantics{}.decode(d);
  const MemoryOperand where = d.memory(space);
  const Operand bytes = d.source(b32);
  d.define([=](Warp &warp, const Instruction &, Lanes lanes) {
    for (const unsigned lane : EachLane{lanes}) {
      MBarrier *barrier = warp.barrierAt(warp.locateBarrier(where, lane));
      if (!barrier ||
          !warp.cluster.update(*barrier, warp, 0, sign * warp.get<uint32_t>(bytes, lane)))
        return Step::Fault;
    }
    return Step::Next;
  });
}

void decodeArrive(Decoder &d, Space space, bool drops) {
  const bool expectsBytes = d.take("expect_tx");
  if (expectsBytes) d.needs(90);
  d.take("noComplete");
  const Semantics semantics = Semantics{.releases = true}.decode(d);
  const Operand state = d.dest(b64);
  const MemoryOperand where = d.memory(space);
  const Operand bytes = expectsBytes ? d.source(b32) : d.constant(0);
  const Operand count = !expectsBytes && d.more() ? d.source(b32) : d.constant(1);
  d.define([=](Warp &warp, const Instruction &, Lanes lanes) {
    if (semantics.releases && semantics.beyondBlock()) warp.fence(Clock::ClusterReleased);
    const MBarrier *informed = nullptr;
    for (const unsigned lane : EachLane{lanes}) {
      MBarrier *barrier = warp.barrierAt(warp.locateBarrier(where, lane));
      if (!barrier) return Step::Fault;
      if (std::exchange(informed, barrier) != barrier) {
        if (semantics.releases) barrier->arrived.join(warp.clock);
        if (barrier->block != &warp.block && semantics.releases)
          barrier->block->noteVisit(warp, warp.now());
      }
      const auto arrivals = warp.get<uint32_t>(count, lane);
      const auto expectedBytes = warp.get<uint32_t>(bytes, lane);
      if (drops) barrier->expected -= arrivals;
      warp.set(state, lane, barrier->phases);
      if (!warp.cluster.update(*barrier, warp, arrivals, expectedBytes)) return Step::Fault;
    }
    warp.tick();
    return Step::Next;
  });
}

/// The state that an arrival returns is the number of its phase, so both forms test a parity.
void decodeWait(Decoder &d, Space space) {
  const bool byParity = d.take("parity");
  const Semantics semantics = Semantics{.acquires = true}.decode(d);
  const Operand result = d.dest(pred);
  const MemoryOperand where = d.memory(space);
  const Operand phase = d.source(byParity ? b32 : b64);
  if (d.more()) d.source(b32);
  d.define([=](Warp &warp, const Instruction &, Lanes lanes) {
    Lanes passed = 0;
    const MBarrier *barrier = nullptr, *joined = nullptr;
    Address address = 0;
    for (const unsigned lane : EachLane{lanes}) {
      if (!barrier || address != warp.addressOf(where, lane)) {
        address = warp.addressOf(where, lane);
        barrier = warp.barrierAt(warp.locateBarrier(where, lane));
        if (!barrier) return Step::Fault;
        if (barrier->block != &warp.block)
          return warp.fail("bad-barrier",
                           fmt::format("{} waits on another block's mbarrier", warp.name()));
      }
      if ((barrier->phases ^ warp.get(phase, lane)) % 2 == 0) {
        if (!warp.waitsGiveUp) return warp.waitFor(Obstacle::Phase, barrier->address);
        continue;
      }
      passed |= Lanes{1} << lane;
      if (semantics.acquires && std::exchange(joined, barrier) != barrier)
        warp.acquire(barrier->completed);
    }
    if (passed != lanes) warp.waitsGiveUp = false;
    for (const unsigned lane : EachLane{lanes})
      warp.setPredicate(result, lane, hasLane(passed, lane));
    return Step::Next;
  });
}

void decodeMBarrier(Decoder &d) {
  const Space space = d.space();
  if (!d.take("b64")) return;
  if (d.take("init")) return decodeInit(d, space);
  if (d.take("inval")) return decodeInvalidate(d, space);
  if (const auto kind = d.choose({"arrive", "arrive_drop"}))
    return decodeArrive(d, space, *kind == 1);
  if (const auto kind = d.choose({"expect_tx", "complete_tx"}))
    return decodeByteCount(d, space, *kind == 0 ? 1 : -1);
  if (const auto kind = d.choose({"test_wait", "try_wait"})) {
    d.needs(*kind == 0 ? 80 : 90);
    decodeWait(d, space);
  }
}

} // namespace

void addMBarriers(InstructionSet &set) { set["mbarrier"] = decodeMBarrier; }

} // namespace tkc::sim
