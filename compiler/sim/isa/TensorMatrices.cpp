// `tcgen05.mma` and `tcgen05.cp`, which one thread issues for its block or its pair.
#include "sim/isa/KernelBuilder.h"
#include "sim/isa/Tcgen05.h"
#include "sim/isa/TensorDescriptors.h"
#include "sim/machine/Floats.h"
#include "sim/machine/TensorProduct.h"

#include <fmt/format.h>

namespace tkc::sim {
namespace {

using Use = TensorMemory::Use;
constexpr uint32_t tensorChunkBytes = 16;

/// What an MMA and a copy have in common.
class TensorOperation {
protected:
  TensorOperation(Warp &warp, unsigned lane, const char *noun)
      : warp(warp), lane(lane), issuer(warp.tensor.issuers[lane]),
        end(issuer.operations.next(warp)), noun(noun) {}

  bool fail(const std::string &name, const std::string &problem) {
    warp.fail(name, fmt::format("this {} by {} {}", noun, warp.name(), problem));
    return false;
  }

  template <typename T> bool accept(Result<T> result, T &into) {
    if (!result) return fail(result.fault().name, "cannot run: its " + result.fault().message);
    into = *result;
    return true;
  }

  bool describe(Operand descriptor, SharedMatrix &matrix) {
    return accept(
        SharedMatrix::decode(warp.get(descriptor, lane), warp.grid.kernel.module->architecture),
        matrix);
  }

  bool findBlocks(unsigned group) {
    blocks = blocksOfGroup(warp, group);
    for (Block &block : blocks) {
      if (!block.liveWarps) return fail("early-exit", "uses a peer that has exited");
      block.noteVisit(warp, end, noun);
    }
    return !blocks.empty();
  }

  bool checkAlignment(const char *what, TensorAddress at, uint32_t columns, uint32_t mostLane = 0) {
    if (at.column % columns == 0 && (at.lane == 0 || at.lane == mostLane)) return true;
    return fail("misaligned",
                fmt::format("has {} at lane {}, column {} of tensor memory, but needs "
                            "lane 0{} and a multiple of {} columns",
                            what, at.lane, at.column, mostLane ? " or 16" : "", columns));
  }

  /// Null after a fault.
  const uint8_t *readShared(Accessor &accessor, Block &block, uint32_t address, uint32_t bytes) {
    if (address < sharedBase || address + bytes > block.shared.size()) {
      warp.locate(Space::Cluster, block.rank << rankShift | address, bytes, 1, lane, noun);
      return nullptr;
    }
    return accessor.read(block, address, bytes) ? &block.shared[address] : nullptr;
  }

  /// The accessor's bytes are busy for all who do not know `until`.
  void hold(const Accessor &accessor, Epoch until) {
    if (!accessor.id()) return;
    Access &access = warp.cluster.log[accessor.id()];
    access.signalled = until;
    access.pending = 0;
  }

  Warp &warp;
  const unsigned lane;
  TensorWork::Issuer &issuer;
  const Epoch end;
  llvm::MutableArrayRef<Block> blocks;

private:
  const char *noun;
};

/// In the order of `::discard`, `::fill`, `::use` and `::lastuse`.
enum class Collector : uint8_t { Discard, Fill, Use, LastUse };

/// `[base + offset]` in tensor memory.
struct TensorOperand {
  Operand base;
  uint32_t offset = 0;

  uint32_t value(const Warp &warp, unsigned lane) const {
    return warp.get<uint32_t>(base, lane) + offset;
  }
};

TensorOperand takeTensorOperand(Decoder &d) {
  const MemoryOperand operand = d.memory(Space::Generic);
  return {operand.base, uint32_t(operand.offset)};
}

/// The instruction's first sources are the words of its mask of lanes, if it has one.
struct MmaOperands {
  MmaSpelling spelling;
  Collector collectsA = {}, collectsB = {};
  bool masked = false;
  uint8_t oldShift = 0;
  TensorOperand d, a, scalesOfA, scalesOfB;
  Operand b, descriptor, accumulates;
};

class Mma : TensorOperation {
public:
  Mma(const MmaOperands &operands, Warp &warp, const Instruction &instruction, unsigned lane)
      : TensorOperation(warp, lane, "MMA"), operands(operands), spelling(operands.spelling),
        instruction(instruction), d(operands.d.value(warp, lane)) {}

