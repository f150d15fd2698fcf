// One grid as the passes see it.
#pragma once

#include "ir/Builder.h"
#include "ir/Kernel.h"
#include "ir/Lowered.h"
#include "passes/Schedule.h"
#include "support/Diagnostics.h"
#include "targets/Target.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SmallPtrSet.h"

namespace tkc::passes {

using ir::Access;
using ir::Attr;
using ir::Block;
using ir::Builder;
using ir::Carried;
using ir::HintKind;
using ir::Op;
using ir::OpKind;
using ir::Type;
using ir::Value;
using ir::Values;

/// An index that is outside every tensor and window.
constexpr int64_t kOutside = (int64_t{1} << 31) - (1 << 20);

/// Why a fast path is not taken, and what the program can do about it. False if nothing is in the
/// way.
struct Obstacle {
  Obstacle(const char *why = nullptr, const char *fix = "") : why(why), fix(fix) {}
  explicit operator bool() const { return why != nullptr; }

  const char *why, *fix;
};

struct GridContext {
  GridContext(Op &op, ir::Kernel &kernel, const Target &target, Diagnostics &diagnostics);

  Op *op;
  ir::Kernel *kernel;
  const Target *target;
  Diagnostics *diagnostics;
  Schedule schedule;

  Block &body() const { return op->body(); }
  /// The `parallel` ops, outermost first. None once items are scheduled.
  llvm::SmallVector<Op *> variables() const;
  /// The innermost `parallel`'s block.
  Block &item() const { return variables().back()->body(); }
  /// The matrix instruction that this grid uses.
  const Target::Mma &mma() const {
    return schedule.tensorMemory ? target->tensorMemory.mma : target->mma;
  }
  int64_t groups() const { return schedule.warps / mma().groupWarps; }
  /// Inserts on the host, before the launch.
  Builder host() const { return Builder(op); }
  bool onHost(const Value *value) const { return !op->defines(value); }
  bool writes(const Value *tensor) const { return written_.contains(tensor); }
  ir::TensorFacts facts(const Value *tensor) const;
  /// The dim of an access's tile along which memory is, or is most likely, contiguous.
  int contiguousDim(const Op &access) const;

  /// Warns that a hint was not followed.
  void refuse(const ir::Hint &hint, const std::string &why) const;
  Diagnostic &remark(const Op &about, std::string id, std::string text) const;

private:
  llvm::SmallPtrSet<const Value *, 4> written_;
};

/// The op in `block` that is or contains `op`; null if there is none.
Op *ancestorIn(const Block &block, Op *op);
/// The nearest `for` or `while` round `op` within its work item.
Op *enclosingLoop(const Op &op);
bool containsOp(const Block &block, OpKind kind);
/// Inserts right after `value` is made.
Builder afterDefinition(const Value *value);
/// The place of this CTA's item among its cluster's, along a grid variable.
Value *rankAlong(Builder &builder, const Schedule &schedule, int variable);
/// An `if` with no results, whose blocks hold only their yields.
Op *branchOn(Builder &builder, Value *condition);
/// The first value of `op`'s hint, if it has one.
std::optional<int64_t> hinted(const Op &op, HintKind kind);
/// The bytes of a tile in shared memory or registers.
int64_t tileBytes(const Type &type);
/// The user's name for a value, or for what it was made from.
std::string describe(const Value *value);

} // namespace tkc::passes
