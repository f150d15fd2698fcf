// `multimem`: one access to the same place in each buffer behind a multicast address.
#include "sim/isa/Semantics.h"
#include "sim/machine/Floats.h"

#include <fmt/format.h>

namespace tkc::sim {
namespace {

using Members = llvm::SmallVector<Location, 8>;

/// Empty after a fault.
Members locateMembers(Warp &warp, Address address, uint32_t bytes, unsigned lane) {
  const GlobalMemory::Buffer *buffer = warp.grid.memory.near(address);
  if (!buffer || buffer->members.empty() || bytes > buffer->bytes ||
      address - buffer->base > buffer->bytes - bytes) {
    warp.fail("out-of-bounds",
              fmt::format("this `multimem` by lane {} of {} needs {} bytes of a multicast address, "
                          "but is at {}",
                          lane, warp.name(), bytes, warp.grid.memory.describe(address)));
    return {};
  }
  Members members;
  for (const Address member : buffer->members)
    if (!members.emplace_back(warp.locate(Space::Global, member + (address - buffer->base), bytes,
                                          bytes, lane, "multimem")))
      return {};
  return members;
}

/// With `.acc::f32`, 16-bit floats are rounded only after the last sum.
uint64_t reduceMembers(const Members &members, size_t offset, Reduction reduction, bool inF32) {
  const Type type = reduction.type;
  const auto valueOf = [&](const Location &member) {
    uint64_t value = 0;
    std::memcpy(&value, member.host + offset, type.bytes());
    return value;
  };
  uint64_t result = inF32 ? 0 : valueOf(members.front());
  if (!inF32) {
    for (const Location &member : llvm::drop_begin(members))
      result = reduction.apply(result, valueOf(member));
    return result;
  }
  for (unsigned shift = 0; shift < type.bits; shift += type.elementBits()) {
    float sum = 0;
    for (const Location &member : members)
      sum += float(decodeFloat(valueOf(member) >> shift, type.kind));
    result |= encodeFloat(sum, type.kind) << shift;
  }
  return result;
}

void decodeMultimem(Decoder &d) {
  d.needs(90);
  const auto action = d.choose({"ld_reduce", "st", "red"});
  if (!action) return;
  const bool loads = *action == 0, stores = *action == 1, weak = d.take("weak");
  const Semantics semantics = Semantics{.strong = !weak, .scope = Scope::System}.decode(d);
  const auto op = stores ? std::optional<unsigned>(Reduction::Exchange)
                         : d.choose({"add", "min", "max", "and", "or", "xor"});
  if (!op) return;
  const bool inF32 = loads && *op == Reduction::Add && d.take("acc::f32");
  d.take("global");
  const unsigned count = d.vectorLength();
  const Type type = d.type();
  const Reduction reduction{Reduction::Op(*op), type};
  if (loads) d.dests(count, type);
  const MemoryOperand target = d.memory(Space::Global);
  if (!loads) d.sources(count, type);

  d.define([=](Warp &warp, const Instruction &self, Lanes lanes) {
    if (loads) semantics.acquire(warp);
    const unsigned step = type.bytes(), bytes = count * step;
    for (const unsigned lane : EachLane{lanes}) {
      const Members members = locateMembers(warp, warp.addressOf(target, lane), bytes, lane);
      if (members.empty() || !llvm::all_of(members, [&](const Location &member) {
            return loads    ? semantics.load(warp, member.global, bytes)
                   : stores ? semantics.store(warp, member.global, bytes, true)
                            : semantics.update(warp, member.global, bytes);
          }))
        return Step::Fault;
      for (size_t i = 0; i < count; ++i) {
        if (loads) {
          warp.set(self.dests[i], lane, reduceMembers(members, i * step, reduction, inF32));
          continue;
        }
        const std::vector<uint8_t> value = bytesOf(warp.get(self.sources[i], lane));
        for (const Location &member : members)
          reduction.applyToRange(member.host + i * step, value.data(), step);
      }
    }
    if (loads) return Step::Next;
    warp.grid.idlePolls = 0;
    semantics.release(warp);
    return Step::Next;
  });
}

} // namespace

void addMultimem(InstructionSet &set) { set["multimem"] = decodeMultimem; }

} // namespace tkc::sim