  bool run() {
    if (!findBlocks(spelling.blocks) ||
        !accept(MmaForm::decode(warp.get<uint32_t>(operands.descriptor, lane), spelling), form))
      return false;
    if (&blocks[0] != &warp.block) return fail("bad-operand", "comes from the odd block of a pair");
    if (!checkAlignment("D", d, 4, form.m == 64 ? 16 : 0) || !useCollectors()) return false;

    // They are too large for a small stack.
    static thread_local const auto factors = std::make_unique<std::array<Factor, 2>>();
    auto &[a, b] = *factors;
    a.rows = form.m / blocks.size();
    b.rows = form.n;
    a.depth = b.depth = form.k;
    a.blockSize = b.blockSize = spelling.blockSize;
    if (!readMatrix(operands.b, form.b, blocks, b, Access::TensorRead, end)) return false;
    if (form.a.negated != form.b.negated) b.negate();
    return llvm::all_of(blocks, [&](Block &block) { return runIn(block, a, b); });
  }

private:
  bool collect(char name, Collector action, TensorWork::Collected &held, uint64_t where,
               const MmaForm::Input &input, uint32_t rows) {
    const std::pair wanted{where, rows << 20 | form.k << 8 | input.type.kind << 1 | input.mnMajor};
    if (action >= Collector::Use && held != wanted)
      return fail("bad-operand", fmt::format("takes {} from its collector, which holds {}", name,
                                             held ? "another address, shape or type" : "nothing"));
    held = action == Collector::Fill || action == Collector::Use ? std::optional(wanted)
                                                                 : std::nullopt;
    return true;
  }

  /// A collector only permits the card to skip a read, so the operands are always read again.
  bool useCollectors() {
    return collect('A', operands.collectsA, issuer.a,
                   warp.get(operands.a.base, lane) + operands.a.offset, form.a, form.m) &&
           collect('B', operands.collectsB, issuer.b, warp.get(operands.b, lane), form.b, form.n);
  }

  bool checkSwizzle(const SharedMatrix &matrix, const MmaForm::Input &input) {
    if ((matrix.atom == 32) != (input.mnMajor && input.type.bits == 32))
      return fail("bad-operand", "needs the swizzle of 32-byte atoms for an MN-major tf32 operand, "
                                 "and for no other");
    if (!input.mnMajor && form.k * input.storedBits / 8 > std::max(matrix.span, 32U))
      return fail("bad-operand", "takes 64 bytes of K, which needs a swizzle of 64 or 128 bytes");
    return true;
  }

  /// Each of `holders` has an equal share of the rows.
  bool readMatrix(Operand descriptor, const MmaForm::Input &input,
                  llvm::MutableArrayRef<Block> holders, Factor &factor, Access::Kind kind,
                  Epoch until) {
    SharedMatrix matrix;
    if (!describe(descriptor, matrix) || !checkSwizzle(matrix, input)) return false;
    Accessor accessor(warp, kind, allLanes);
    const uint32_t rows = factor.rows / holders.size(), perChunk = 128 / input.storedBits;
    const uint32_t lines = input.mnMajor ? form.k : rows, length = input.mnMajor ? rows : form.k;
    uint32_t first = 0;
    for (Block &block : holders) {
      for (uint32_t line = 0; line < lines; ++line) {
        for (uint32_t at = 0, byte = 0; at < length; at += perChunk, byte += tensorChunkBytes) {
          const uint8_t *chunk =
              readShared(accessor, block,
                         input.mnMajor ? matrix.mnMajor(line, byte) : matrix.kMajor(line, byte),
                         perChunk * input.type.bits / 8);
          if (!chunk) return false;
          if (input.mnMajor)
            factor.decode(chunk, input.type, perChunk, first + at, line, 1);
          else
            factor.decode(chunk, input.type, perChunk, first + line, at, factor.rows);
        }
      }
      first += rows;
    }
    hold(accessor, until);
    return true;
  }

