// Resolves a kernel's names, lays out its variables, and inlines its calls.
#pragma once

#include "sim/isa/Decoder.h"

#include "llvm/ADT/DenseMap.h"

namespace tkc::sim {

class KernelBuilder {
public:
  /// A variable's address, or a special register.
  struct Symbol {
    Operand value;
    Space space = Space::Generic;
  };

  KernelBuilder(const ptx::Module &module, const ptx::Function &function);
  Result<Kernel> build();

  std::optional<Operand> findRegister(llvm::StringRef name, unsigned scope);
  bool isPredicate(llvm::StringRef name, unsigned scope) const;
  std::optional<Symbol> findSymbol(const ptx::Operand &operand, unsigned scope, bool wide);
  Operand constant(uint64_t value, bool wide);
  /// A new register.
  Operand allocate(bool wide);
  /// Where `_` is written.
  static Operand sink(bool wide) { return {.row = 0, .wide = wide}; }
  static Operand carryFlag() { return {.row = 2}; }

  /// These compute an operand written `name+offset` or `!name` into a new register.
  Operand emitSum(const ptx::Statement &statement, Operand base, uint64_t offset);
  Operand emitNot(const ptx::Statement &statement, Operand predicate);

  /// Makes a label, the labels of a `.branchtargets`, or the function's end a target of `d`.
  void addTarget(Decoder &d, llvm::StringRef label);
  void addTargetTable(Decoder &d, llvm::StringRef table);
  void addReturnTarget(Decoder &d);

  void append(Instruction instruction) { kernel.code.push_back(std::move(instruction)); }
  void fail(const ptx::Statement &statement, std::string name, std::string message);

  const ptx::Module &module;
  /// The `.cta_group` of the tcgen05 instructions so far, or 0.
  unsigned ctaGroup = 0;

private:
  /// One inlined copy of a function.
  struct Frame {
    const ptx::Function &function;
    Frame *caller = nullptr;
    llvm::DenseMap<std::pair<unsigned, llvm::StringRef>, Operand> registers{0};
    /// Offsets in local memory.
    llvm::DenseMap<const ptx::Variable *, uint32_t> locals{0};
    /// Instructions whose targets are still indices of statements.
    std::vector<uint32_t> branches;
  };

  void emitFunction(Frame &callee);
  void emitCall(const ptx::Statement &statement);
  std::optional<std::vector<uint32_t>> argumentOffsets(const ptx::Operand &list, unsigned scope);
  /// The innermost scope from `scope` outwards for which `declares` holds.
  const ptx::Scope *findScope(unsigned scope,
                              llvm::function_ref<bool(const ptx::Scope &)> declares) const;
  std::pair<const ptx::Scope *, Type> findDeclaration(llvm::StringRef name, unsigned scope) const;
  const ptx::Variable *findVariable(llvm::StringRef name, unsigned scope) const;
  uint32_t localOffset(const ptx::Variable &variable);
  uint32_t sharedAddress(const ptx::Variable &variable);
  Operand preset(Preset::Kind kind, uint32_t argument, bool wide);
  void contractProducts();
  void markMmaNeighbours();

  Kernel kernel;
  Frame *frame = nullptr;
  Status fault;
  std::map<std::pair<uint64_t, bool>, Operand> constants;
  llvm::DenseMap<const ptx::Variable *, uint32_t> sharedAddresses;
  uint64_t localEnd = 0, sharedEnd = sharedBase, dynamicAlignment = 16;
};

} // namespace tkc::sim
