// Keeps long sums of FP8 products out of tensor cores that truncate them. Each 128 of K is summed
// afresh, and added to the total in f32, which cuBLASLt and DeepGEMM call promotion.
//
//   acc + a @ b   =>   (acc + a[:, :128] @ b[:128]) + a[:, 128:] @ b[128:]
//
// The fresh sum needs registers beside the total. Where they are short, the total is cut into parts
// that take turns, and loops and branches carry the parts:
//
//   acc + a @ b   =>   concat(acc0 + a @ b[:, :128], acc1 + a @ b[:, 128:])
//
// Needs: scales factored. Ensures: no product that `needsPromotion` is deeper than 128.
#include "transform/PromoteSums.h"

#include "transform/Transforms.h"

#include "llvm/ADT/DenseSet.h"

namespace tkc::passes {
namespace {

using enum OpKind;
using ir::Interval;

/// Truncation loses about 0.07% of a sum of this many positive terms, and twice as much of twice as
/// many. Rounding the result to bf16 loses 0.17%.
constexpr int64_t kPromotionDepth = 128;

/// It goes before any transpose, so that a part of a loaded operand is still read in place.
Value *sliceOf(Builder &b, Value *tile, const Interval &range) {
  if (const Op *permute = tile->definedBy(Permute)) {
    const Ints axes(permute->integers(Attr::Axes));
    const Interval before{axes[range.dim], range.start, range.extent};
    return b.permute(sliceOf(b, permute->operand(0), before), axes);
  }
  return b.slice(tile, range);
}

Value *cloneWith(Builder &b, const Op &op, llvm::ArrayRef<Value *> operands, const Shape &shape) {
  Op *copy = b.create(op.kind, operands, Type::tile(op.result()->type.element, shape));
  copy->location = op.location;
  copy->attrs = op.attrs;
  copy->hints = op.hints;
  copy->result()->name = op.result()->name;
  return copy->result();
}

/// The elementwise op of the same block that alone uses `value`, or null.
Op *soleElementwiseUser(const Value *value) {
  Op *user = value->soleUser();
  return user && user->has(ir::kElementwise) ? user : nullptr;
}

void cutAlongDepth(Op &product) {
  const int columns = product.result()->type.rank() - 1;
  const int64_t depth = product.operand(0)->type.shape[columns];
  if (depth <= kPromotionDepth) return;
  Op *user = soleElementwiseUser(product.result());
  Op &replaced = user && user->is(Add) ? *user : product;
  Value *total =
      replaced.is(Add) ? replaced.operand(1 - product.result()->uses().front().index) : nullptr;
  Builder b(&replaced);
  for (int64_t start = 0; start < depth; start += kPromotionDepth) {
    const int64_t extent = std::min(kPromotionDepth, depth - start);
    const Values operands = {sliceOf(b, product.operand(0), {columns, start, extent}),
                             sliceOf(b, product.operand(1), {columns - 1, start, extent})};
    Value *fresh = cloneWith(b, product, operands, product.result()->type.shape);
    total = total ? b.elementwise(Add, {total, fresh}) : fresh;
  }
  total->name = replaced.result()->name;
  if (&replaced != &product) {
    replaced.replaceWith(total);
    product.erase();
  } else {
    product.replaceWith(total);
  }
}

/// Where a product's result has joined its total.
struct Total {
  Op *sum = nullptr;
  /// Elementwise work goes on after another product. Fused with that work, the sum would wait, and
  /// hold the registers of both products.
  bool continues = false;
};

Total findTotal(const Op &product) {
  const auto isWhole = [](const Value *tile) {
    return !tile->definedBy(Splat) && !tile->definedBy(Broadcast);
  };
  Total total;
  const Op *last = &product;
  while (Op *user = soleElementwiseUser(last->result())) {
    for (; last != user; last = last->next())
      if (last->is(Matmul) && last != &product) return {total.sum, true};
    if ((user->is(Add) || user->is(Sub)) && llvm::all_of(user->operands(), isWhole))
      total.sum = user;
  }
  return total;
}

/// The registers of the CTA that holds a result of so many elements, or 0 if none can. Hints that
/// would leave too few are not followed.
int64_t registersToHold(const GridContext &grid, int64_t elements) {
  const Target &target = *grid.target;
  const auto count = [&](HintKind kind, int64_t otherwise) {
    return std::clamp<int64_t>(hinted(*grid.op, kind).value_or(otherwise), 1,
                               target.maxWarpsPerCta);
  };
  const int64_t asHinted = std::min(target.registersPerSm / count(HintKind::Ctas, 1),
                                    count(HintKind::Warps, target.maxWarpsPerCta) * kLanes *
                                        (target.maxRegistersPerThread + 1));
  for (const int64_t registers : {asHinted, int64_t{target.registersPerSm}})
    if (elements <= registers * 7 / 8) return registers;
  return 0;
}

/// How many elements of a fresh sum fit beside the f32 tiles that are held while it is made.
int64_t roomForFreshSum(const GridContext &grid, const Op &product) {
  constexpr int64_t kLeastElements = 4096;
  const int64_t elements = product.result()->type.elements();
  const int64_t registers = registersToHold(grid, elements);
  if (registers == 0) return elements; // It stays whole, so that the planner refuses it.
  int64_t held = 0;
  bool totalIsCarried = false;
  if (const Op *loop = enclosingLoop(product))
    for (const Value *carried : loop->results()) {
      const Type &type = carried->type;
      if (type.element != ElementType::F32 || type.rank() != 2 || llvm::is_contained(type.shape, 1))
        continue;
      held += type.elements();
      totalIsCarried |= type == product.result()->type;
    }
  // A quarter goes to the loader, operands, addresses and scalars.
  return std::max(registers * 3 / 4 - held - (totalIsCarried ? 0 : elements), kLeastElements);
}

/// Nearly equal parts of at most `room` elements, in whole instructions.
llvm::SmallVector<Interval> cutsOf(const Shape &shape, int64_t room) {
  constexpr int64_t kRowsOfTwoGroups = 128, kLeastColumns = 16;
  if (product(shape) <= room) return {};
  const bool byRows = shape[0] > shape[1] && shape[0] % kRowsOfTwoGroups == 0 &&
                      kRowsOfTwoGroups * shape[1] <= room;
  const int dim = byRows ? 0 : 1;
  const int64_t unit = byRows ? kRowsOfTwoGroups : kLeastColumns;
  const int64_t most = std::max(room / shape[1 - dim] / unit, int64_t{1}) * unit;
  const int64_t extent = roundUp(ceilDiv(shape[dim], ceilDiv(shape[dim], most)), unit);
  llvm::SmallVector<Interval> cuts;
  for (int64_t start = 0; start < shape[dim]; start += extent)
    cuts.push_back({dim, start, std::min(extent, shape[dim] - start)});
  return cuts;
}

/// A range of a line that `factor-scales` stretched, if one scale covers it all; else null.
Value *loneScale(Builder &b, const Op &scaled, const Interval &range) {
  Shape shape = scaled.result()->type.shape;
  Value *scales = scaled.operand(1);
  const int64_t block = shape[range.dim] / scales->type.shape[range.dim];
  if (scaled.operand(0)->type.element != ElementType::F32 ||
      ir::constantBits(scaled.operand(0)) != fromDouble(1, ElementType::F32) ||
      scales->type.shape[1 - range.dim] != 1 || range.start % block + range.extent > block)
    return nullptr;
  shape[range.dim] = range.extent;
  return b.broadcast(
      b.cast(sliceOf(b, scales, {range.dim, range.start / block, 1}), ElementType::F32), shape);
}

class Cutter {
public:
  explicit Cutter(const Target &target) : target_(target) {}

