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

/// A register of `f32x2` is two rows of floats; one of `f32` leaves the second unset.
using FloatRows = std::array<Row, 2>;

FloatRows read(const Warp &warp, Operand operand, uint32_t flippedBits = 0) {
  FloatRows rows;
  for (unsigned i = 0; i <= operand.wide; ++i) {
    rows[i] = static_cast<const Row *>(warp.row(operand))[i];
    for (uint32_t &lane : rows[i].lanes) lane ^= flippedBits;
  }
  return rows;
}

void write(Warp &warp, Operand dest, Lanes lanes, const FloatRows &rows) {
  if (!dest.wide) return warp.set(dest, lanes, rows[0].lanes);
  uint64_t pairs[warpSize];
  std::memcpy(pairs, rows.data(), sizeof(pairs));
  warp.set(dest, lanes, pairs);
}

void multiplyAdd(Warp &warp, Operand dest, Lanes lanes, const FloatRows &a, const FloatRows &b,
                 const FloatRows &c) {
  FloatRows results;
  for (unsigned i = 0; i <= dest.wide; ++i) fusedMultiplyAdd(results[i].lanes, &a[i], &b[i], &c[i]);
  write(warp, dest, lanes, results);
}

/// Whether it is that instruction, on one f32 or on two.
bool is(const Instruction &instruction, llvm::StringRef opcode) {
  llvm::StringRef own = instruction.statement->opcode;
  own.consume_back("x2");
  return own == opcode && instruction.dests.size() == 1;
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

  Operand constantFor(const Instruction &instruction, float number) const {
    const uint64_t bits = std::bit_cast<uint32_t>(number);
    const bool wide = instruction.dests[0].wide;
    return builder.constant(wide ? bits << 32 | bits : bits, wide);
  }

  /// Makes a `mul`, or a move or negation of its result, save the factors of what it writes.
  Factors saveFactors(Instruction &instruction) {
    if (const auto known = saved.find(&instruction); known != saved.end()) return known->second;
    Instruction *origin = origins.lookup(&instruction);
    const Factors from =
        origin ? saveFactors(*origin) : Factors{instruction.sources[0], instruction.sources[1]};
    const bool wide = instruction.dests[0].wide;
    const Factors to{builder.allocate(wide), builder.allocate(wide)};
    const uint32_t sign = is(instruction, "neg.f32") ? signBit : 0;
    const Operand minusZero = constantFor(instruction, -0.0F);
    instruction.action = Action([=](Warp &warp, const Instruction &self, Lanes lanes) {
      const FloatRows left = read(warp, from.left, sign), right = read(warp, from.right);
      write(warp, to.left, lanes, left);
      write(warp, to.right, lanes, right);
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
    const Operand one = constantFor(sum, 1);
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
