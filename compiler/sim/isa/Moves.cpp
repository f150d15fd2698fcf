// Copies between registers, and changes of address space.
#include "sim/isa/Lanewise.h"

namespace tkc::sim {
namespace {

// Packed arithmetic puts these two in inner loops.
void definePack(Decoder &d, const ptx::Operand &to, llvm::ArrayRef<ptx::Operand> halves) {
  const Operand dest = d.dest(to, b64), low = d.source(halves[0], b32),
                high = d.source(halves[1], b32);
  d.define([=](Warp &warp, const Instruction &, Lanes lanes) {
    uint64_t values[warpSize];
    for (unsigned lane = 0; lane < warpSize; ++lane)
      values[lane] = uint64_t{warp.get<uint32_t>(high, lane)} << 32 | warp.get<uint32_t>(low, lane);
    warp.set(dest, lanes, values);
    return Step::Next;
  });
}

void defineUnpack(Decoder &d, llvm::ArrayRef<ptx::Operand> halves, const ptx::Operand &from) {
  const Operand low = d.dest(halves[0], b32), high = d.dest(halves[1], b32),
                source = d.source(from, b64);
  d.define([=](Warp &warp, const Instruction &, Lanes lanes) {
    uint32_t lows[warpSize], highs[warpSize];
    for (unsigned lane = 0; lane < warpSize; ++lane) {
      lows[lane] = uint32_t(warp.get<uint64_t>(source, lane));
      highs[lane] = warp.get<uint64_t>(source, lane) >> 32;
    }
    warp.set(low, lanes, lows);
    warp.set(high, lanes, highs);
    return Step::Next;
  });
}

/// `mov.b64 d, {a, b}` and `mov.b64 {a, b}, d`
void decodePackedMove(Decoder &d, Type type, const ptx::Operand &to, const ptx::Operand &from) {
  const bool packs = from.kind == ptx::Operand::List;
  const std::vector<ptx::Operand> &items = (packs ? from : to).items;
  if (items.size() != 1 && items.size() != 2 && items.size() != 4) return;
  const Type part{Type::Bits, uint8_t(type.bits / items.size())};
  if (part.bits == 32 && items.size() == 2)
    return packs ? definePack(d, to, items) : defineUnpack(d, items, from);
  if (packs) {
    d.dest(to, type);
    for (const ptx::Operand &item : items) d.source(item, part);
    return bitwise(d, [part, count = items.size()](const uint64_t *in) {
      uint64_t whole = 0;
      for (size_t i = 0; i < count; ++i) whole |= part.extend(in[i]) << i * part.bits;
      return whole;
    });
  }
  for (const ptx::Operand &item : items) d.dest(item, part);
  d.source(from, type);
  d.define([=](Warp &warp, const Instruction &self, Lanes lanes) {
    for (const unsigned lane : EachLane{lanes}) {
      const uint64_t whole = warp.get(self.sources[0], lane);
      for (size_t i = 0; i < self.dests.size(); ++i)
        warp.set(self.dests[i], lane, whole >> i * part.bits);
    }
    return Step::Next;
  });
}

/// `mov.b128 d, {a, b}`
void decodeWidestMove(Decoder &d) {
  const Operand dest = d.dest(b64);
  d.sources(2, b64);
  d.define([=](Warp &warp, const Instruction &self, Lanes lanes) {
    for (const unsigned lane : EachLane{lanes}) {
      warp.set(dest, lane, warp.get(self.sources[0], lane));
      warp.set(upperHalf(dest), lane, warp.get(self.sources[1], lane));
    }
    return Step::Next;
  });
}

void decodeMove(Decoder &d) {
  if (d.take("b128")) return decodeWidestMove(d);
  const Type type = d.type();
  const ptx::Operand &to = d.next(), &from = d.next();
  if (to.kind == ptx::Operand::List || from.kind == ptx::Operand::List)
    return decodePackedMove(d, type, to, from);
  const Operand dest = d.dest(to, type);
  if (from.name.starts_with("%clock") || from.name.starts_with("%globaltimer"))
    return d.define([=, shift = from.name.ends_with("_hi") ? 32 : 0](
                        Warp &warp, const Instruction &, Lanes lanes) {
      for (const unsigned lane : EachLane{lanes}) warp.set(dest, lane, warp.executed >> shift);
      return Step::Next;
    });
  const Operand source = d.source(from, type);
  d.instruction.kind = Instruction::Copy;
  withStorage(type, [&]<typename T>(T) {
    d.define([=](Warp &warp, const Instruction &, Lanes lanes) {
      T values[warpSize];
      std::memcpy(values, warp.row(source), sizeof(values));
      warp.set(dest, lanes, values);
      return Step::Next;
    });
  });
}

void decodeAddressConversion(Decoder &d) {
  const bool toSpace = d.take("to");
  const Address window = windowOf(d.space());
  if (!d.take("u64")) return;
  // A shared address is a 32-bit number, however it was widened.
  const uint64_t mask = window ? UINT32_MAX : UINT64_MAX;
  lanewise(d, [=](uint64_t address) { return (address & mask) + (toSpace ? 0 : window); });
}

void decodeSpaceTest(Decoder &d) {
  const Address window = windowOf(d.space());
  lanewise(d, [=](uint64_t address) {
    return window ? address >> 32 == window >> 32 : address >> 32 > windowOf(Space::Param) >> 32;
  });
}

constexpr uint64_t rankMask = uint64_t{0xff} << rankShift;

void decodeMapAddress(Decoder &d) {
  d.needs(90);
  d.space();
  withStorage(d.type(), [&]<typename T>(T) {
    lanewise(d,
             [](T address, uint32_t rank) { return T((address & ~rankMask) | rank << rankShift); });
  });
}

void decodeRankOfAddress(Decoder &d) {
  d.needs(90);
  d.space();
  withStorage(d.type(), [&]<typename T>(T) {
    lanewise(d, [](T address) { return uint32_t(address) >> rankShift; });
  });
}

/// The simulator has no cache, so every policy is the same.
void decodeCreatePolicy(Decoder &d) {
  d.ignore({"fractional", "range", "global", "cvt", "L2", "b64"});
  while (d.takePrefixed("L2::")) {
  }
  d.dest(b64);
  while (d.more()) d.next();
  bitwise(d, [](const uint64_t *) { return 0; });
}

} // namespace

void addMoves(InstructionSet &set) {
  set["mov"] = decodeMove;
  set["cvta"] = decodeAddressConversion;
  set["isspacep"] = decodeSpaceTest;
  set["mapa"] = decodeMapAddress;
  set["getctarank"] = decodeRankOfAddress;
  set["createpolicy"] = decodeCreatePolicy;
}

} // namespace tkc::sim
