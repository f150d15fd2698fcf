// Skips a mask in the iterations where it keeps every element.
//
//   s = where(n.cols <= m.rows, s, -inf)   =>   if not n.end - 1 <= m.start { s = where(...) }
//
// A loaded operand of an MMA should stay in shared memory, which it cannot do on just one side of a
// branch. So there the loop is cut in two, and its first part has no such mask.
//
// The condition must join comparisons of index arithmetic, whose extremes over the tile are then
// scalars. So are those of bounds that are loaded before the loop. An index that overflows is a
// fault, so wrapping need not agree.
//
// Needs: masks as selects, and mmas. Ensures: nothing more.
#include "analysis/AsyncLoads.h"
#include "analysis/Slice.h"
#include "transform/Induction.h"
#include "transform/Masks.h"
#include "transform/Transforms.h"

namespace tkc::passes {
namespace {

using enum OpKind;

class Extremes {
public:
  /// Bounds that are loaded before `loop`, if that is given, are reduced there.
  explicit Extremes(Op &select, const Op *loop = nullptr) : b_(&select), loop_(loop) {}

  /// A scalar that is true only if every element of `condition` is `wanted`; or null.
  Value *always(Value *condition, bool wanted) {
    return remember(condition, wanted, &Extremes::computeAlways);
  }

private:
  /// Each part of a mask is looked at once, however often it is used.
  Value *remember(Value *tile, bool flag, Value *(Extremes::*compute)(Value *, bool)) {
    constexpr int kDeepest = 200; // It recurses.
    if (const auto known = known_.find({tile, flag}); known != known_.end()) return known->second;
    if (!tile->def() || depth_ == kDeepest) return nullptr;
    ++depth_;
    Value *scalar = (this->*compute)(tile, flag);
    --depth_;
    return known_[{tile, flag}] = scalar;
  }

  Value *computeAlways(Value *condition, bool wanted) {
    const Op *op = condition->def();
    if (ir::keepsElements(*op)) return always(op->operand(0), wanted);
    if (op->is(Splat)) return wanted ? op->operand(0) : b_.elementwise(Not, op->operand(0));
    if (op->is(Not)) return always(op->operand(0), !wanted);
    if (op->is(And) || op->is(Or))
      return both(op->is(And) == wanted ? And : Or, always(op->operand(0), wanted),
                  always(op->operand(1), wanted));
    if (op->kind < Lt || op->kind > Ge || op->operand(0)->type.element != ElementType::I32)
      return nullptr;
    const bool leftIsLess = (op->is(Lt) || op->is(Le)) == wanted;
    const bool strict = (op->is(Lt) || op->is(Gt)) == wanted;
    return both(strict ? Lt : Le, extreme(op->operand(!leftIsLess), true),
                extreme(op->operand(leftIsLess), false));
  }

  Value *both(OpKind kind, Value *a, Value *b) {
    return a && b ? b_.elementwise(kind, {a, b}) : nullptr;
  }

  Value *extreme(Value *index, bool greatest) {
    return remember(index, greatest, &Extremes::computeExtreme);
  }

  Value *computeExtreme(Value *index, bool greatest) {
    const Op *op = index->def();
    if (ir::keepsElements(*op)) return extreme(op->operand(0), greatest);
    if (op->is(Splat)) return op->operand(0);
    const bool isLoaded = op->is(Load) || (op->is(Cast) && op->operand(0)->definedBy(Load));
    if (isLoaded && loop_ && !loop_->defines(index)) {
      Builder loaded = afterDefinition(index);
      for (int dim = 0; dim < index->type.rank(); ++dim)
        if (index->type.shape[dim] > 1) index = loaded.reduce(index, dim, greatest ? Max : Min);
      return loaded.reshape(index, {});
    }
    if (op->is(Iota)) return b_.i32(greatest ? index->type.shape[op->integer(Attr::Axis)] - 1 : 0);
    if (op->is(Add) || op->is(Min) || op->is(Max) || op->is(Sub))
      return both(op->kind, extreme(op->operand(0), greatest),
                  extreme(op->operand(1), greatest != op->is(Sub)));
    if (!op->is(Mul) && !op->is(FloorDiv)) return nullptr;
    const std::optional<int64_t> factor = ir::constantInt(op->operand(1));
    if (!factor) return nullptr;
    return both(op->kind, extreme(op->operand(0), greatest == (*factor >= 0)), b_.i32(*factor));
  }

