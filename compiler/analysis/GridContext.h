// One grid as the passes see it, and small questions about its structure.
#pragma once

#include "ir/Builder.h"
#include "ir/Channel.h"
#include "ir/Kernel.h"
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
using ir::ChannelOp;
using ir::HintKind;
using ir::Op;
using ir::OpKind;
using ir::Role;
using ir::Schedule;
using ir::Site;
using ir::Transport;
using ir::Type;
using ir::Value;
using ir::Values;

/// An index that is outside every tensor and window.
constexpr int64_t kOutside = (int64_t{1} << 31) - (1 << 20);

/// Tiles up to this size are cheap to keep several of.
constexpr int64_t kSmallTileBytes = 2048;

/// Why a fast path is not taken, and what the program can do about it. False if nothing is in the
/// way.
struct Obstacle {
  Obstacle(const char *why = nullptr, const char *fix = "") : why(why), fix(fix) {}
  explicit operator bool() const { return why != nullptr; }

  const char *why, *fix;
};

struct GridContext;

struct Pass {
  std::string_view name;
  void (*run)(GridContext &);
  /// What the IR is once it has run.
  ir::Level level;
  /// Fills in the choices that `run` applies, where those depend on what earlier passes made. Only
  /// the planner calls it, on its own copy of the grid.
  void (*choose)(GridContext &) = nullptr;
  /// Whether it shapes one item, so that a schedule's price depends on it.
  bool priced = false;
};

struct GridContext {
  Op *op;
  ir::Kernel *kernel;
  const Target *target;
  Diagnostics *diagnostics;
  /// The passes that apply a schedule. The planner tries one out by running them on a copy.
  llvm::ArrayRef<Pass> lowering;
  Schedule schedule;
  /// Whether a rewrite may take more registers or shared memory than the program as written.
  bool mayGrow = true;
  /// Whether one has. If the kernel then does not fit, it is lowered again without them.
  bool grew = false;

  /// The same grid, with its diagnostics going elsewhere.
  GridContext reportingTo(Diagnostics &other) const {
    GridContext copy = *this;
    copy.diagnostics = &other;
    return copy;
  }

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

  ir::TensorFacts facts(const Value *tensor) const;
  /// The dim of an access's tile along which memory is, or is most likely, contiguous.
  int contiguousDim(const Op &access) const;

  /// Warns that a hint was not followed.
  void refuse(const ir::Hint &hint, const std::string &why) const;
  Diagnostic &remark(const Op &about, std::string id, std::string text) const;

  /// Notes why the schedule has what the hint `kind` would pin on `about`, unless that hint did.
  void explain(const Op &about, HintKind kind, std::string reason);
};

/// The op in `block` that is or contains `op`; null if there is none.
Op *ancestorIn(const Block &block, Op *op);
bool isWithin(const Op &op, const Block &block);
/// The nearest `for` or `while` round `op` within its work item.
Op *enclosingLoop(const Op &op);
/// The first op of that kind that uses `value`, which must have one.
Op *userOf(const Value *value, OpKind kind);
bool containsOp(const Block &block, OpKind kind);
/// The last dim of more than one element, or 0.
int lastLongDim(const Shape &shape);
/// The first and last ops of `block` that are or hold one of `ops`.
std::pair<Op *, Op *> extentIn(const Block &block, llvm::ArrayRef<Op *> ops);
/// Whether one task fills the channel for others.
inline bool joinsTasks(ChannelOp channel) { return ir::isTask(channel.producer()); }
/// The number of iterations that `loop` ran, for use after it.
Value *iterationsRun(Op &loop);
/// Inserts right after `value` is made.
Builder afterDefinition(const Value *value);
/// The place of this CTA's item among its cluster's, along a grid variable.
Value *rankAlong(Builder &builder, const Schedule &schedule, int64_t variable);
/// An `if` with no results, whose blocks hold only their yields.
Op *branchOn(Builder &builder, Value *condition);
/// The first value of `op`'s hint, if it has one.
std::optional<int64_t> hinted(const Op &op, HintKind kind);
/// The bytes of a tile in shared memory or registers.
int64_t tileBytes(const Type &type);
/// The user's name for a value, or for what it was made from.
std::string describe(const Value *value);

} // namespace tkc::passes
