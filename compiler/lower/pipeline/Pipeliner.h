// The software pipeliner. A pass says which of a loop's ops are its early stage, and how many
// iterations ahead of the rest they run. This checks that they can, and rewrites the loop:
//
//   for j { early(j); late(j) }   =>   fill      early(0) ... early(d - 1)
//                                      steady    for j { late(j); early(j + d) }
//                                      drain     late(n - d) ... late(n - 1)
//
// What the early stage hands the late one is carried round the steady loop. Scalar work, even that
// on the loop's variables, is done again by each stage that needs it. More stages come from
// pipelining the steady loop in its turn.
//
// If the loop exits on something that only the late stage knows, the early one is speculative. At
// the exit, the slots that it has filled are received and released unread.
#pragma once

#include "analysis/Slice.h"

#include "llvm/ADT/DenseSet.h"

namespace tkc::passes {

struct Stages {
  /// What becomes of the iterations in which only one stage has work.
  enum class Ends : uint8_t {
    Peeled,     ///< The fill and the drain are code of their own, so the steady loop has no tests.
    GuardEarly, ///< There is no drain: the last iteration skips its early stage.
    GuardLate,  ///< There is no fill. The late stage only releases slots, and at first has none.
  };

  /// Ops directly in the loop's body. None may depend on a late op through memory or a channel.
  llvm::SmallPtrSet<const Op *, 32> early;
  /// Only a peeled pipeline may have more than 1, and then no value can pass between its stages.
  int64_t distance = 1;
  /// The early stage goes before this op of the body. If that is the terminator and the distance is
  /// 1, the loop is only rotated: all work keeps its order, and any value may pass.
  const Op *point = nullptr;
  Ends ends = Ends::Peeled;
  /// The early stage may run once more than the loop does, so it needs no guard.
  bool overruns = false;
};

class Pipeliner {
public:
  /// Changes nothing.
  Pipeliner(Op &loop, Stages stages);

  /// What keeps the loop from being pipelined so.
  Obstacle obstacle() const { return obstacle_; }

  /// The loops that take its place. Only the steady one is always there.
  struct Loops {
    Op *fill = nullptr, *steady = nullptr, *drain = nullptr;
    Op *discard = nullptr; ///< Of what a speculative stage filled in vain.
  };
  /// Also removes the dead code of the block that holds the loop.
  Loops expand();

private:
  /// The values that go from one step of the pipeline to the next. Any may be null.
  struct State {
    Values carried;  ///< The loop's own.
    Values cursor;   ///< The early stage's copies of carried scalars, which are further on.
    Values crossing; ///< From the early stage of an iteration to its late one.

    llvm::SmallVector<Value **> fields();
  };
  /// Whose copy of the loop's `running` flag ends a loop.
  enum class Exit : uint8_t { None, Early, Late };
  using Step = llvm::function_ref<void(Builder &, State &)>;

  bool isRotation() const;
  bool isEarly(const Value *value) const;
  bool findEarlyOps();
  void findLateOps();
  Obstacle whyNotSpeculate() const;
  Exit steadyExit() const;

  void runEarly(Builder &b, Value *iteration, State &state, Value *exists = nullptr) const;
  void runEarlyIf(Builder &b, Value *exists, Value *iteration, State &state) const;
  void runLate(Builder &b, Value *iteration, State &state, Step atPoint = nullptr) const;
  Op *repeat(Builder &b, Value *count, State &state, Exit exit,
             llvm::function_ref<void(Builder &, Value *iteration, State &)> step) const;
  Op *branch(Builder &b, Value *condition, State &state, Step then, Step otherwise = nullptr) const;
  void keepDiscardedSlots(State &state, const State &discarded) const;

  void expandRotation(Builder &b, State &state, Loops &loops);
  void expandPeeled(Builder &b, State &state, Loops &loops);
  void expandGuardingEarly(Builder &b, State &state, Loops &loops) const;
  void expandGuardingLate(Builder &b, State &state, Loops &loops) const;

  Op &loop_;
  Stages stages_;
  std::vector<Carried> carried_;
  std::vector<const Op *> earlyOps_, lateOps_; ///< In order. Some may be in both.
  /// For each carried value: whether the early stage alone updates it, or has a copy of it.
  llvm::SmallVector<bool> ownedEarly_, copiedEarly_;
  llvm::SetVector<Value *> crossing_;
  bool speculates_ = false;
  llvm::DenseSet<Site> earlyFills_;
  const Block *discarding_ = nullptr;
  Obstacle obstacle_;
};

/// Whether a load can be made to read nothing by one of its indices, and so needs no branch.
bool canTurnOff(const Op &load);

} // namespace tkc::passes