  void cut(Op &sum, llvm::ArrayRef<Interval> cuts) {
    Builder b(&sum);
    Values parts;
    for (const Interval &range : cuts) parts.push_back(remake(b, sum, range, 0));
    Value *joined = join(b, parts, cuts, *sum.result());
    sum.replaceWith(joined);
    carryParts(*joined, cuts);
  }

  /// Gives those who take a part of a concatenation the part itself.
  static void bypassJoins(Block &block) {
    for (Op *slice : ir::collect(block, Slice)) {
      const Op *concat = slice->operand(0)->definedBy(Concat);
      if (!concat) continue;
      Ints starts(slice->result()->type.rank(), 0);
      for (Value *part : concat->operands()) {
        if (part->type == slice->result()->type &&
            llvm::equal(starts, slice->integers(Attr::Starts)) &&
            product(slice->integers(Attr::Steps)) == 1) {
          slice->replaceWith(part);
          break;
        }
        starts[concat->integer(Attr::Axis)] += part->type.shape[concat->integer(Attr::Axis)];
      }
    }
  }

private:
  static Value *join(Builder &b, llvm::ArrayRef<Value *> parts, llvm::ArrayRef<Interval> cuts,
                     const Value &whole) {
    Value *joined = b.create(Concat, parts, whole.type)->set(Attr::Axis, cuts.front().dim).result();
    joined->name = whole.name;
    return joined;
  }

