// A kernel ready to run: calls inlined, names resolved, and each instruction bound to its code.
#pragma once

#include "sim/machine/Lanes.h"
#include "sim/ptx/Syntax.h"

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SmallVector.h"

#include <new>
#include <type_traits>

namespace tkc::sim {

class Warp;
struct Instruction;

/// One 32-bit register of a whole warp. A 64-bit register takes two rows, as 32 `uint64_t`.
/// Narrower values have unspecified high bits, and a predicate is 0 or all ones.
struct alignas(64) Row {
  uint32_t lanes[warpSize];
};

/// A register, or an immediate that has been spread over a row of `Kernel::constants`.
struct Operand {
  uint32_t row : 30 = 0;
  uint32_t wide : 1 = false;
  uint32_t constant : 1 = false;
};

/// `[base + offset]`
struct MemoryOperand {
  Operand base;
  Space space = Space::Generic;
  int64_t offset = 0;
};

/// What the executing lanes do after an instruction.
enum class Step : uint8_t {
  Next,
  /// Go to the instruction's first target.
  Jump,
  /// Each lane goes to the target that the first source selects.
  Switch,
  /// Run the instruction again later.
  Blocked,
  Exit,
  Fault,
};

/// An instruction's code: a small closure, stored in place.
class Action {
public:
  Action() = default;
  template <typename Closure> explicit Action(Closure closure) {
    static_assert(sizeof(Closure) <= sizeof(state) &&
                  std::is_trivially_copy_constructible_v<Closure>);
    new (state) Closure(closure);
    call = [](const void *state, Warp &warp, const Instruction &self, Lanes lanes) -> Step {
      return (*static_cast<const Closure *>(state))(warp, self, lanes);
    };
  }

  Step operator()(Warp &warp, const Instruction &self, Lanes lanes) const {
    return call(state, warp, self, lanes);
  }

private:
  Step (*call)(const void *, Warp &, const Instruction &, Lanes) = nullptr;
  alignas(8) unsigned char state[80] = {};
};

struct Instruction {
  /// The kinds that the executor or a check must tell apart.
  enum Kind : uint8_t { Plain, Copy, WarpSync, AsyncMma, Leaves };

  Action action;
  llvm::SmallVector<Operand, 2> dests;
  llvm::SmallVector<Operand, 4> sources;
  std::optional<Operand> guard;
  /// The lanes that must all be here before any goes on.
  std::optional<Operand> members;
  bool guardNegated = false;
  Kind kind = Plain;
  /// Uses a register that an asynchronous MMA may hold.
  bool nearMma = false;
  /// Of diverged lanes, those at the lowest rank run first, which brings them together again.
  uint32_t rank = 0;
  llvm::SmallVector<uint32_t, 1> targets;
  const ptx::Statement *statement = nullptr;
};

/// A register that holds a special register or a variable's address from the start.
struct Preset {
  // clang-format off
  enum Kind : uint8_t {
    Thread, BlockExtent, BlockIndex, GridExtent, ClusterIndex, ClusterCount, IndexInCluster,
    ClusterExtent, Rank, ClusterSize, Lane, WarpIndex, Sm, SmCount, LanesEqual, LanesBelow,
    LanesUpTo, LanesAbove, LanesFrom, DynamicBytes, StaticShared, DynamicShared, GlobalVariable,
  };
  // clang-format on

  Kind kind;
  /// An axis, an offset, or an index in `ptx::Module::variables`.
  uint32_t argument = 0;
  Operand target;
};

/// Shared addresses start here: the card keeps the first KiB for itself.
constexpr uint32_t sharedBase = 1024;

struct Kernel {
  const ptx::Module *module = nullptr;
  const ptx::Function *function = nullptr;
  std::vector<Instruction> code;
  std::vector<Row> constants;
  std::vector<Preset> presets;
  uint32_t rows = 0;
  /// For each thread.
  uint32_t localBytes = 0;
  std::vector<uint32_t> parameterOffsets;
  uint32_t parameterBytes = 0;
  /// By address.
  std::vector<ptx::NamedRange> staticShared;
  uint32_t dynamicSharedBase = sharedBase;
  bool usesAsyncMma = false;

  Place placeOf(uint32_t pc) const;
};

Place placeOf(const ptx::Module &module, const ptx::Statement &statement);

Result<Kernel> decodeKernel(const ptx::Module &module, const ptx::Function &function);

/// Sets every `Instruction::rank`.
void rankInstructions(Kernel &kernel);

} // namespace tkc::sim
