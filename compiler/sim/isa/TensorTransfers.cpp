// `tcgen05.ld` and `tcgen05.st`, between a warp's registers and its quarter of tensor memory.
#include "sim/isa/Tcgen05.h"
#include "sim/machine/Floats.h"

#include <fmt/format.h>

namespace tkc::sim {
namespace {

/// In the order of `32x32b`, `16x32bx2`, `16x64b`, `16x128b` and `16x256b`.
enum class Shape : uint8_t { Rows, HalfRows, Bits64, Bits128, Bits256 };

/// The lane and column of register `i` of thread `t` (PTX ISA, "Matrix Fragments"). The upper
/// threads of `HalfRows` add an offset that the instruction gives.
std::pair<uint32_t, uint32_t> cellOf(Shape shape, uint32_t t, uint32_t i) {
  switch (shape) {
  case Shape::Rows: return {t, i};
  case Shape::HalfRows: return {t % 16, i};
  case Shape::Bits64: return {t / 4 + 8 * (t % 2), 2 * i + t / 2 % 2};
  case Shape::Bits128: return {t / 4 + 8 * (i % 2), 4 * (i / 2) + t % 4};
  case Shape::Bits256: break;
  }
  return {t / 4 + 8 * (i / 2 % 2), 8 * (i / 4) + 2 * (t % 4) + i % 2};
}

/// The minimum or maximum that `tcgen05.ld.red` also gives.
struct Extremum {
  Type type;
  bool isMax = false, ofMagnitudes = false, keepsNaN = false;

  uint32_t of(uint32_t a, uint32_t b) const {
    if (type.isInteger())
      return Reduction{isMax ? Reduction::Max : Reduction::Min, type}.apply(a, b);
    auto value = [&](uint32_t bits) {
      return std::bit_cast<float>(ofMagnitudes ? bits & INT32_MAX : bits);
    };
    return std::bit_cast<uint32_t>(canonical(extremum(value(a), value(b), isMax, keepsNaN)));
  }
};

struct RegisterTransfer {
  MemoryOperand where;
  Shape shape = Shape::Rows;
  bool stores = false;
  /// A register stands for the low halves of two columns.
  bool packs = false;
  uint32_t registers = 0, upperOffset = 0;
  std::optional<Extremum> reduction;

  Step operator()(Warp &warp, const Instruction &self, Lanes lanes) const {
    if (!isUniform(warp, lanes, where.base)) return Step::Fault;
    const TensorAddress at(warp.addressOf(where, 0));
    if (!claim(warp, at)) return Step::Fault;
    TensorMemory &memory = warp.block.tensorMemory;
    for (uint32_t i = 0; i < registers; ++i) {
      Row &row = *static_cast<Row *>(warp.row(stores ? self.sources[i] : self.dests[i]));
      for (uint32_t t = 0; t < warpSize; ++t) {
        const auto [lane, column] = cellOf(shape, t, i);
        uint32_t *cell =
            memory.row(at.lane + lane) + at.column + (column << packs) + t / 16 * upperOffset;
        if (!stores) {
          row.lanes[t] = packs ? (cell[0] & 0xffff) | cell[1] << 16 : cell[0];
        } else if (packs) {
          cell[0] = row.lanes[t] & 0xffff;
          cell[1] = row.lanes[t] >> 16;
        } else {
          cell[0] = row.lanes[t];
        }
      }
    }
    for (const unsigned t : EachLane{reduction ? allLanes : 0}) {
      auto best = warp.get<uint32_t>(self.dests[0], t);
      for (uint32_t i = 1; i < registers; ++i)
        best = reduction->of(best, warp.get<uint32_t>(self.dests[i], t));
      warp.set(self.dests[registers], t, best);
    }
    return Step::Next;
  }

  bool claim(Warp &warp, TensorAddress at) const {
    const uint32_t height = shape == Shape::Rows ? 32 : 16, own = warp.index % 4 * warpSize;
    if (at.lane < own || at.lane + height > own + warpSize) {
      warp.fail("out-of-bounds",
                fmt::format("{} names lanes {} to {} of tensor memory, but may touch only {} to {}",
                            warp.name(), at.lane, at.lane + height - 1, own, own + warpSize - 1));
      return false;
    }
    if (at.lane % height || (packs && at.column % 2)) {
      warp.fail("misaligned", fmt::format("{} starts at lane {}, column {} of tensor memory",
                                          warp.name(), at.lane, at.column));
      return false;
    }
    using Use = TensorMemory::Use;
    const auto bands = TensorMemory::Bands((height == 32 ? 3 : 1) << at.lane / 16);
    Use use{stores ? Use::Store : Use::Load,
            (stores ? warp.tensor.stores : warp.tensor.loads).next(warp), at.column,
            registers << (shape > Shape::HalfRows) << packs};
    if (!warp.block.tensorMemory.use(warp, bands, use)) return false;
    use.first += upperOffset;
    return !upperOffset || warp.block.tensorMemory.use(warp, bands, use);
  }
};

std::optional<Extremum> takeExtremum(Decoder &d, const RegisterTransfer &transfer) {
  d.needs(101);
  const auto op = d.choose({"min", "max"});
  Extremum extremum{d.type(), op == 1U};
  if (extremum.type.kind == Type::F32) {
    extremum.ofMagnitudes = d.take("abs");
    extremum.keepsNaN = d.take("NaN");
  }
  if (!op || transfer.shape > Shape::HalfRows || transfer.registers < 2 || transfer.packs ||
      extremum.type.bits != 32 || extremum.type.count != 1)
    d.unsupported();
  return extremum;
}

} // namespace

void decodeTensorTransfer(Decoder &d, bool stores) {
  const auto shape = d.choose({"32x32b", "16x32bx2", "16x64b", "16x128b", "16x256b"});
  const auto repeat = d.choose({"x1", "x2", "x4", "x8", "x16", "x32", "x64", "x128"});
  if (!shape || !repeat || !d.take("sync") || !d.take("aligned")) return;
  RegisterTransfer transfer{.shape = Shape(*shape),
                            .stores = stores,
                            .packs = d.take(stores ? "unpack::16b" : "pack::16b"),
                            .registers = std::array{1U, 1U, 1U, 2U, 4U}[*shape] << *repeat};
  if (transfer.registers > 128) return;
  if (!stores && d.take("red"))
    transfer.reduction = takeExtremum(d, transfer);
  else if (!d.take("b32"))
    return;
  if (!stores) d.dests(transfer.registers, b32);
  if (transfer.reduction) d.dest(b32);
  transfer.where = d.memory(Space::Generic);
  if (transfer.shape == Shape::HalfRows) transfer.upperOffset = uint16_t(d.immediate());
  if (stores) d.sources(transfer.registers, b32);
  d.gatherWarp();
  d.define(transfer);
}

} // namespace tkc::sim
