// A slot is a linear value: on every path, the acquire or receive that gives it is followed by just
// one commit or release, and its buffers are used only between the two. A loop or a branch may take
// a slot over and hand it on.
#include "ir/Channel.h"
#include "ir/verify/Checks.h"

#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/STLExtras.h"

namespace tkc::ir {
namespace {

class SlotChecker {
public:
  std::optional<Violation> check(const Op &grid) {
    Held held;
    visit(grid.body(), held);
    return violation_;
  }

private:
  using Held = llvm::SmallMapVector<const Value *, std::monostate, 8>;

  void fail(const Op &op, const char *problem) {
    if (!violation_) violation_ = violationAt(op, problem);
  }

  /// These stand for no slot, or only look at one.
  static bool isFree(const Value *slot) {
    const Op *op = slot->def();
    return op && (op->is(OpKind::NoSlot) || op->is(OpKind::Peek) ||
                  (op->is(OpKind::Receive) && ChannelOp::of(*op).filledOnce()));
  }

  void giveUp(const Op &op, const Value *slot, Held &held) {
    if (slot->type.isSlot() && !isFree(slot) && !held.erase(slot))
      fail(op, "gives up a slot that is not held");
  }

  static void take(llvm::ArrayRef<Value *> values, Held &held) {
    for (const Value *value : values)
      if (value->type.isSlot() && !isFree(value)) held.insert({value, {}});
  }

  static bool same(const Held &a, const Held &b) {
    return a.size() == b.size() &&
           llvm::all_of(a, [&](const auto &entry) { return b.contains(entry.first); });
  }

  /// The last iteration of a pipelined loop may take no slot, and so leave none to give up.
  static bool mayBeNone(const Value *slot) {
    Op *loop = slot->def();
    if (!loop || !isLoop(*loop)) return false;
    const Value *next = Carried{loop, slot->index()}.next();
    const Op *branch = next->definedBy(OpKind::If);
    return branch && branch->body(1).back()->operand(next->index())->definedBy(OpKind::NoSlot);
  }

  void visit(const Block &block, Held &held) {
    take(block.arguments(), held);
    for (const Op &op : block) {
      for (const Value *operand : op.operands()) {
        if (!operand->type.isShared() && !operand->type.isTmem()) continue;
        const Value *slot = slotOf(operand);
        if (slot && !op.has(kPure) && !isFree(slot) && !held.contains(slot))
          fail(op, "uses a slot that is not held");
      }
      if (op.is(OpKind::Commit) || op.is(OpKind::Release) || op.is(OpKind::Yield) || isLoop(op))
        for (const Value *operand : op.operands()) giveUp(op, operand, held);
      if (!op.blocks().empty()) visitBlocks(op, held);
      take(op.results(), held);
    }
    held.remove_if([&](const auto &entry) {
      const Value *slot = entry.first;
      if (slot->block() != &block) return false;
      if (!mayBeNone(slot))
        fail(slot->def() ? *slot->def() : *block.parent(), "takes a slot that is never given up");
      return true;
    });
  }

  void visitBlocks(const Op &op, Held &held) {
    Held inside = held;
    visit(*op.blocks().back(), inside);
    if (op.is(OpKind::If)) visit(op.body(0), held);
    if (!same(inside, held))
      fail(op, op.is(OpKind::If) ? "gives up a slot in only one of its branches"
                                 : "gives up a slot that was taken outside it");
  }

  std::optional<Violation> violation_;
};

} // namespace

std::optional<Violation> checkSlots(const Op &grid) { return SlotChecker().check(grid); }

} // namespace tkc::ir
