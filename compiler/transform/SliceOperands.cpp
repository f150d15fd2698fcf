// Cuts an MMA along K where an operand is far larger than the loads that it is made from, as an
// outer product is. Each part is then made just before it is used, and the whole never exists.
//
//   %p = mul (broadcast %x), (broadcast %y)       %p0 = mul (broadcast %x[:, :4]), (broadcast %y)
//   %c = mma %p, %b                          =>   %c0 = mma %p0, %b[:64]
//                                                 ...
//
// Needs: mmas. Ensures: nothing more.
#include "analysis/Slice.h"
#include "ir/Mma.h"
#include "transform/Transforms.h"

namespace tkc::passes {
namespace {

using enum OpKind;
using ir::MmaOp;

constexpr int64_t kLargeBytes = 32 << 10, kPartBytes = 8 << 10, kLeastGrowth = 4;

using ir::Interval;

/// The same elements of a reshape's operand, if they are one range of it.
std::optional<Interval> beforeReshape(const Op &op, const Interval &range) {
  const llvm::ArrayRef<int64_t> from = op.operand(0)->type.shape, to = op.result()->type.shape;
  const int64_t outer = product(to.take_front(range.dim)),
                inner = product(to.drop_front(range.dim + 1));
  for (int64_t dim = 0; dim < std::ssize(from); ++dim) {
    const int64_t unit = product(from.drop_front(dim + 1));
    if (from[dim] > 1 && product(from.take_front(dim)) == outer &&
        range.start * inner % unit == 0 && range.extent * inner % unit == 0)
      return Interval{dim, range.start * inner / unit, range.extent * inner / unit};
  }
  return std::nullopt;
}

/// Makes a range of `tile` from ranges of its loads; null if it cannot. `budget` bounds the work.
Value *remake(Builder &b, Value *tile, const Interval &range, int &budget) {
  const Op *op = tile->def();
  if (!op || --budget < 0) return nullptr;
  if (op->is(Load) || op->is(Slice)) return b.slice(tile, range);
  Shape shape = tile->type.shape;
  shape[range.dim] = range.extent;
  if (op->is(Splat) || (op->is(Broadcast) && op->operand(0)->type.shape[range.dim] == 1))
    return b.broadcast(op->operand(0), shape);

  std::optional<Interval> needed = range;
  if (op->is(Reshape))
    needed = beforeReshape(*op, range);
  else if (op->is(Permute))
    needed->dim = op->integers(Attr::Axes)[range.dim];
  else if (!op->has(ir::kElementwise) && !op->is(Broadcast))
    return nullptr;
  Values operands;
  for (Value *operand : op->operands())
    if (!needed || !operands.emplace_back(remake(b, operand, *needed, budget))) return nullptr;
  Op *part = b.create(op->kind, operands, Type::tile(tile->type.element, shape));
  part->attrs = op->attrs;
  part->result()->name = tile->name;
  return part->result();
}

/// Whether all that `tile` comes from is a few times smaller than it.
bool isGrown(Value *tile) {
  const std::optional<BackwardSlice> slice = backwardSlice(
      tile,
      [&](const Value *part) {
        return part->type.elements() * kLeastGrowth > tile->type.elements();
      },
      [](const Op &op) {
        return op.has(ir::kElementwise) ||
               llvm::is_contained({Splat, Broadcast, Reshape, Permute}, op.kind);
      });
  return slice && slice->arguments.empty();
}

bool sliceAlongDepth(const MmaOp &product, size_t side) {
  Value *large = product.operand(side);
  const int64_t bytes = tileBytes(large->type), depth = product.depth(side);
  if (bytes < kLargeBytes || large->uses().size() > 1 || !isGrown(large)) return false;
  // A loaded operand is read in place only from the start of a panel.
  constexpr int64_t kPanelSteps = 4;
  const int64_t unit =
      product.stepDepth() *
      (product.operand(1 - side)->definedBy(Load) && product.depthDim(1 - side) == 1 ? kPanelSteps
                                                                                     : 1);
  const int64_t step = std::max<int64_t>(depth * kPartBytes / bytes / unit, 1) * unit;
  if (depth % step != 0 || depth == step) return false;

  Builder b(&product.op);
  Values parts;
  for (int64_t start = 0; start < depth; start += step) {
    int budget = 64;
    if (!parts.emplace_back(remake(b, large, {product.depthDim(side), start, step}, budget)))
      return false;
  }
  Value *sum = product.accumulator();
  for (auto [index, part] : llvm::enumerate(parts)) {
    // Each MMA follows its own part, so that source order holds one at a time.
    b = Builder::after(part->def());
    Values operands(2, part);
    operands[1 - side] =
        b.slice(product.operand(1 - side),
                {product.depthDim(1 - side), static_cast<int64_t>(index) * step, step});
    if (sum) operands.push_back(sum);
    Op *next = b.create(Mma, operands, product.op.result()->type);
    next->attrs = product.op.attrs;
    next->hints = product.op.hints;
    sum = next->result();
    sum->name = product.op.result()->name;
  }
  product.op.replaceWith(sum);
  return true;
}

} // namespace

void sliceOperands(GridContext &grid) {
  const std::vector<Op *> products = ir::collect(grid.body(), Mma);
  for (Op *op : products)
    if (op->operands().size() <= MmaOp::kAccumulator + 1 && !sliceAlongDepth({*op}, MmaOp::kLeft))
      sliceAlongDepth({*op}, MmaOp::kRight);
  if (!products.empty()) simplify(grid);
}

} // namespace tkc::passes