  /// Computes a range of `op`'s result from ranges of what only it uses.
  Value *remake(Builder &b, const Op &op, const Interval &range, int depth) const {
    constexpr int kDeepest = 32;
    Values operands(op.operands());
    for (auto [index, operand] : llvm::enumerate(operands)) {
      const Op *def = operand->def();
      if (op.is(Matmul) ? std::cmp_not_equal(index, range.dim)
                        : op.is(Splat) || operand->type.shape[range.dim] == 1)
        continue;
      if (Value *scale = def && def->is(Scaled) ? loneScale(b, *def, range) : nullptr) {
        operand = scale;
        continue;
      }
      const bool stretches = def && (def->is(Splat) || def->is(Broadcast));
      // A vector of scales is made again too: a part of it would have to cross threads.
      const bool owned = def && !op.is(Matmul) &&
                         (op.is(Broadcast) || soleElementwiseUser(operand)) &&
                         (def->has(ir::kElementwise) || needsPromotion(*def, target_));
      operand = (stretches || owned) && depth < kDeepest ? remake(b, *def, range, depth + 1)
                                                         : sliceOf(b, operand, range);
    }
    Shape shape = op.result()->type.shape;
    shape[range.dim] = range.extent;
    return cloneWith(b, op, operands, shape);
  }

  /// Where a loop or a branch passes `joined` on, it passes the parts instead.
  void carryParts(const Value &joined, llvm::ArrayRef<Interval> cuts) {
    for (const ir::Use use : llvm::to_vector(joined.uses())) {
      if (!use.op->is(Yield)) continue;
      Op &owner = *use.op->parentOp();
      Value *whole = owner.result(use.index);
      if (!carried_.insert(whole).second) continue;
      const size_t first = owner.results().size();
      if (ir::isLoop(owner))
        cutCarried({&owner, use.index}, cuts);
      else
        cutBranchResult(owner, use.index, cuts);
      for (Value *part : owner.results().drop_front(first)) part->name = whole->name;
      Builder after = Builder::after(&owner);
      Value *result = join(after, owner.results().drop_front(first), cuts, *whole);
      whole->replaceUsesWith(result);
      carryParts(*result, cuts);
    }
  }

  static void cutCarried(const Carried &whole, llvm::ArrayRef<Interval> cuts) {
    Builder before(whole.loop), atEnd(whole.body().back());
    for (const Interval &range : cuts)
      Carried::add(*whole.loop, sliceOf(before, whole.initial(), range))
          .setNext(sliceOf(atEnd, whole.next(), range));
    for (const Block *block : whole.loop->blocks()) {
      Value *argument = block->argument(whole.position());
      const llvm::ArrayRef<Value *> parts = block->arguments().take_back(cuts.size());
      for (Value *part : parts) part->name = argument->name;
      Builder atStart(block->front());
      argument->replaceUsesWith(join(atStart, parts, cuts, *argument));
    }
  }

  static void cutBranchResult(Op &branch, size_t index, llvm::ArrayRef<Interval> cuts) {
    for (const Interval &range : cuts) {
      Value *part = nullptr;
      for (const Block *block : branch.blocks()) {
        Builder atEnd(block->back());
        part = sliceOf(atEnd, block->back()->operand(index), range);
        block->back()->addOperand(part);
      }
      branch.addResult(part->type);
    }
  }

  const Target &target_;
  llvm::DenseSet<const Value *> carried_; ///< The results that parts have replaced.
};

std::vector<Op *> productsToPromote(const GridContext &grid) {
  std::vector<Op *> products = ir::collect(grid.body(), Matmul);
  llvm::erase_if(products, [&](const Op *op) { return !needsPromotion(*op, *grid.target); });
  return products;
}

} // namespace

bool needsPromotion(const Op &matmul, const Target &target) {
  return matmul.is(Matmul) && target.fp8SumBits < matmul.integer(Attr::Bits, Target::kF32Bits) &&
         llvm::is_contained({ElementType::E4M3, ElementType::E5M2},
                            matmul.operand(0)->type.element);
}

void promoteSums(GridContext &grid) {
  if (productsToPromote(grid).empty()) return;
  for (Op *op : productsToPromote(grid)) cutAlongDepth(*op);
  simplify(grid);

  // All is decided first, since a cut leaves the uncut work behind until the end.
  std::vector<std::pair<Op *, llvm::SmallVector<Interval>>> sums;
  for (const Op *op : productsToPromote(grid)) {
    const Total total = findTotal(*op);
    if (!total.sum || op->result()->type.rank() != 2) continue;
    if (total.continues) total.sum->set(Attr::Unfused, 1);
    sums.emplace_back(total.sum, cutsOf(op->result()->type.shape, roomForFreshSum(grid, *op)));
  }
  Cutter cutter(*grid.target);
  for (const auto &[sum, cuts] : sums)
    if (cuts.size() > 1) cutter.cut(*sum, cuts);
  Cutter::bypassJoins(grid.body());
  simplify(grid);
}

} // namespace tkc::passes