  /// The lane of a block's row of A or D. A pair with M = 128 keeps the upper half of N, and a
  /// second copy of A, in the upper `half` of the lanes.
  uint32_t laneOf(uint32_t row, uint32_t half) const {
    return form.m == 64 ? row / 16 * 32 + row % 16 + d.lane : row + 64 * half;
  }

  TensorMemory::Bands bands() const {
    return form.m != 64 ? TensorMemory::allBands : d.lane ? 0xaa : 0x55;
  }

  bool readTensorA(TensorMemory &memory, uint32_t half, Factor &a) {
    const TensorAddress at(operands.a.value(warp, lane));
    if (!checkAlignment("A", at, 4, d.lane)) return false;
    if (at.lane != d.lane) return fail("misaligned", "has A and D in different lanes");
    if (!memory.use(warp, bands(), {Use::Operand, end, at.column, form.k * form.a.type.bits / 32}))
      return false;
    for (uint32_t row = 0; row < a.rows; ++row)
      a.decode(reinterpret_cast<const uint8_t *>(memory.row(laneOf(row, half)) + at.column),
               form.a.type, form.k, row, 0, a.rows);
    return true;
  }

  bool readScales(TensorMemory &memory, TensorOperand operand, uint32_t id, bool spread,
                  Factor &factor) {
    static const auto tables = [] {
      std::array<std::array<float, 256>, 2> made;
      for (unsigned code = 0; code < 256; ++code) {
        made[0][code] = float(decodeFloat(code & 0x7f, Type::E4M3));
        made[1][code] = float(decodeFloat(code, Type::UE8M0));
      }
      return made;
    }();
    const auto &table = tables[form.scale.kind == Type::UE8M0];
    // CUTLASS leaves the scale ID in the address's top two bits.
    const TensorAddress at(operand.value(warp, lane) & 0x3fffffff);
    if (!checkAlignment("scales", at, spread ? 1 : 2)) return false;
    const uint32_t count = form.k / spelling.blockSize, height = spread ? 128 : 32;
    const uint32_t width = llvm::divideCeil(factor.rows, height);
    const uint32_t mask = count >= 4 ? UINT32_MAX : ((1U << 8 * count) - 1) << 8 * id;
    for (uint32_t j = 0; j < count; j += 4) {
      const uint32_t first = at.column + j / 4 * (spread ? 1 : llvm::alignTo(width, 4));
      if (!memory.use(warp, TensorMemory::allBands, {Use::Operand, end, first, width}))
        return false;
      for (uint32_t row = 0; row < factor.rows; ++row) {
        const uint32_t column = first + row / height, cell = memory.row(row % height)[column];
        for (uint32_t copy = row % height + height; copy < TensorMemory::lanes; copy += height)
          if ((memory.row(copy)[column] ^ cell) & mask)
            return fail("bad-operand", fmt::format("needs the same scales in each 32 lanes, but "
                                                   "lanes {} and {} of column {} differ",
                                                   row % height, copy, column));
        for (uint32_t i = 0; i < std::min(count, 4U); ++i)
          factor.scales[(j + i) * factor.rows + row] = table[cell >> 8 * (id + i) & 0xff];
      }
    }
    return true;
  }

  bool isMasked(const Block &block, uint32_t tensorLane) const {
    const size_t word = (&block - blocks.data()) * 4 + tensorLane / 32;
    return operands.masked &&
           hasLane(warp.get<uint32_t>(instruction.sources[word], lane), tensorLane % 32);
  }

