// Fuses an f32 product with the sums that use it. The PTX manual lets ptxas do that to a `mul` and
// an `add` or `sub` that name no rounding, and the seed decides whether the simulator does.
//
// A product that some sum uses also saves its factors, in registers that the PTX cannot name.
#include "sim/isa/KernelBuilder.h"
#include "sim/isa/Lanewise.h"

#include "llvm/ADT/DenseSet.h"

namespace tkc::sim {
namespace {

struct Factors {
  Operand left, right;
};

constexpr uint32_t signBit = 0x80000000;

Row read(const Warp &warp, Operand operand, uint32_t flippedBits = 0) {
  Row row = *static_cast<const Row *>(warp.row(operand));
  for (uint32_t &lane : row.lanes) lane ^= flippedBits;
  return row;
}

void multiplyAdd(Warp &warp, Operand dest, Lanes lanes, const Row &a, const Row &b, const Row &c) {
  uint32_t results[warpSize];
  fusedMultiplyAdd(results, &a, &b, &c);
  warp.set(dest, lanes, results);
}

bool is(const Instruction &instruction, llvm::StringRef opcode) {
  return instruction.statement->opcode == opcode && instruction.dests.size() == 1;
}

class Contractor {
public:
  explicit Contractor(KernelBuilder &builder) : builder(builder) {}

  void run(llvm::MutableArrayRef<Instruction> code) {
    llvm::DenseMap<uint32_t, unsigned> definitions;
    llvm::DenseSet<uint32_t> joins;
    for (const Instruction &instruction : code) {
      for (const Operand dest : instruction.dests) ++definitions[dest.row];
      joins.insert_range(instruction.targets);
    }
    // Where paths join, only a register with one definition is known to hold its product.
    std::vector<uint32_t> redefined;
    for (const auto &[pc, instruction] : llvm::enumerate(code)) {
      if (joins.contains(pc))
        for (const uint32_t row : std::exchange(redefined, {})) products.erase(row);
      if (is(instruction, "add.f32") || is(instruction, "sub.f32")) fuse(instruction);

      const bool passesOn = is(instruction, "neg.f32") || instruction.kind == Instruction::Copy;
      Instruction *origin = passesOn ? productIn(instruction.sources[0]) : nullptr;
      for (const Operand dest : instruction.dests) products.erase(dest.row);
      if (!origin && !is(instruction, "mul.f32")) continue;
      const uint32_t row = instruction.dests[0].row;
      if (definitions[row] > 1 && instruction.guard) continue;
      if (definitions[row] > 1) redefined.push_back(row);
      products[row] = &instruction;
      origins[&instruction] = origin;
    }
  }

private:
  Instruction *productIn(Operand operand) const {
    return operand.constant ? nullptr : products.lookup(operand.row);
  }

  /// Makes a `mul`, or a move or negation of its result, save the factors of what it writes.
  Factors saveFactors(Instruction &instruction) {
    if (const auto known = saved.find(&instruction); known != saved.end()) return known->second;
    Instruction *origin = origins.lookup(&instruction);
    const Factors from =
        origin ? saveFactors(*origin) : Factors{instruction.sources[0], instruction.sources[1]};
    const Factors to{builder.allocate(false), builder.allocate(false)};
    const uint32_t sign = is(instruction, "neg.f32") ? signBit : 0;
    const Operand minusZero = builder.constant(signBit, false);
    instruction.action = Action([=](Warp &warp, const Instruction &self, Lanes lanes) {
      const Row left = read(warp, from.left, sign), right = read(warp, from.right);
      warp.set(to.left, lanes, left.lanes);
      warp.set(to.right, lanes, right.lanes);
      multiplyAdd(warp, self.dests[0], lanes, left, right, read(warp, minusZero));
      return Step::Next;
    });
    return saved[&instruction] = to;
  }

  void fuse(Instruction &sum) {
    std::array<std::optional<Factors>, 2> terms;
    for (const size_t side : {0, 1})
      if (Instruction *product = productIn(sum.sources[side])) terms[side] = saveFactors(*product);
    if (!terms[0] && !terms[1]) return;
    const std::array<uint32_t, 2> signs = {0, is(sum, "sub.f32") ? signBit : 0};
    const Operand one = builder.constant(std::bit_cast<uint32_t>(1.0F), false);
    sum.action = Action([=](Warp &warp, const Instruction &self, Lanes lanes) {
      const Grid::Fusion fusion = warp.grid.fusion();
      const size_t side = !terms[0] || (terms[1] && fusion == Grid::Fusion::PreferSecond);
      const Factors factors =
          fusion == Grid::Fusion::Never ? Factors{self.sources[side], one} : *terms[side];
      multiplyAdd(warp, self.dests[0], lanes, read(warp, factors.left, signs[side]),
                  read(warp, factors.right), read(warp, self.sources[1 - side], signs[1 - side]));
      return Step::Next;
    });
  }

  KernelBuilder &builder;
  /// For each register that holds a product now, the instruction that wrote it.
  llvm::DenseMap<uint32_t, Instruction *> products;
  /// For a move or a negation, the instruction whose product it passes on.
  llvm::DenseMap<const Instruction *, Instruction *> origins;
  llvm::DenseMap<const Instruction *, Factors> saved;
};

} // namespace

void KernelBuilder::contractProducts() { Contractor(*this).run(kernel.code); }

} // namespace tkc::sim
