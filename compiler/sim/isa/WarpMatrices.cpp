// `ldmatrix`, `stmatrix`, `movmatrix` and `mma.sync`.
#include "sim/isa/KernelBuilder.h"
#include "sim/isa/MatrixShape.h"
#include "sim/machine/Cluster.h"
#include "sim/machine/Floats.h"

#include <fmt/format.h>

namespace tkc::sim {
namespace {

constexpr unsigned side = 8, rowBytes = 16;

/// An 8x8 matrix of 16-bit elements. As a register, lane `l` holds bytes `4 l` to `4 l + 3`.
using Matrix = std::array<std::array<uint16_t, side>, side>;

void transpose(Matrix &matrix) {
  for (unsigned row = 0; row < side; ++row)
    for (unsigned column = 0; column < row; ++column)
      std::swap(matrix[row][column], matrix[column][row]);
}

void takeWholeWarp(Decoder &d) {
  if (!d.take("sync") || !d.take("aligned")) d.unsupported();
  d.gatherWarp();
}

void decodeMatrixAccess(Decoder &d) {
  const bool loads = d.mnemonic() == "ldmatrix", transposed = d.take("trans");
  const auto size = d.choose({"x1", "x2", "x4"});
  if (!size || !d.take("m8n8") || !d.take("b16")) return;
  takeWholeWarp(d);
  d.needs(loads ? 75 : 90);
  const unsigned count = 1U << *size;
  if (loads) d.dests(count, b32);
  const MemoryOperand rows = d.memory(d.space());
  if (!loads) d.sources(count, b32);
  d.define([=](Warp &warp, const Instruction &self, Lanes) {
    Accessor accessor(warp, loads ? Access::Load : Access::Store);
    std::array<Matrix, 4> matrices;
    for (unsigned i = 0; i < count && !loads; ++i) {
      std::memcpy(&matrices[i], warp.row(self.sources[i]), sizeof(Matrix));
      if (transposed) transpose(matrices[i]);
    }
    for (unsigned lane = 0; lane < count * side; ++lane) {
      auto *row = reinterpret_cast<uint8_t *>(&matrices[lane / side][lane % side]);
      const Location at = warp.locateShared(rows.space, warp.addressOf(rows, lane), rowBytes,
                                            rowBytes, lane, "matrix row");
      if (!at || !(loads ? accessor.read(*at.block, at.address, rowBytes)
                         : accessor.write(*at.block, at.address, rowBytes, lane, row)))
        return Step::Fault;
      std::memcpy(loads ? row : at.host, loads ? at.host : row, rowBytes);
    }
    for (unsigned i = 0; i < count && loads; ++i) {
      if (transposed) transpose(matrices[i]);
      std::memcpy(warp.row(self.dests[i]), &matrices[i], sizeof(Matrix));
    }
    warp.tick();
    return Step::Next;
  });
}

void decodeMatrixMove(Decoder &d) {
  if (!d.take("m8n8") || !d.take("trans") || !d.take("b16")) return;
  takeWholeWarp(d);
  const Operand to = d.dest(b32), from = d.source(b32);
  d.define([=](Warp &warp, const Instruction &, Lanes) {
    Matrix matrix;
    std::memcpy(&matrix, warp.row(from), sizeof(Matrix));
    transpose(matrix);
    std::memcpy(warp.row(to), &matrix, sizeof(Matrix));
    return Step::Next;
  });
}

/// An `mma.sync` with block scales (PTX ISA, "Block Scaling for mma.sync").
struct ScaledForm {
  static constexpr unsigned m = 16, maxK = 64;

  Type::Kind a = Type::E4M3, b = Type::E4M3, scale = Type::UE8M0;
  unsigned bits = 8;   ///< Of an element.
  unsigned scales = 1; ///< For each row.