  bool runIn(Block &block, Factor &a, Factor &b) {
    TensorMemory &memory = block.tensorMemory;
    if (!spelling.aInTensorMemory && !readMatrix(operands.a.base, form.a, block, a,
                                                 Access::TensorReadOfA, issuer.readsOfA.next(warp)))
      return false;
    if (spelling.blockSize &&
        (!readScales(memory, operands.scalesOfA, form.a.scaleId, form.scalesOfASpread, a) ||
         !readScales(memory, operands.scalesOfB, form.b.scaleId, false, b)))
      return false;
    const bool accumulates = warp.get(operands.accumulates, lane);
    const Accumulation accumulation{form.d, accumulates ? std::ldexp(1.0F, -operands.oldShift) : 0,
                                    form.saturates};
    const uint32_t halves = blocks.size() == 2 && form.m == 128 ? 2 : 1, columns = form.n / halves;
    const uint64_t identity = uint64_t{operands.d.value(warp, lane)} << 32 | form.m << 16 | form.n;
    for (uint32_t half = 0; half < halves; ++half) {
      if (spelling.aInTensorMemory && !readTensorA(memory, half, a)) return false;
      if (!memory.use(warp, bands(),
                      {accumulates ? Use::Sum : Use::Result, end, d.column, columns, identity}))
        return false;
      uint32_t unused[Factor::mostRows] = {}, *outputs[TensorMemory::lanes];
      for (uint32_t row = 0; row < a.rows; ++row) {
        const uint32_t to = laneOf(row, half);
        outputs[row] = isMasked(block, to) ? unused : memory.row(to) + d.column;
      }
      multiply(a, b, half * columns, columns, accumulation, {outputs, a.rows});
    }
    return true;
  }

  const MmaOperands &operands;
  const MmaSpelling &spelling;
  const Instruction &instruction;
  const TensorAddress d;
  MmaForm form;
};

/// In the order of `128x256b`, `128x128b`, `64x128b` with `warpx2::02_13` and with
/// `warpx2::01_23`, and `32x128b`.
enum class CopyShape : uint8_t { Wide, Narrow, Alternate, Adjacent, Fourfold };

class Copy : TensorOperation {
public:
  Copy(Warp &warp, unsigned lane) : TensorOperation(warp, lane, "tcgen05.cp") {}

