// Follows the hint `shares`: the CTAs of a cluster all run one item, and each takes a part of its
// loop's iterations. So a product with few results and a long sum fills the card.
//
//   for i in n { acc += ... }   =>   for i in this CTA's part of n { acc += ... }
//                                    acc = sum_shares(acc)
//
// Needs: mmas, and counts hoisted. Ensures: nothing more.
#include "transform/CutSums.h"

#include "analysis/Effects.h"
#include "ir/Mma.h"
#include "transform/Hoist.h"
#include "transform/Induction.h"
#include "transform/Transforms.h"

namespace tkc::passes {
namespace {

using enum OpKind;

constexpr int64_t kMostShares = 8;

/// Whether the loop only adds terms to it, which do not depend on it.
bool isSum(Carried carried) {
  const Value *total = carried.argument();
  if (!total->type.isTile() ||
      !llvm::is_contained({ElementType::F32, ElementType::I32}, total->type.element))
    return false;
  while (total->uses().size() == 1) {
    const auto [user, index] = total->uses().front();
    if (user->parent() != &carried.body()) return false;
    if (user->is(Yield)) return total == carried.next();
    if (!user->is(Add) && !(user->is(Sub) && index == 0) &&
        !(user->is(Mma) && index == ir::MmaOp::kAccumulator))
      return false;
    total = user->result();
  }
  return false;
}

Op *findLoop(const GridContext &grid) {
  for (Op &op : grid.item())
    if (op.is(For) && !op.has(Attr::Exits) && containsOp(op.body(), Mma) &&
        op.operand(0)->type.element == ElementType::I32 && llvm::all_of(Carried::all(op), isSum))
      return &op;
  return nullptr;
}

const char *whyNotCut(const GridContext &grid, const Op *loop) {
  if (!loop) return "no outermost loop of matmuls does nothing but add to its variables";
  if (!countsOnHost(grid)) return "the number of items is known only on the device";
  if (grid.kernel->reachesPeers()) return "the kernel runs across GPUs";
  if (!grid.mayGrow) return "their sums do not fit in shared memory";
  for (const Op *op = loop; op; op = op->previous())
    if (ir::isOrHolds(*op, touchesWrittenElements))
      return "the item touches what it writes before its sum is complete";
  return whyNotRepeatable(grid);
}

void cut(Op &loop, int64_t shares) {
  Builder b(&loop);
  Value *zero = b.i32(0), *count = b.elementwise(Max, {loop.operand(0), zero});
  Value *share = b.elementwise(Mod, {b.value(CtaIndex, {}, zero->type), b.i32(shares)});
  Value *each = b.elementwise(CeilDiv, {count, b.i32(shares)});
  Value *first = b.elementwise(Min, {b.elementwise(Mul, {share, each}), count});
  share->name = "share";
  first->name = "earlier_iterations";
  loop.setOperand(0, b.elementwise(Min, {each, b.elementwise(Sub, {count, first})}));
  countFrom(loop, first);

  Value *leads = b.elementwise(Eq, {share, zero});
  Builder after = Builder::after(&loop);
  for (const Carried carried : Carried::all(loop)) {
    Value *initial = carried.initial(), *own = carried.result();
    if (ir::constantBits(initial) != Bits{0})
      loop.setOperand(carried.position(),
                      b.elementwise(Select, {b.broadcast(leads, initial->type.shape), initial,
                                             b.number(initial->type, 0)}));
    Op *sum = after.create(SumShares, own, own->type);
    sum->set(Attr::Shares, shares).result()->name = own->name;
    own->replaceUsesIf(sum->result(), [&](ir::Use use) { return use.op != sum; });
  }
}

} // namespace

int64_t sharesOf(const GridContext &grid) {
  const std::vector<Op *> sums = ir::collect(grid.body(), SumShares);
  return sums.empty() ? 1 : sums.front()->integer(Attr::Shares);
}

void cutSums(GridContext &grid) {
  const int64_t shares = hinted(*grid.op, HintKind::Shares).value_or(1);
  if (shares == 1 || !grid.target->hasClusters) return;
  Op *loop = findLoop(grid);
  if (const char *why = shares > kMostShares ? "a cluster has up to 8 CTAs" : whyNotCut(grid, loop))
    return grid.refuse(*grid.op->hint(HintKind::Shares), why);
  cut(*loop, shares);
  grid.grew = true;
}

} // namespace tkc::passes
