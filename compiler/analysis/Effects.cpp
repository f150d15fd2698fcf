#include "analysis/Effects.h"

#include "analysis/Affine.h"
#include "analysis/Ranges.h"
#include "layout/Algebra.h"

namespace tkc::passes {
namespace {

using enum OpKind;

/// The least that `value` changes from one iteration to the next, or 0. A range's step may be
/// unknown, but it is positive, and so at least any constant factor of it.
int64_t leastStep(AffineForms &forms, const Op &loop, Value *value) {
  if (const std::optional<int64_t> step = forms.strideIn(loop, value, loop.body().argument(0)))
    return std::abs(*step);
  const Op *range = loop.operand(0)->definedBy(TripCount), *sum = value->definedBy(Add);
  if (sum && !loop.defines(sum->operand(0))) value = sum->operand(1);
  const Op *distance = value->definedBy(Mul);
  if (!range || !distance || distance->operand(0) != loop.body().argument(0) ||
      distance->operand(1) != range->operand(2))
    return 0;
  int64_t least = 1;
  if (const Op *mma = range->operand(2)->definedBy(Mul))
    for (const Value *factor : mma->operands())
      least = std::max(least, ir::constantInt(factor).value_or(1));
  return least;
}

int64_t lengthOf(const Op &op, const ir::AxisIndex &axis) {
  return axis.dim < 0 ? 1 : ir::accessShape(op)[axis.dim];
}

/// Along one axis of two accesses whose indices differ by a constant.
struct Cover {
  const ir::AxisIndex &axis;
  int64_t length; ///< From the first element of either to the last.
  bool apart;
};

/// Whether a branch round `op` is taken only if the two indices differ.
bool runsOnlyIfUnequal(const Op &op, const Value *x, const Value *y) {
  for (const Op *inner = &op; inner->parentOp()->is(If); inner = inner->parentOp()) {
    const Op &branch = *inner->parentOp(), *test = branch.operand(0)->def();
    if (test && inner->parent() == &branch.body(0) &&
        llvm::is_contained({Lt, Gt, Ne}, test->kind) && llvm::is_contained(test->operands(), x) &&
        llvm::is_contained(test->operands(), y) && x != y)
      return true;
  }
  return false;
}

/// Whether they take different ones of an axis's whole tiles, as `c[m, n]` and `c[n, m]` do under
/// `if n.start < m.start`.
bool takeDifferentTiles(const Op &a, const ir::AxisIndex &x, const Op &b, const ir::AxisIndex &y) {
  Ranges ranges;
  return (runsOnlyIfUnequal(a, x.index, y.index) || runsOnlyIfUnequal(b, x.index, y.index)) &&
         std::min(ranges.of(x.index).divisor, ranges.of(y.index).divisor) >=
             std::max(lengthOf(a, x), lengthOf(b, y));
}

/// Whether two accesses miss each other within an iteration, and each loop round them moves both
/// clear of where they were. An index that overflows is a fault.
bool neverMeet(const Op &a, const Op &b) {
  if (enclosingLoop(a) != enclosingLoop(b)) return false;
  const Access first = Access::of(a), second = Access::of(b);
  AffineForms forms;
  llvm::SmallVector<Cover> covers;
  for (auto [x, y] : llvm::zip(first.axes, second.axes)) {
    if (x.gathers() || y.gathers() || x.offset != y.offset) continue;
    if (!enclosingLoop(a) && takeDifferentTiles(a, x, b, y)) return true;
    const std::optional<int64_t> to = forms.of(y.index)->distanceFrom(*forms.of(x.index));
    if (!to) continue;
    const int64_t length =
        std::max(lengthOf(a, x), *to + lengthOf(b, y)) - std::min<int64_t>(0, *to);
    covers.push_back({x, length, length >= lengthOf(a, x) + lengthOf(b, y)});
  }
  if (&a != &b && llvm::none_of(covers, [](const Cover &cover) { return cover.apart; }))
    return false;

  const Op *outermost = nullptr;
  for (const Op *loop = enclosingLoop(a); loop; loop = enclosingLoop(*loop)) outermost = loop;
  for (const Op *loop = enclosingLoop(a); loop; loop = enclosingLoop(*loop)) {
    const auto movesClear = [&](const Cover &cover) {
      if (cover.axis.windowed() && outermost->defines(cover.axis.offset)) return false;
      return leastStep(forms, *loop, cover.axis.index) >= cover.length;
    };
    if (!loop->is(For) || llvm::none_of(covers, movesClear)) return false;
  }
  return true;
}

/// Whether two accesses miss each other along some axis, whichever items and iterations run them:
/// by their bounds, or by a constant distance between indices that the host gives.
bool liesApart(const Op &a, const Op &b) {
  Ranges ranges;
  AffineForms forms;
  const Op &grid = *a.enclosing(Grid);
  for (auto [x, y] : llvm::zip(Access::of(a).axes, Access::of(b).axes)) {
    if (x.windowed() || y.windowed()) continue;
    const Range first = ranges.of(x.index), second = ranges.of(y.index);
    if (first.most + lengthOf(a, x) <= second.least || second.most + lengthOf(b, y) <= first.least)
      return true;
    if (x.gathers() || y.gathers()) continue;
    const Affine start = *forms.of(x.index);
    const std::optional<int64_t> distance = forms.of(y.index)->distanceFrom(start);
    if (distance && (*distance >= lengthOf(a, x) || -*distance >= lengthOf(b, y)) &&
        llvm::none_of(start.terms, [&](const auto &term) { return grid.defines(term.first); }))
      return true;
  }
  return false;
}

} // namespace

llvm::SmallVector<const Op *> writesTo(const GridContext &grid, const Value *tensor) {
  llvm::SmallVector<const Op *> writes;
  for (const ir::Use use : tensor->uses())
    if ((use.op->is(Store) || use.op->is(Atomic)) && grid.op->contains(use.op))
      writes.push_back(use.op);
  return writes;
}

const char *whyNotRepeatable(const GridContext &grid) {
  for (const Op *op : ir::collect(grid.body())) {
    if (op->is(OpKind::Print) || op->is(OpKind::Assert) ||
        (ir::isLoop(*op) && ir::isUnbounded(*op)) ||
        (op->is(OpKind::Atomic) && !op->results().empty()))
      return "an item cannot be repeated harmlessly";
    if (touchesWrittenElements(*op) &&
        llvm::none_of(Access::of(*op).axes, [](const ir::AxisIndex &axis) {
          return !axis.windowed() && isPlainIndex(axis);
        }))
      return "a repeated item's writes could not be dropped";
  }
  return nullptr;
}

void markReadOnlyLoads(const GridContext &grid) {
  llvm::DenseMap<const Value *, llvm::SmallVector<const Op *>> writes;
  ir::walk(grid.body(), [&](Op &load) {
    if (!load.is(Load) || isReadOnly(load)) return;
    const auto [entry, isNew] = writes.try_emplace(load.operand(0));
    if (isNew) entry->second = writesTo(grid, load.operand(0));
    if (llvm::all_of(entry->second, [&](const Op *write) { return liesApart(load, *write); }))
      load.set(Attr::ReadOnly, 1);
  });
}

bool sameThreadsTouch(const Op &a, const Op &b) {
  const Access first = Access::of(a), second = Access::of(b);
  const auto same = [](const ir::AxisIndex &x, const ir::AxisIndex &y) {
    return !x.gathers() && x.index == y.index && x.dim == y.dim && x.offset == y.offset;
  };
  return bitWidth(first.tensor->type.element) >= 8 && llvm::equal(first.axes, second.axes, same) &&
         ir::accessLayout(a) == ir::accessLayout(b) &&
         ir::accessLayout(a) == exclusive(ir::accessLayout(a));
}

bool endsAtEdge(const Op &op, int dim, std::optional<int64_t> extent) {
  const Access access = Access::of(op);
  const int axis = access.axisOf(dim);
  if (axis < 0 || access.axes[axis].windowed()) return false;
  const int64_t edge = access.tensor->type.shape[axis];
  return edge != Type::kDynamic &&
         Ranges().of(access.axes[axis].index).least + extent.value_or(ir::accessShape(op)[dim]) >=
             edge;
}

bool neverReturns(const Op &op) { return neverMeet(op, op); }

bool isBlindAddition(const Op &op) {
  return op.is(Atomic) && op.results().empty() && ir::combineOf(op) == Add;
}

bool mayConflict(const Op &a, const Op &b) {
  if (!touchesWrittenElements(a) || !touchesWrittenElements(b)) return false;
  if ((a.is(Load) && b.is(Load)) || (isBlindAddition(a) && isBlindAddition(b))) return false;
  return !liesApart(a, b) && !neverMeet(a, b);
}

} // namespace tkc::passes