  bool run(CopyShape shape, unsigned group, TensorOperand to, Operand from) {
    const TensorAddress at(to.value(warp, lane));
    SharedMatrix matrix;
    if (!findBlocks(group) || !describe(from, matrix) || !checkAlignment("its result", at, 4))
      return false;
    const uint32_t bytes = shape == CopyShape::Wide ? 32 : 16;
    Accessor accessor(warp, Access::TensorRead, allLanes);
    for (Block &block : blocks) {
      TensorMemory &memory = block.tensorMemory;
      if (!memory.use(warp, TensorMemory::allBands, {Use::Copy, end, at.column, bytes / 4}))
        return false;
      for (uint32_t target = 0; target < TensorMemory::lanes; ++target) {
        const uint32_t row = std::array{target, target, target % 64, target / 64 * 32 + target % 32,
                                        target % 32}[size_t(shape)];
        for (uint32_t byte = 0; byte < bytes; byte += tensorChunkBytes) {
          const uint8_t *chunk =
              readShared(accessor, block, matrix.kMajor(row, byte), tensorChunkBytes);
          if (!chunk) return false;
          std::memcpy(memory.row(target) + at.column + byte / 4, chunk, tensorChunkBytes);
        }
      }
    }
    hold(accessor, end);
    return true;
  }
};

/// The values of k that share a scale. 0 if the modifiers do not go with the kind.
unsigned takeBlockSize(Decoder &d, MmaKind kind) {
  if (!d.take("block_scale")) return 0;
  if (d.take("block16") || d.take("scale_vec::4X")) return kind == MmaKind::NvF4 ? 16 : 0;
  const bool named =
      d.take("block32") || d.take(kind == MmaKind::MxF8F6F4 ? "scale_vec::1X" : "scale_vec::2X");
  return named || kind != MmaKind::NvF4 ? 32 : 0;
}

Collector takeCollector(Decoder &d, llvm::StringRef prefix) {
  constexpr llvm::StringLiteral names[] = {"discard", "fill", "use", "lastuse"};
  const auto *found = llvm::find(names, d.takePrefixed(prefix).value_or(names[0]));
  if (found == std::end(names)) d.unsupported();
  return Collector(found - names);
}

} // namespace

void decodeTensorMma(Decoder &d) {
  const auto kind = d.choose({"kind::f16", "kind::tf32", "kind::f8f6f4", "kind::i8",
                              "kind::mxf8f6f4", "kind::mxf4", "kind::mxf4nvf4"});
  if (!kind) return;
  MmaOperands operands{{.kind = MmaKind(*kind),
                        .blocks = uint8_t(takeCtaGroup(d)),
                        .architecture = uint16_t(d.builder.module.architecture)},
                       takeCollector(d, "collector::a::"),
                       takeCollector(d, "collector::b::")};
  MmaSpelling &spelling = operands.spelling;
  if (operands.collectsB != Collector::Discard) d.needs(107);
  if (spelling.kind == MmaKind::I8 && spelling.architecture != 100 && spelling.architecture != 110)
    d.fail("only sm_100a and sm_110a have kind::i8");
  if (spelling.kind >= MmaKind::MxF8F6F4) {
    spelling.blockSize = takeBlockSize(d, spelling.kind);
    if (!spelling.blockSize) return;
  }
  operands.d = takeTensorOperand(d);
  spelling.aInTensorMemory = d.peek().kind == ptx::Operand::Address;
  operands.a = spelling.aInTensorMemory ? takeTensorOperand(d) : TensorOperand{d.source(b64)};
  operands.b = d.source(b64);
  operands.descriptor = d.source(b32);
  if (spelling.blockSize) {
    operands.scalesOfA = takeTensorOperand(d);
    operands.scalesOfB = takeTensorOperand(d);
  } else if (d.peek().kind == ptx::Operand::List) {
    operands.masked = true;
    d.instruction.sources.clear();
    d.sources(size_t{4} * spelling.blocks, b32);
  }
  operands.accumulates = d.source(pred);
  if (d.more() && spelling.kind <= MmaKind::TF32) {
    const int64_t shift = d.immediate();
    if (shift < 0 || shift > 15) d.fail("it scales D by 2^-s, for s from 0 to 15");
    operands.oldShift = shift;
  }
  d.define([=](Warp &warp, const Instruction &self, Lanes lanes) {
    for (const unsigned lane : EachLane{lanes})
      if (!Mma(operands, warp, self, lane).run()) return Step::Fault;
    return Step::Next;
  });
}

void decodeTensorCopy(Decoder &d) {
  const unsigned group = takeCtaGroup(d);
  std::optional<CopyShape> shape;
  if (const auto whole = d.choose({"128x256b", "128x128b"})) {
    shape = CopyShape(*whole);
  } else if (d.take("64x128b")) {
    if (const auto pairs = d.choose({"warpx2::02_13", "warpx2::01_23"}))
      shape = *pairs ? CopyShape::Adjacent : CopyShape::Alternate;
  } else if (d.take("32x128b") && d.take("warpx4")) {
    shape = CopyShape::Fourfold;
  }
  if (!shape) return;
  const TensorOperand to = takeTensorOperand(d);
  const Operand from = d.source(b64);
  d.define([=](Warp &warp, const Instruction &, Lanes lanes) {
    for (const unsigned lane : EachLane{lanes})
      if (!Copy(warp, lane).run(*shape, group, to, from)) return Step::Fault;
    return Step::Next;
  });
}

} // namespace tkc::sim
