#include "passes/Overlap.h"

#include "passes/Facts.h"

namespace tkc::passes {
namespace {

using enum OpKind;

/// How much `value` changes from one trip of `loop` to the next, if that is a constant.
std::optional<int64_t> stepIn(const Op &loop, const Value *value, int depth = 0) {
  constexpr int64_t kDeepest = 12, kLargest = 1 << 30;
  if (!loop.defines(value) || value->definedBy(Const)) return 0;
  if (value == loop.body().argument(0)) return 1;
  const Op *op = value->def();
  if (!op || depth > kDeepest || !(op->is(Add) || op->is(Sub) || op->is(Mul))) return std::nullopt;
  const auto a = stepIn(loop, op->operand(0), depth + 1),
             b = stepIn(loop, op->operand(1), depth + 1);
  if (!a || !b || std::abs(*a) > kLargest || std::abs(*b) > kLargest) return std::nullopt;
  if (!op->is(Mul)) return op->is(Add) ? *a + *b : *a - *b;
  if (*a == 0 && *b == 0) return 0;
  const std::optional<int64_t> factor = ir::constantInt(op->operand(*a == 0 ? 0 : 1));
  if (!factor || std::abs(*factor) > kLargest) return std::nullopt;
  return (*a + *b) * *factor;
}

int64_t lengthOf(const Op &op, const ir::AxisIndex &axis) {
  return axis.dim < 0 ? 1 : ir::accessShape(op)[axis.dim];
}

/// Whether each loop round the access moves it clear of where it was. An index that overflows
/// is a fault.
bool neverReturns(const Op &op) {
  const Access access = Access::of(op);
  const Op *outermost = nullptr;
  for (const Op *loop = enclosingLoop(op); loop; loop = enclosingLoop(*loop)) outermost = loop;
  for (const Op *loop = enclosingLoop(op); loop; loop = enclosingLoop(*loop)) {
    const auto movesClear = [&](const ir::AxisIndex &axis) {
      if (axis.gathers() || (axis.windowed() && outermost->defines(axis.offset))) return false;
      const std::optional<int64_t> step = stepIn(*loop, axis.index);
      return step && std::abs(*step) >= lengthOf(op, axis);
    };
    if (!loop->is(For) || llvm::none_of(access.axes, movesClear)) return false;
  }
  return true;
}

bool liesApart(const Op &a, const Op &b) {
  Facts facts;
  for (auto [x, y] : llvm::zip(Access::of(a).axes, Access::of(b).axes)) {
    if (x.windowed() || y.windowed()) continue;
    const Fact first = facts.of(x.index), second = facts.of(y.index);
    if (first.most + lengthOf(a, x) <= second.least || second.most + lengthOf(b, y) <= first.least)
      return true;
  }
  return false;
}

} // namespace

bool isBlindAddition(const Op &op) {
  return op.is(Atomic) && op.results().empty() && ir::combineOf(op) == Add;
}

bool mayConflict(const Op &a, const Op &b) {
  if (!ir::isAccess(a) || !ir::isAccess(b)) return false;
  if ((a.is(Load) && b.is(Load)) || (isBlindAddition(a) && isBlindAddition(b))) return false;
  return &a == &b ? !neverReturns(a) : !liesApart(a, b);
}

} // namespace tkc::passes
