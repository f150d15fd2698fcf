// What the files of this folder use to turn a PTX statement into an instruction.
//
// A decoding function takes the modifiers that it knows, names the operands, and defines the code.
// A modifier or operand that is left over makes the instruction unknown: none is silently ignored.
#pragma once

#include "sim/machine/Kernel.h"

namespace tkc::sim {

class KernelBuilder;

class Decoder {
public:
  using Words = std::initializer_list<llvm::StringRef>;
  /// Loads, stores and conversions take registers wider than their type.
  enum Fit : uint8_t { Exact, Loose };

  Decoder(KernelBuilder &builder, const ptx::Statement &statement);

  /// The opcode up to its first dot.
  llvm::StringRef mnemonic() const { return name; }
  bool take(llvm::StringRef modifier);
  /// The index of the one that was taken.
  std::optional<unsigned> choose(Words choices);
  /// Takes the first modifier that starts with `prefix`, and returns the rest of it.
  std::optional<llvm::StringRef> takePrefixed(llvm::StringRef prefix);
  /// For modifiers that change nothing in the simulator.
  void ignore(Words choices);
  /// Takes the first type that is left.
  Type type();
  std::optional<Type> optionalType();
  /// Takes the first state space that is left, if any.
  Space space();
  /// 1, or N for `.vN`.
  unsigned vectorLength();

  /// Whether an operand is left.
  bool more() const { return position < statement.operands.size(); }
  const ptx::Operand &peek() const;
  const ptx::Operand &next();

  Operand dest(const ptx::Operand &operand, Type type, Fit fit = Exact);
  Operand source(const ptx::Operand &operand, Type type, Fit fit = Exact);
  Operand dest(Type type, Fit fit = Exact) { return dest(next(), type, fit); }
  Operand source(Type type, Fit fit = Exact) { return source(next(), type, fit); }
  /// `d|p`, or just `d`.
  std::pair<Operand, Operand> destPair(Type type);
  /// The next operand is a list of `count`, which may lack its braces if that is 1.
  void dests(size_t count, Type type, Fit fit = Exact);
  void sources(size_t count, Type type, Fit fit = Exact);
  llvm::ArrayRef<ptx::Operand> list(const ptx::Operand &operand, size_t count);
  MemoryOperand memory(const ptx::Operand &operand, Space space);
  MemoryOperand memory(Space space) { return memory(next(), space); }
  int64_t immediate();
  Operand constant(uint64_t value, Type type = b32);

  /// The lanes of `mask` meet at this instruction.
  void gather(Operand mask) { instruction.members = mask; }
  void gatherWarp() { gather(constant(allLanes)); }
  /// Refuses the instruction in a module for an older architecture.
  void needs(unsigned architecture);

  /// `closure(Warp &, const Instruction &, Lanes)` runs the instruction and returns a `Step`.
  template <typename Closure> void define(Closure closure) {
    instruction.action = Action(closure);
    defined = true;
  }
  void unsupported() { refused = true; }
  void fail(const std::string &reason);
  /// Appends the instruction to the kernel, or records why it cannot be.
  void finish();

  KernelBuilder &builder;
  const ptx::Statement &statement;
  Instruction instruction;

private:
  Operand named(const ptx::Operand &operand, Type type, Fit fit);

  llvm::StringRef name;
  llvm::SmallVector<llvm::StringRef, 8> modifiers;
  size_t position = 0;
  bool defined = false, refused = false;
  std::string problem;
};

using InstructionSet = llvm::StringMap<void (*)(Decoder &)>;

void addArithmetic(InstructionSet &set);
void addAsyncCopies(InstructionSet &set);
void addAtomics(InstructionSet &set);
void addBarriers(InstructionSet &set);
void addBitwise(InstructionSet &set);
void addCollectives(InstructionSet &set);
void addComparisons(InstructionSet &set);
void addControl(InstructionSet &set);
void addConversions(InstructionSet &set);
void addLaunchControl(InstructionSet &set);
void addMBarriers(InstructionSet &set);
void addMemory(InstructionSet &set);
void addMoves(InstructionSet &set);
void addMultimem(InstructionSet &set);
void addTcgen05(InstructionSet &set);
void addWarpMatrices(InstructionSet &set);
void addWarpgroupMatrices(InstructionSet &set);

/// A `.b128` register is two wide ones in a row, and is named by the first.
inline Operand upperHalf(Operand whole) { return {.row = whole.row + 2U, .wide = true}; }

/// Takes `.multicast::cluster`, and returns the bits of its mask that count, or else 0.
uint32_t takeMulticast(Decoder &d);

// Families that share a mnemonic with another.
void decodeFloatArithmetic(Decoder &d, Type type);
void decodeBulkCopy(Decoder &d);
void decodeAsyncStore(Decoder &d);
/// `vprintf` and `__assertfail`, whose arguments are at these offsets in local memory.
void decodeSystemCall(Decoder &d, llvm::StringRef callee, llvm::ArrayRef<uint32_t> arguments);

} // namespace tkc::sim
