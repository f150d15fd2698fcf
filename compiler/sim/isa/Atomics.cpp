// `atom` and `red`. Lanes take effect in order.
#include "sim/isa/Semantics.h"

namespace tkc::sim {
namespace {

/// No atomic is narrower than two bytes, so less is updated by `and` and `or` on the word that
/// holds it. That word may end past the buffer, as long as the operand leaves those bytes alone.
unsigned bytesChanged(Reduction::Op op, uint64_t value, unsigned bytes) {
  if (op != Reduction::And && op != Reduction::Or) return bytes;
  const uint8_t neutral = op == Reduction::And ? 0xff : 0;
  while (bytes > 1 && uint8_t(value >> (8 * (bytes - 1))) == neutral) --bytes;
  return bytes;
}

/// The same for the first bytes, which another item may be writing in the ordinary way.
unsigned bytesSkipped(Reduction::Op op, uint64_t value, unsigned bytes) {
  if (op != Reduction::And && op != Reduction::Or) return 0;
  return std::min<unsigned>(std::countr_zero(op == Reduction::And ? ~value : value) / 8, bytes);
}

void decodeAtomic(Decoder &d) {
  const bool returns = d.mnemonic() == "atom", compares = d.take("cas");
  const auto op = d.choose({"add", "min", "max", "and", "or", "xor", "inc", "dec", "exch"});
  if (!op && !compares) return;
  const Semantics semantics = Semantics{.strong = true, .scope = Scope::Gpu}.decode(d);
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

  const auto kind = Reduction::Op(op.value_or(0));
  d.define([=](Warp &warp, const Instruction &self, Lanes lanes) {
    if (returns) semantics.acquire(warp);
    Accessor accessor(warp, Access::Atomic);
    const unsigned step = type.bytes();
    for (const unsigned lane : EachLane{lanes}) {
      const unsigned bytes = bytesChanged(kind, warp.get(self.sources[0], lane), count * step);
      const Location at = warp.locateWrite(target, bytes, count * step, lane, "atomic");
      if (!at || (at.block && !accessor.update(*at.block, at.address, count * step, lane)))
        return Step::Fault;
      const unsigned skipped = bytesSkipped(kind, warp.get(self.sources[0], lane), bytes);
      if (at.global && !semantics.update(warp, at.global + skipped, bytes - skipped))
        return Step::Fault;
      const Reduction reduction{kind, type, type.kind == Type::F32 && !at.block};
      // Bytes past the buffer's end read as poison.
      const size_t present =
          bytes >= step || at.block || warp.grid.memory.find(at.global, step) ? step : bytes;
      for (unsigned i = 0; i < count; ++i) {
        uint8_t *element = at.host + size_t{i} * step;
        uint64_t old = llvm::maskTrailingOnes<uint64_t>(8 * step);
        std::memcpy(&old, element, present);
        const uint64_t value = warp.get(self.sources[i], lane);
        const uint64_t result = !compares                   ? reduction.apply(old, value)
                                : old == type.extend(value) ? warp.get(self.sources[1], lane)
                                                            : old;
        std::memcpy(element, &result, present);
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
