// A PTX module as it is written. Names point into the text, which must outlive the tree.
#pragma once

#include "sim/Simulator.h"
#include "sim/ptx/Types.h"

#include "llvm/ADT/StringMap.h"

#include <map>

namespace tkc::sim::ptx {

struct Operand {
  /// A `List` is `{a, b}` or `(a, b)`, a `Pair` is `a|b`, and an `Address` is `[a, ...]`.
  enum Kind : uint8_t { Name, Integer, Float32, Float64, List, Pair, Address };

  Kind kind = Integer;
  /// Written `!name`.
  bool negated = false;
  llvm::StringRef name;
  /// A literal's bits, or what is added to a name.
  uint64_t value = 0;
  std::vector<Operand> items;
};

/// A `.loc`.
struct SourceLine {
  int file = 0, line = 0, column = 0;

  auto operator<=>(const SourceLine &) const = default;
};

struct Statement {
  llvm::StringRef opcode;
  std::optional<Operand> guard;
  std::vector<Operand> operands;
  unsigned scope = 0;
  int ptxLine = 0;
  SourceLine source;
};

struct Variable {
  /// The address of `symbol` is added to the 8 bytes at `offset`.
  struct Relocation {
    size_t offset;
    llvm::StringRef symbol;
  };

  llvm::StringRef name;
  /// Constant memory counts as global.
  Space space = Space::Global;
  uint64_t alignment = 1, bytes = 0;
  /// Declared with `[]`: the dynamic shared memory.
  bool unsized = false;
  std::vector<uint8_t> initial;
  std::vector<Relocation> relocations;
};

/// What one pair of braces declares.
struct Scope {
  struct Registers {
    Type type;
    /// N for `name<N>`, and 0 for a single register.
    uint64_t count = 0;
  };

  /// The outermost scope, 0, is its own parent.
  unsigned parent = 0;
  llvm::StringMap<Registers> registers;
  llvm::StringMap<Variable> variables;
  /// The index of the statement that follows each label.
  llvm::StringMap<size_t> labels;
  llvm::StringMap<std::vector<llvm::StringRef>> branchTargets;
};

/// From `// tk.role NAME FIRST_WARP WARPS` or `// tk.buffer NAME OFFSET BYTES`.
struct NamedRange {
  std::string name;
  uint64_t first = 0, count = 0;

  bool contains(uint64_t index) const { return index >= first && index - first < count; }
};

struct Function {
  llvm::StringRef name;
  bool isKernel = false;
  int ptxLine = 0;
  std::vector<Variable> parameters, results;
  std::optional<Dim3> maxThreads, requiredThreads, requiredCluster;
  uint32_t minBlocksPerSm = 0, maxRegisters = 0;
  std::vector<Scope> scopes;
  std::vector<Statement> body;
  std::vector<NamedRange> roles, buffers;
};

struct Module {
  /// 80 for `.target sm_80`.
  unsigned architecture = 0;
  /// The target ends in `a` or `f`, so it has the features of only some cards.
  bool isSpecific = false;
  std::vector<Variable> variables;
  /// Only those with a body.
  std::vector<Function> functions;
  std::map<int, std::string> files;

  const Function *find(llvm::StringRef name) const;
};

Result<Module> parse(llvm::StringRef text);

} // namespace tkc::sim::ptx
