#include "passes/analysis/Overlap.h"

#include "layout/Algebra.h"
#include "passes/analysis/Facts.h"

namespace tkc::passes {
namespace {

using enum OpKind;

/// How much `value` changes from one trip of `loop` to the next, if that is a constant.
std::optional<int64_t> stepIn(const Op &loop, const Value *value, int depth = 0) {
  constexpr int64_t kDeepest = 12, kLargest = 1 << 30;
  if (!loop.defines(value) || value->definedBy(Const)) return 0;
  if (value == loop.body().argument(0)) return 1;
  const Op *op = value->def();
  if (!op || depth > kDeepest || !llvm::is_contained({Add, Sub, Mul, FloorDiv}, op->kind))
    return std::nullopt;
  const auto a = stepIn(loop, op->operand(0), depth + 1),
             b = stepIn(loop, op->operand(1), depth + 1);
  if (!a || !b || std::abs(*a) > kLargest || std::abs(*b) > kLargest) return std::nullopt;
  if (op->is(Add) || op->is(Sub)) return op->is(Add) ? *a + *b : *a - *b;
  if (*a == 0 && *b == 0) return 0;
  if (op->is(FloorDiv)) {
    const int64_t divisor = ir::constantInt(op->operand(1)).value_or(0);
    return divisor > 0 && *a % divisor == 0 ? std::optional(*a / divisor) : std::nullopt;
  }
  const std::optional<int64_t> factor = ir::constantInt(op->operand(*a == 0 ? 0 : 1));
  if (!factor || std::abs(*factor) > kLargest) return std::nullopt;
  return (*a + *b) * *factor;
}

/// The least that `value` changes from one trip to the next, or 0. A range's step may be unknown,
/// but it is positive, and so at least any constant factor of it.
int64_t leastStep(const Op &loop, const Value *value) {
  if (const std::optional<int64_t> step = stepIn(loop, value)) return std::abs(*step);
  const Op *range = loop.operand(0)->definedBy(TripCount), *sum = value->definedBy(Add);
  if (sum && !loop.defines(sum->operand(0))) value = sum->operand(1);
  const Op *distance = value->definedBy(Mul);
  if (!range || !distance || distance->operand(0) != loop.body().argument(0) ||
      distance->operand(1) != range->operand(2))
    return 0;
  int64_t least = 1;
  if (const Op *product = range->operand(2)->definedBy(Mul))
    for (const Value *factor : product->operands())
      least = std::max(least, ir::constantInt(factor).value_or(1));
  return least;
}

int64_t lengthOf(const Op &op, const ir::AxisIndex &axis) {
  return axis.dim < 0 ? 1 : ir::accessShape(op)[axis.dim];
}

/// An index as a value, and a constant that is added to it.
std::pair<const Value *, int64_t> splitIndex(const Value *index) {
  const Op *sum = index->definedBy(Add);
  const std::optional<int64_t> offset = sum && index->type.element == ElementType::I32
                                            ? ir::constantInt(sum->operand(1))
                                            : std::nullopt;
  return offset ? std::pair(static_cast<const Value *>(sum->operand(0)), *offset)
                : std::pair(index, int64_t{0});
}

/// Along one axis of two accesses whose indices differ by a constant.
struct Cover {
  const ir::AxisIndex &axis;
  int64_t length; ///< From the first element of either to the last.
  bool apart;
};

/// Whether two accesses miss each other within a trip, and each loop round them moves both clear
/// of where they were. An index that overflows is a fault.
bool neverMeet(const Op &a, const Op &b) {
  if (enclosingLoop(a) != enclosingLoop(b)) return false;
  const Access first = Access::of(a), second = Access::of(b);
  llvm::SmallVector<Cover> covers;
  for (auto [x, y] : llvm::zip(first.axes, second.axes)) {
    const auto [base, from] = splitIndex(x.index);
    const auto [otherBase, to] = splitIndex(y.index);
    if (x.gathers() || base != otherBase || x.offset != y.offset) continue;
    const int64_t length =
        std::max(from + lengthOf(a, x), to + lengthOf(b, y)) - std::min(from, to);
    covers.push_back({x, length, length >= lengthOf(a, x) + lengthOf(b, y)});
  }
  if (&a != &b && llvm::none_of(covers, [](const Cover &cover) { return cover.apart; }))
    return false;

  const Op *outermost = nullptr;
  for (const Op *loop = enclosingLoop(a); loop; loop = enclosingLoop(*loop)) outermost = loop;
  for (const Op *loop = enclosingLoop(a); loop; loop = enclosingLoop(*loop)) {
    const auto movesClear = [&](const Cover &cover) {
      if (cover.axis.windowed() && outermost->defines(cover.axis.offset)) return false;
      return leastStep(*loop, cover.axis.index) >= cover.length;
    };
    if (!loop->is(For) || llvm::none_of(covers, movesClear)) return false;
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

const Layout &layoutOf(const Op &access) {
  return *(access.is(Load) ? access.result() : access.operands().back())->type.layout;
}

} // namespace

bool sameThreadsTouch(const Op &a, const Op &b) {
  const Access first = Access::of(a), second = Access::of(b);
  const auto same = [](const ir::AxisIndex &x, const ir::AxisIndex &y) {
    return !x.gathers() && x.index == y.index && x.dim == y.dim && x.offset == y.offset;
  };
  return bitWidth(first.tensor->type.element) >= 8 && llvm::equal(first.axes, second.axes, same) &&
         layoutOf(a) == layoutOf(b) && layoutOf(a) == exclusive(layoutOf(a));
}

bool neverReturns(const Op &op) { return neverMeet(op, op); }

bool isBlindAddition(const Op &op) {
  return op.is(Atomic) && op.results().empty() && ir::combineOf(op) == Add;
}

bool mayConflict(const Op &a, const Op &b) {
  if (!ir::isAccess(a) || !ir::isAccess(b)) return false;
  if ((a.is(Load) && b.is(Load)) || (isBlindAddition(a) && isBlindAddition(b))) return false;
  return !liesApart(a, b) && !neverMeet(a, b);
}

} // namespace tkc::passes
