// `ldmatrix`, `stmatrix`, `movmatrix` and `mma.sync`.
#include "sim/isa/KernelBuilder.h"
#include "sim/isa/MatrixShape.h"
#include "sim/machine/Cluster.h"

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

void decodeMma(Decoder &d) {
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
