// `wgmma`. Each warp of the warpgroup computes its own 16 rows, when it gets there.
#include "sim/isa/KernelBuilder.h"
#include "sim/isa/MatrixShape.h"
#include "sim/machine/Cluster.h"
#include "sim/machine/TensorMap.h"

#include <fmt/format.h>

namespace tkc::sim {
namespace {

constexpr uint32_t wgmmaChunkBytes = 16;

/// A matrix in shared memory (PTX ISA, "Matrix Descriptor Format").
struct Descriptor {
  Descriptor(uint64_t bits, bool transposed)
      : start(field(bits, 0)), leading(field(bits, 16)), stride(field(bits, 32)),
        phase(bits >> 49 & 7), span(std::array{16U, 128U, 64U, 32U}[bits >> 62]),
        transposed(transposed) {}

  static uint32_t field(uint64_t bits, unsigned shift) { return (bits >> shift & 0x3fff) << 4; }

  /// `i` counts along m or n, and `k` in bytes if the matrix is K-major.
  uint32_t addressOf(uint32_t i, uint32_t k) const {
    uint32_t offset = 0;
    if (!transposed)
      offset = i / 8 * stride + i % 8 * span + (span == 16 ? k / 16 * leading + k % 16 : k);
    else if (span == 16)
      offset = i / 8 * stride + i % 8 * 2 + k / 8 * leading + k % 8 * 16;
    else
      offset = 2 * i / span * leading + 2 * i % span + k / 8 * stride + k % 8 * span;
    return swizzle(start + offset, span, phase);
  }

  uint32_t start, leading, stride, phase, span;
  bool transposed;
};

/// Reads `count` rows of A, or columns of B, from `first`. Element (i, k) goes to
/// `to[(i - first) * iStep + k * kStep]`.
bool readShared(Warp &warp, Accessor &accessor, const Descriptor &descriptor, Type type,
                uint32_t first, uint32_t count, float *to, size_t iStep, size_t kStep) {
  Block &block = warp.block;
  const uint32_t perChunk = wgmmaChunkBytes / type.bytes(), depth = 2 * perChunk;
  const bool transposed = descriptor.transposed;
  for (uint32_t i = 0; i < count; i += transposed ? perChunk : 1) {
    for (uint32_t k = 0; k < depth; k += transposed ? 1 : perChunk) {
      const uint32_t address = descriptor.addressOf(first + i, transposed ? k : k * type.bytes());
      if (address < sharedBase || address + wgmmaChunkBytes > block.shared.size())
        return bool(warp.locate(Space::Shared, address, wgmmaChunkBytes, 1, 0, "wgmma read"));
      if (!accessor.read(block, address, wgmmaChunkBytes)) return false;
      Product::decode(&block.shared[address], type, perChunk, to + i * iStep + k * kStep,
                      transposed ? iStep : kStep);
    }
  }
  return true;
}

/// All four warps must run the same wgmmas in the same order.
bool keepsStep(Warp &warp) {
  Block::MmaOrder &order = warp.block.mmaOrders[warp.index / 4];
  const unsigned first = warp.index / 4 * 4;
  const size_t position = warp.mmasIssued++ - order.common;
  if (position == order.ahead.size()) order.ahead.push_back(warp.pc);
  if (first + 4 > warp.block.warps.size() || warp.live != allLanes) {
    warp.fail(
        "divergent-warpgroup",
        fmt::format("{} runs a wgmma, but its warpgroup has fewer than 128 threads", warp.name()));
    return false;
  }
  if (order.ahead[position] != warp.pc) {
    warp.fail("divergent-warpgroup",
              fmt::format("{} runs another wgmma than the rest of its warpgroup", warp.name()));
    warp.note(order.ahead[position], "another warp ran this one");
    return false;
  }
  for (unsigned index = first; index < first + 4; ++index)
    if (warp.block.warps[index].mmasIssued == order.common) return true;
  ++order.common;
  order.ahead.pop_front();
  return true;
}

struct Wgmma {
  Product::Form form;
  /// Without a descriptor, A is the instruction's first four sources.
  std::optional<Operand> a;
  Operand b, accumulates;
  bool negates = false, transposedA = false, transposedB = false;

  Step operator()(Warp &warp, const Instruction &self, Lanes) const {
    if (!keepsStep(warp)) return Step::Fault;
    for (const Operand operand : {a.value_or(b), b, accumulates})
      for (unsigned lane = 1; lane < warpSize; ++lane)
        if (warp.get(operand, lane) != warp.get(operand, 0))
          return warp.fail("bad-operand", fmt::format("the lanes of {} give a wgmma different "
                                                      "descriptors or predicates",
                                                      warp.name()));
    const auto aRegisters = llvm::ArrayRef(self.sources).take_front(a ? 0 : 4);
    Accessor accessor(warp, Access::MmaRead, allLanes);
    Product product(form);
    if (!a)
      product.readA(warp, aRegisters);
    else if (!readShared(warp, accessor, {warp.get(*a, 0), transposedA}, form.a,
                         warp.index % 4 * Product::m, Product::m, product.a, form.k, 1))
      return Step::Fault;
    if (!readShared(warp, accessor, {warp.get(b, 0), transposedB}, form.b, 0, form.n, product.b, 1,
                    form.n))
      return Step::Fault;
    if (!warp.mmas.issue(warp, self.dests, aRegisters, form.n << 8 | form.k, accessor.id()))
      return Step::Fault;
    if (negates) product.negateA();
    product.readD(
        warp,
        llvm::ArrayRef(self.dests).take_front(warp.get(accumulates, 0) ? self.dests.size() : 0));
    product.multiply();
    product.writeD(warp, self.dests);
    return Step::Next;
  }
};

void decodeProduct(Decoder &d) {
  const auto form = takeProductForm(d, "m64n");
  if (!form || form->aRegisters() != 4) return;
  Wgmma wgmma{*form};
  wgmma.form.narrow = form->a.kind >= Type::E4M3;
  d.dests(form->dRegisters(), b32);
  if (d.peek().kind == ptx::Operand::List)
    d.sources(4, b32);
  else
    wgmma.a = d.source(b64);
  wgmma.b = d.source(b64);
  wgmma.accumulates = d.source(pred);
  if (form->a.isFloat()) {
    const int64_t scaleA = d.immediate();
    wgmma.negates = scaleA != d.immediate();
  }
  if (form->a.isHalf()) {
    wgmma.transposedA = wgmma.a && d.immediate();
    wgmma.transposedB = d.immediate();
  }
  d.instruction.kind = Instruction::AsyncMma;
  d.define(wgmma);
}

void decodeWgmma(Decoder &d) {
  d.needs(90);
  if (d.builder.module.architecture > 90) d.fail("only sm_90a has it");
  if (!d.take("sync") || !d.take("aligned")) return;
  d.gatherWarp();
  if (d.take("mma_async")) {
    decodeProduct(d);
  } else if (d.take("fence")) {
    d.define([](Warp &warp, const Instruction &, Lanes) {
      warp.mmas.fence();
      return Step::Next;
    });
  } else if (d.take("commit_group")) {
    d.define([](Warp &warp, const Instruction &, Lanes) {
      warp.mmas.commit();
      return Step::Next;
    });
  } else if (d.take("wait_group")) {
    d.define([newest = uint32_t(d.immediate())](Warp &warp, const Instruction &, Lanes) {
      warp.mmas.wait(warp, newest);
      return Step::Next;
    });
  }
}

} // namespace

void addWarpgroupMatrices(InstructionSet &set) { set["wgmma"] = decodeWgmma; }

} // namespace tkc::sim
