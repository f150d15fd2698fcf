// Skips a mask in the trips where it keeps every element.
//
//   s = where(n.cols <= m.rows, s, -inf)   =>   if not n.end - 1 <= m.start { s = where(...) }
//
// The condition must join comparisons of index arithmetic, whose extremes over the tile are then
// scalars. An index that overflows is a fault, so wrapping need not agree.
#include "passes/Passes.h"

namespace tkc::passes {
namespace {

using enum OpKind;

class Extremes {
public:
  explicit Extremes(Op &select) : b_(&select) {}

  /// A scalar that is true only if every element of `condition` is `wanted`; or null.
  Value *always(Value *condition, bool wanted) {
    const Op *op = condition->def();
    if (!op || --budget_ < 0) return nullptr;
    if (keepsElements(*op)) return always(op->operand(0), wanted);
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

private:
  static bool keepsElements(const Op &op) {
    return op.is(Broadcast) || op.is(Reshape) || op.is(Permute);
  }

  Value *both(OpKind kind, Value *a, Value *b) {
    return a && b ? b_.elementwise(kind, {a, b}) : nullptr;
  }

  Value *extreme(Value *index, bool greatest) {
    const Op *op = index->def();
    if (!op || --budget_ < 0) return nullptr;
    if (keepsElements(*op)) return extreme(op->operand(0), greatest);
    if (op->is(Splat)) return op->operand(0);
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
  int budget_ = 200;
};

/// Moves what only `op` needs, in the same block, to just before `before`.
void sinkOperands(const Op &op, const Block &from, Op *before) {
  for (const Value *operand : op.operands()) {
    Op *def = operand->def();
    if (!def || def->parent() != &from || !operand->type.isTile() || operand->uses().size() != 1 ||
        isFloat(operand->type.element) || !def->has(ir::kPure))
      continue;
    def->moveBefore(before);
    sinkOperands(*def, from, def);
  }
}

bool followsFromIndices(const Value *value, int depth = 0) {
  constexpr int kDeepest = 8;
  const Op *op = value->def();
  if (!value->type.isTile()) return true;
  return op && depth < kDeepest && op->has(ir::kPure) &&
         llvm::all_of(
             op->operands(),
             [&](const Value *operand) { return followsFromIndices(operand, depth + 1); });
}

void guard(const GridContext &grid, Op &select) {
  const bool keptIfTrue = select.operand(2)->definedBy(Splat);
  if (keptIfTrue == bool(select.operand(1)->definedBy(Splat))) return;
  Value *keepsAll = Extremes(select).always(select.operand(0), keptIfTrue);
  if (!keepsAll && followsFromIndices(select.operand(0)))
    grid.remark(select, "not-skipped",
                "this mask is applied in every trip, since the compiler cannot tell which trips "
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
  sinkOperands(select, b.block(), &select);
}

} // namespace

void guardMasks(GridContext &grid) {
  constexpr int64_t kWorthABranch = 2048; // Elements.
  for (Op *select : ir::collect(grid.body(), Select))
    if (select->result()->type.elements() >= kWorthABranch && ir::isLoop(*select->parentOp()))
      guard(grid, *select);
  simplify(grid);
}

} // namespace tkc::passes