  unsigned k() const { return 256 / bits; }
};

/// One operand's rows, or columns, with their scales applied.
using ScaledLines = std::array<std::array<double, ScaledForm::maxK>, ScaledForm::m>;

/// A quad of lanes holds one line of B, or two of A that are 8 apart. `scale` is the register of
/// scales, then the byte at which they start, and which lanes of each quad give theirs.
bool readLines(Warp &warp, const ScaledForm &form, llvm::ArrayRef<Operand> registers,
               llvm::ArrayRef<Operand> scale, ScaledLines &lines) {
  const unsigned halves = registers.size() / 2, perWord = 32 / form.bits;
  const auto byte = warp.get<uint16_t>(scale[1], 0), thread = warp.get<uint16_t>(scale[2], 0);
  if (byte % form.scales != 0 || byte >= 4 || thread * halves >= 4) {
    warp.fail("bad-operand", fmt::format("this mma by {} has the scale selector {{{}, {}}}",
                                         warp.name(), byte, thread));
    return false;
  }
  for (unsigned r = 0; r < registers.size(); ++r)
    for (unsigned lane = 0; lane < warpSize; ++lane) {
      const unsigned half = r % halves, first = perWord * (lane % 4 + r / halves * 4);
      const auto elements = warp.get<uint32_t>(registers[r], lane),
                 scales = warp.get<uint32_t>(scale[0], lane / 4 * 4 + thread * halves + half);
      for (unsigned i = 0; i < perWord; ++i) {
        const unsigned block = (first + i) * form.scales / form.k();
        lines[lane / 4 + 8 * half][first + i] =
            decodeFloat(elements >> i * form.bits, halves == 2 ? form.a : form.b) *
            std::fabs(decodeFloat(scales >> 8 * (byte + block), form.scale));
      }
    }
  return true;
}

/// Exact products, added to the accumulator with rounding toward zero.
Step multiplyScaled(Warp &warp, const ScaledForm &form, const Instruction &self) {
  const llvm::ArrayRef<Operand> sources = self.sources;
  ScaledLines a, b;
  if (!readLines(warp, form, sources.slice(0, 4), sources.slice(10, 3), a) ||
      !readLines(warp, form, sources.slice(4, 2), sources.slice(13, 3), b))
    return Step::Fault;
  Row sums[4];
  for (unsigned r = 0; r < 4; ++r)
    for (unsigned lane = 0; lane < warpSize; ++lane) {
      const auto &row = a[lane / 4 + r / 2 * 8], &column = b[lane % 4 * 2 + r % 2];
      double sum = warp.get<float>(sources[6 + r], lane);
      for (unsigned i = 0; i < form.k(); ++i) sum += row[i] * column[i];
      sums[r].lanes[lane] = uint32_t(encodeFloat(sum, Type::F32, Rounding::Zero));
    }
  for (unsigned r = 0; r < 4; ++r) warp.set(self.dests[r], allLanes, sums[r].lanes);
  return Step::Next;
}

/// Takes the kind, shape and types. The elements of 6 bits, and those of 4 in a byte, are left.
std::optional<ScaledForm> takeScaledForm(Decoder &d) {
  const auto kind = d.choose({"kind::mxf8f6f4", "kind::mxf4", "kind::mxf4nvf4"});
  const auto size = d.choose({"scale_vec::1X", "scale_vec::2X", "scale_vec::4X"});
  if (!kind || (!size && kind == 2U) || !d.take("f32") || !d.take("f32")) return std::nullopt;
  ScaledForm form{.scales = 1U << size.value_or(*kind)};
  if (kind == 0U) {
    form.a = d.type().kind, form.b = d.type().kind;
    const auto isFp8 = [](Type::Kind type) { return type == Type::E4M3 || type == Type::E5M2; };
    if (!isFp8(form.a) || !isFp8(form.b) || form.scales != 1) return std::nullopt;
  } else {
    form.a = form.b = Type::E2M1, form.bits = 4;
    if (!d.take("e2m1") || !d.take("e2m1") || form.scales < 2 || form.scales > 2 * *kind)
      return std::nullopt;
  }
  if (form.scales == 4 && d.take("ue4m3"))
    form.scale = Type::E4M3;
  else if (!d.take("ue8m0"))
    return std::nullopt;
  return d.take(form.bits == 4 ? "m16n8k64" : "m16n8k32") ? std::optional(form) : std::nullopt;
}

void decodeScaledMma(Decoder &d) {
  const std::optional<ScaledForm> form = takeScaledForm(d);
  if (!form || !d.take("sync") || !d.take("aligned") || !d.take("row") || !d.take("col")) return;
  if (d.builder.module.architecture / 10 != 12 || !d.builder.module.isSpecific)
    d.fail("it needs a target such as sm_120a");
  d.gatherWarp();
  d.dests(4, b32);
  for (const unsigned count : {4, 2, 4, 1, 2, 1, 2}) d.sources(count, b32);
  d.define([form = *form](Warp &warp, const Instruction &self, Lanes) {
    return multiplyScaled(warp, form, self);
  });
}

void decodeMma(Decoder &d) {
  if (d.take("block_scale")) return decodeScaledMma(d);
  const auto found = takeProductForm(d, "m16n");
  if (!found || found->n != 8 || d.type() != found->d || !d.take("row") || !d.take("col")) return;
  Product::Form form = *found;
  takeWholeWarp(d);
  if (form.a.kind >= Type::E4M3) d.needs(89);
  form.narrow = form.a.kind >= Type::E4M3 && d.builder.module.architecture == 89;
  d.dests(form.dRegisters(), b32);
  for (const unsigned count : {form.aRegisters(), form.bRegisters(), form.dRegisters()})
    d.sources(count, b32);
  d.define([=](Warp &warp, const Instruction &self, Lanes) {
    const llvm::ArrayRef<Operand> sources = self.sources;
    Product product(form);
    product.readA(warp, sources.take_front(form.aRegisters()));
    product.readB(warp, sources.slice(form.aRegisters(), form.bRegisters()));
    product.readD(warp, sources.take_back(form.dRegisters()));
    product.multiply();
    product.writeD(warp, self.dests);
    return Step::Next;
  });
}

} // namespace

void addWarpMatrices(InstructionSet &set) {
  set["ldmatrix"] = set["stmatrix"] = decodeMatrixAccess;
  set["movmatrix"] = decodeMatrixMove;
  set["mma"] = decodeMma;
}

} // namespace tkc::sim