  Builder b_;
  const Op *loop_;
  llvm::DenseMap<std::pair<const Value *, int>, Value *> known_;
  int depth_ = 0;
};

bool masksOperand(const Op &select) {
  const std::optional<size_t> kept = keptOperand(select);
  return kept && select.operand(*kept)->definedBy(Load) && wantedInShared(select.result());
}

/// Runs the iterations in which no loaded operand needs its mask as a loop of their own, before.
void peelUnmaskedIterations(Op &loop) {
  llvm::SmallVector<Op *> masks;
  Value *unmasked = nullptr;
  Builder b(&loop);
  for (Op *op : loop.body().snapshot()) {
    if (!op->is(Select) || !masksOperand(*op)) continue;
    Value *keepsAll = Extremes(*op).always(op->operand(0), keptOperand(*op) == 1);
    Value *count = keepsAll ? iterationsWhile(loop, keepsAll) : nullptr;
    if (!count) continue;
    masks.push_back(op);
    unmasked = unmasked ? b.elementwise(Min, {unmasked, count}) : count;
  }
  if (!unmasked) return;
  unmasked->name = "unmasked";
  ir::ValueMap map;
  Op *first = b.clone(loop, map);
  first->setOperand(0, unmasked);
  for (const Op *mask : masks)
    map.at(mask->result())->replaceUsesWith(ir::lookup(map, mask->operand(*keptOperand(*mask))));

  Values rest = {b.elementwise(Sub, {loop.operand(0), unmasked})};
  llvm::append_range(rest, first->results());
  loop.setOperands(rest);
  countFrom(loop, unmasked);
}

void guard(const GridContext &grid, Op &select) {
  const std::optional<size_t> kept = keptOperand(select);
  if (!kept || select.result()->unused()) return;
  const bool keptIfTrue = kept == 1;
  Value *keepsAll = Extremes(select, enclosingLoop(select)).always(select.operand(0), keptIfTrue);
  if (!keepsAll && followsFromIndices(select.operand(0)))
    grid.remark(select, "not-skipped",
                "this mask is applied in every iteration, since the compiler cannot tell which "
                "iterations "
                "need it")
        .help("join comparisons `<` and `<=` of sums of indices with `&` and `|`, or put it under "
              "an `if`");
  if (!keepsAll) return;
  Builder b(&select);
  Op *branch = b.create(If, b.elementwise(Not, keepsAll), select.result()->type);
  branch->result()->name = select.result()->name;
  select.result()->replaceUsesWith(branch->result());
  select.moveToEnd(branch->body(0));
  Builder(branch->body(0)).yield(select.result());
  Builder(branch->body(1)).yield(select.operand(keptIfTrue ? 1 : 2));
  if (Op *other = select.operand(keptIfTrue ? 2 : 1)->def(); !other->is(Splat))
    other->moveBefore(&select);
  sinkInto(*branch,
           [](const Op &op) { return op.has(ir::kPure) && !isFloat(op.result()->type.element); });
}

} // namespace

void guardMasks(GridContext &grid) {
  constexpr int64_t kWorthABranch = 2048; // Elements.
  for (Op *loop : ir::collect(grid.body(), For))
    if (!loop->has(Attr::Exits) && !containsOp(loop->body(), For)) peelUnmaskedIterations(*loop);
  for (Op *select : ir::collect(grid.body(), Select))
    if (select->result()->type.elements() >= kWorthABranch && enclosingLoop(*select) &&
        (ir::isLoop(*select->parentOp()) || containsOp(*select->parent(), Mma)))
      guard(grid, *select);
  simplify(grid);
}

} // namespace tkc::passes
