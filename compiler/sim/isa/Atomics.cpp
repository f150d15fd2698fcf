// `atom` and `red`. Lanes take effect in order.
#include "sim/isa/Semantics.h"

namespace tkc::sim {
namespace {

void decodeAtomic(Decoder &d) {
  const bool returns = d.mnemonic() == "atom", compares = d.take("cas");
  const auto op = d.choose({"add", "min", "max", "and", "or", "xor", "inc", "dec", "exch"});
  if (!op && !compares) return;
  const Semantics semantics = Semantics{.strong = true, .beyondBlock = true}.decode(d);
  const bool hasPolicy = takeCacheHints(d);
  d.take("noftz");
  const Space space = d.space();
  const unsigned count = d.vectorLength();
  const Type type = d.type();
  if (count > 1) d.needs(90);
  if (returns) d.dests(count, type);
  const MemoryOperand target = d.memory(space);
  d.sources(count, type);
  if (compares) d.source(type);
  if (hasPolicy) d.source(b64);

  d.define([=](Warp &warp, const Instruction &self, Lanes lanes) {
    if (returns) semantics.acquire(warp);
    Accessor accessor(warp, Access::Atomic);
    const unsigned step = type.bytes();
    for (const unsigned lane : EachLane{lanes}) {
      const Location at = warp.locate(target, count * step, lane, "atomic");
      if (!at || (at.block && !accessor.update(*at.block, at.address, count * step, lane)))
        return Step::Fault;
      const Reduction reduction{Reduction::Op(op.value_or(0)), type,
                                type.kind == Type::F32 && !at.block};
      for (unsigned i = 0; i < count; ++i) {
        uint8_t *element = at.host + size_t{i} * step;
        uint64_t old = 0;
        std::memcpy(&old, element, step);
        const uint64_t value = warp.get(self.sources[i], lane);
        const uint64_t result = !compares                   ? reduction.apply(old, value)
                                : old == type.extend(value) ? warp.get(self.sources[1], lane)
                                                            : old;
        std::memcpy(element, &result, step);
        if (result != old) warp.grid.idlePolls = 0;
        if (returns) warp.set(self.dests[i], lane, old);
      }
    }
    semantics.release(warp);
    return Step::Next;
  });
}

} // namespace

void addAtomics(InstructionSet &set) { set["atom"] = set["red"] = decodeAtomic; }

} // namespace tkc::sim
