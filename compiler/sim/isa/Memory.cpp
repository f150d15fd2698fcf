// Loads, stores and fences.
#include "sim/isa/Semantics.h"

namespace tkc::sim {
namespace {

/// Copies of a constant size compile to single moves.
void copyElement(void *to, const void *from, unsigned bytes) {
  if (bytes == 4)
    std::memcpy(to, from, 4);
  else if (bytes == 2)
    std::memcpy(to, from, 2);
  else if (bytes == 8)
    std::memcpy(to, from, 8);
  else
    std::memcpy(to, from, 1);
}

void decodeLoad(Decoder &d) {
  const Semantics semantics = Semantics{}.decode(d);
  const bool hasPolicy = takeCacheHints(d);
  const Space space = d.space();
  const unsigned count = d.vectorLength();
  const Type type = d.type();
  d.dests(count, type, Decoder::Loose);
  const MemoryOperand from = d.memory(space);
  if (hasPolicy) d.source(b64);
  d.define([=](Warp &warp, const Instruction &self, Lanes lanes) {
    semantics.acquire(warp);
    Accessor accessor(warp, semantics.strong ? Access::AtomicLoad : Access::Load);
    const unsigned step = type.bytes();
    for (const unsigned lane : EachLane{lanes}) {
      const Location at = warp.locate(from, count * step, lane, "load");
      if (!at || (at.block && !accessor.read(*at.block, at.address, count * step, lane)))
        return Step::Fault;
      if (at.global && !semantics.load(warp, at.global, count * step)) return Step::Fault;
      for (unsigned i = 0; i < count; ++i) {
        uint64_t value = 0;
        copyElement(&value, at.host + size_t{i} * step, step);
        warp.set(self.dests[i], lane, type.extend(value));
      }
    }
    return Step::Next;
  });
}

void decodeStore(Decoder &d) {
  if (d.take("async")) return decodeAsyncStore(d);
  const Semantics semantics = Semantics{}.decode(d);
  const bool hasPolicy = takeCacheHints(d);
  const MemoryOperand to = d.memory(d.space());
  const unsigned count = d.vectorLength();
  const Type type = d.type();
  d.sources(count, type, Decoder::Loose);
  if (hasPolicy) d.source(b64);
  d.define([=](Warp &warp, const Instruction &self, Lanes lanes) {
    Accessor accessor(warp, semantics.strong ? Access::Atomic : Access::Store);
    const unsigned step = type.bytes(), bytes = count * step;
    for (const unsigned lane : EachLane{lanes}) {
      uint8_t data[64];
      for (unsigned i = 0; i < count; ++i) {
        const uint64_t value = warp.get(self.sources[i], lane);
        copyElement(data + size_t{i} * step, &value, step);
      }
      const Location at = warp.locateWrite(to, bytes, bytes, lane, "store");
      if (!at || (at.block && !accessor.write(*at.block, at.address, bytes, lane, data)))
        return Step::Fault;
      if (at.global &&
          !semantics.store(warp, at.global, bytes, std::memcmp(at.host, data, bytes) != 0))
        return Step::Fault;
      if (count == 1)
        copyElement(at.host, data, step);
      else
        std::memcpy(at.host, data, bytes);
    }
    if (to.space != Space::Local) warp.grid.idlePolls = 0;
    semantics.release(warp);
    return Step::Next;
  });
}

void decodePrefetch(Decoder &d) {
  d.ignore({"L1", "L2", "tensormap"});
  takeCacheHints(d);
  d.memory(d.space());
  d.define([](Warp &, const Instruction &, Lanes) { return Step::Next; });
}

void decodeProxyFence(Decoder &d) {
  d.needs(90);
  if (d.take("alias"))
    return d.define([](Warp &, const Instruction &, Lanes) { return Step::Next; });
  if (!d.take("async")) return;
  const Space space = d.space();
  d.define([=](Warp &warp, const Instruction &, Lanes) {
    if (space != Space::Global) warp.fence(Clock::ProxyFenced);
    if (space == Space::Global || space == Space::Generic) warp.fence(Clock::GlobalProxyFenced);
    return Step::Next;
  });
}

void decodeFence(Decoder &d) {
  if (d.take("proxy")) return decodeProxyFence(d);
  const bool onlyBarriers = d.take("mbarrier_init");
  const Semantics semantics = Semantics{true, true, true}.decode(d);
  d.define([=](Warp &warp, const Instruction &, Lanes) {
    if (semantics.beyondBlock() && semantics.releases)
      for (auto &[address, barrier] : warp.block.mbarriers) barrier.fencedForPeers = true;
    if (onlyBarriers) return Step::Next;
    if (semantics.acquires) warp.acquire(warp.cluster.flags);
    Flags::fence(warp, semantics.scope, semantics.acquires, semantics.releases);
    if (semantics.releases && semantics.beyondBlock()) warp.fence(Clock::ClusterReleased);
    warp.hasFenced |= semantics.releases;
    return Step::Next;
  });
}

} // namespace

void addMemory(InstructionSet &set) {
  set["ld"] = set["ldu"] = decodeLoad;
  set["st"] = decodeStore;
  set["prefetch"] = set["prefetchu"] = decodePrefetch;
  set["fence"] = set["membar"] = decodeFence;
}

} // namespace tkc::sim
