// Rewrites what the hardware lacks in terms of what it has.
//
//   argmax, concat, scaled     reductions, inserts, multiplications
//   sort, argsort, gather      sorts of unsigned keys; reductions, or reads of shared memory
//   a product of rank 3        one of rank 2 for each batch, unless they are tiny
//   a product of f32           six products of bf16, or multiply-adds
//   acc + a @ b                mma(a, b, acc), with transposes folded in
//   acc + (a @ b + c @ d)      (acc + a @ b) + c @ d
//   acc -= a @ b, in a loop    acc += a @ b, between two changes of sign
//   a scalar that is written,  a tile of one element, so that one thread does it and all agree
//   or read where it is
//
// Needs: loads marked read-only. Ensures: no `matmul`, `argmax`, `argsort`, `gather`, `concat` or
// `scaled` is left.
#include "analysis/Effects.h"
#include "support/BlockScales.h"
#include "transform/BlockScales.h"
#include "transform/MultiplyAdds.h"
#include "transform/Ordering.h"
#include "transform/PromoteSums.h"
#include "transform/Staging.h"
#include "transform/Transforms.h"

#include <fmt/format.h>

namespace tkc::passes {
namespace {

using enum OpKind;

void expandArgmax(Op &op) {
  Builder b(&op);
  Value *x = op.operand(0);
  const Shape &shape = x->type.shape;
  const int axis = static_cast<int>(op.integer(Attr::Axis));
  Value *wins = b.elementwise(Eq, {x, b.broadcast(b.reduce(x, axis, Max), shape)});
  if (isFloat(x->type.element)) wins = b.elementwise(Or, {wins, b.elementwise(Ne, {x, x})});
  Value *index = b.iota(shape, axis);
  Value *beyond = b.number(index->type, static_cast<double>(shape[axis]));
  op.replaceWith(b.reduce(b.elementwise(Select, {wins, index, beyond}), axis, Min));
}

Value *concat(Builder &b, llvm::ArrayRef<Value *> parts, const Type &type, int64_t axis) {
  if (parts.size() == 1) return parts.front();
  Value *whole = b.value(Undefined, {}, type);
  Ints starts(type.rank(), 0);
  for (Value *part : parts) {
    Op *insert = b.create(Insert, {whole, part}, type);
    whole = insert->set(Attr::Starts, starts).set(Attr::Steps, Ints(type.rank(), 1)).result();
    starts[axis] += part->type.shape[axis];
  }
  return whole;
}

/// Repeats each element of `blocks` so as to fill `shape`.
Value *stretch(Builder &b, Value *blocks, const Shape &shape) {
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    Shape now = blocks->type.shape;
    if (now[dim] == shape[dim] || now[dim] == 1) continue;
    const llvm::ArrayRef<int64_t> extents = now;
    Shape spread = {product(extents.take_front(dim)), now[dim], 1,
                    product(extents.drop_front(dim + 1))};
    blocks = b.reshape(blocks, spread);
    spread[2] = shape[dim] / now[dim];
    now[dim] = shape[dim];
    blocks = b.reshape(b.broadcast(blocks, spread), now);
  }
  return b.broadcast(blocks, shape);
}

void expandScaled(Op &op) {
  Builder b(&op);
  Value *elements = b.cast(op.operand(0), ElementType::F32);
  Value *scales = b.cast(op.operand(1), ElementType::F32);
  if (scalesAreUnsigned(op.operand(0)->type.element, op.operand(1)->type.element))
    scales = b.elementwise(Abs, scales);
  op.replaceWith(b.elementwise(Mul, {elements, stretch(b, scales, elements->type.shape)}));
}

/// The product of two storage types has at most 8 significant bits.
bool fitsBf16(const Value *value) {
  while (value->definedBy(Permute)) value = value->def()->operand(0);
  const auto narrow = [](const Value *part) { return isStorage(part->type.element); };
  if (const Op *scaled = value->definedBy(Scaled)) return llvm::all_of(scaled->operands(), narrow);
  return narrow(value);
}

/// Gives the operands a type that the target multiplies, where one holds them exactly.
void chooseOperandType(Op &op, const Target &target) {
  const auto native = [&](const Value *operand) {
    return llvm::is_contained(target.mma.operandTypes, operand->type.element);
  };
  if (llvm::all_of(op.operands(), native) || !llvm::all_of(op.operands(), fitsBf16)) return;
  Builder b(&op);
  for (const size_t index : {0, 1}) {
    Value *operand = op.operand(index);
    const Op *permute = operand->definedBy(Permute);
    Value *narrow = b.cast(permute ? permute->operand(0) : operand, ElementType::BF16);
    op.setOperand(index, permute ? b.permute(narrow, Ints(permute->integers(Attr::Axes))) : narrow);
  }
}

/// A loaded matrix is loaded on its own, so that it can go straight to shared memory.
Value *matrixOf(Builder &b, Value *batches, int64_t batch) {
  const int64_t rows = batches->type.shape[1], columns = batches->type.shape[2];
  Op *source = batches->def();
  if (source && source->is(Permute) && source->integers(Attr::Axes)[0] == 0)
    return b.permute(matrixOf(b, source->operand(0), batch),
                     {source->integers(Attr::Axes)[1] - 1, source->integers(Attr::Axes)[2] - 1});
  Access access = source && source->is(Load) ? Access::of(*source) : Access();
  if (!access.tensor || access.mask || access.gathers() || batches->uses().size() > 1)
    return b.reshape(b.slice(batches, {batch, 0, 0}, {1, rows, columns}), {rows, columns});
  Builder there(source);
  for (ir::AxisIndex &axis : access.axes) {
    if (axis.dim == 0) {
      axis.index = there.elementwise(Add, {axis.index, there.i32(batch)});
      axis.index->def()->set(Attr::Wrap, 1);
    }
    axis.dim = std::max(axis.dim - 1, -1);
  }
  Op *load = there.access(Load, access, Type::tile(batches->type.element, {rows, columns}));
  load->hints = source->hints;
  if (isReadOnly(*source)) load->set(Attr::ReadOnly, 1);
  return load->result();
}

void unrollBatches(Op &op) {
  Builder b(&op);
  const Type &type = op.result()->type;
  Values parts;
  for (int64_t batch = 0; batch < type.shape[0]; ++batch) {
    Values operands;
    for (Value *operand : op.operands()) operands.push_back(matrixOf(b, operand, batch));
    Op *product =
        b.create(Matmul, operands, Type::tile(type.element, {type.shape[1], type.shape[2]}));
    product->attrs = op.attrs;
    product->hints = op.hints;
    parts.push_back(b.reshape(product->result(), {1, type.shape[1], type.shape[2]}));
  }
  op.replaceWith(concat(b, parts, type, 0));
}

/// A loop's sum over the rows of an operand would read it again and cross warps. As a product with
/// ones it is exact too, and runs beside the others.
void sumByProduct(Op &op) {
  constexpr int64_t kLeastRows = 8, kStepDepth = 16;
  const Op *widen = op.operand(0)->definedBy(Cast);
  if (!widen || ir::combineOf(op) != Add || op.integer(Attr::Axis) != 0 || !enclosingLoop(op))
    return;
  Value *tile = widen->operand(0);
  const Type &type = tile->type;
  if (!tile->definedBy(Load) || type.rank() != 2 || bitWidth(type.element) != 16 ||
      type.shape[0] % kStepDepth != 0 ||
      llvm::none_of(tile->uses(), [](ir::Use use) { return use.op->is(Matmul); }))
    return;
  Builder b(&op);
  Value *ones = b.number(Type::tile(type.element, {kLeastRows, type.shape[0]}), 1);
  Value *sums =
      b.value(Matmul, {ones, tile}, Type::tile(ElementType::F32, {kLeastRows, type.shape[1]}));
  sums->def()->hints = op.hints;
  op.replaceWith(b.reduce(sums, 0, Max)); // Its rows are all alike.
}

bool isSumOfProducts(const Value *value, const Block *block) {
  const Op *op = value->def();
  return op && op->parent() == block && value->uses().size() == 1 &&
         (op->is(Matmul) || ((op->is(Add) || op->is(Sub)) && op->operand(1)->definedBy(Matmul) &&
                             llvm::all_of(op->operands(), [&](const Value *term) {
                               return isSumOfProducts(term, block);
                             })));
}

/// Adds the products of `acc + (p + q)` to `acc` one by one, so that they need no tile of their
/// own.
void chainProducts(Op &sum) {
  Op *terms = sum.operand(1)->def();
  if (!isSumOfProducts(sum.operand(1), sum.parent()) || terms->is(Matmul)) return;
  Builder b(&sum);
  Op *first = b.create(Add, {sum.operand(0), terms->operand(0)}, sum.result()->type);
  sum.replaceWith(b.elementwise(terms->kind, {first->result(), terms->operand(1)}));
  terms->erase();
  chainProducts(*first);
}

/// Products only add, so a loop that subtracts one from its sum carries the sum's negative instead.
void carryNegated(Op &loop) {
  const auto negative = [](Builder b, Value *sum) {
    return b.elementwise(Sub, {b.number(sum->type, 0), sum});
  };
  for (const Carried carried : Carried::all(loop)) {
    Op *step = carried.next()->definedBy(Sub);
    if (!step || step->operand(0) != carried.argument() || !step->operand(1)->definedBy(Matmul) ||
        carried.argument()->uses().size() != 1 || carried.next()->uses().size() != 1)
      continue;
    Value *initial = carried.initial();
    if (ir::constantBits(initial) != Bits{0}) carried.setInitial(negative(Builder(&loop), initial));
    step->replaceWith(Builder(step).elementwise(Add, {step->operand(0), step->operand(1)}));
    Value *sum = negative(Builder::after(&loop), carried.result());
    carried.result()->replaceUsesIf(sum, [&](ir::Use use) { return use.op != sum->def(); });
  }
}

void formProduct(GridContext &grid, Op &op, llvm::ArrayRef<Value *> packed) {
  Op *replaced = &op;
  Values accumulator;
  if (const auto uses = op.result()->uses(); uses.size() == 1 && uses[0].op->is(Add) &&
                                             uses[0].op->parent() == op.parent() &&
                                             !needsPromotion(op, *grid.target)) {
    replaced = uses[0].op;
    accumulator.push_back(replaced->operand(1 - uses[0].index));
  }
  Builder b(replaced);
  b.location = op.location;
  const Type &type = op.result()->type;
  Value *result = nullptr;
  if (!packed.empty()) {
    Op *mma = b.create(Mma,
                       {packed[0], packed[1],
                        accumulator.empty() ? b.number(type, 0) : accumulator.front(), packed[2],
                        packed[3]},
                       type);
    mma->hints = op.hints;
    result = mma->set(Attr::Dims, Ints{1, 1, 0}).result();
  } else if (grid.mayGrow && gainsByParts(op, *grid.target)) {
    result = multiplyInParts(b, op.operand(0), op.operand(1),
                             accumulator.empty() ? nullptr : accumulator.front());
    grid.grew = true;
    grid.remark(op, "split-product",
                "this product takes six of bf16, since the tensor cores take no f32")
        .help("cast both operands to `bf16`, `f16` or `tf32`");
  } else if (!isTinyProduct(op) &&
             llvm::is_contained(grid.target->mma.operandTypes, op.operand(0)->type.element)) {
    const auto [left, leftDepth] = untransposed(op.operand(0), 1);
    const auto [right, rightDepth] = untransposed(op.operand(1), 0);
    accumulator.insert(accumulator.begin(), {left, right});
    Op *mma = b.create(Mma, accumulator, type);
    mma->hints = op.hints;
    result = mma->set(Attr::Dims, Ints{leftDepth, rightDepth, 0}).result();
  } else {
    if (!isTinyProduct(op))
      grid.remark(op, "not-tensor-cores",
                  fmt::format(
                      "this product is a loop of multiply-adds, since the tensor cores take no {}",
                      name(op.operand(0)->type.element)))
          .help("cast both operands to `bf16`, `f16` or `tf32`");
    result = multiplyAdd(b, op.operand(0), op.operand(1),
                         accumulator.empty() ? b.number(type, 0) : accumulator.front());
  }
  replaced->replaceWith(result);
  if (replaced != &op) op.erase();
}

void widenScalarAccess(Op &op) {
  Builder b(&op);
  Access access = Access::of(op);
  if (access.mask) access.mask = b.broadcast(access.mask, {1});
  if (!op.is(Load)) access.data = b.broadcast(access.data, {1});
  access.applyTo(op);
  if (op.results().empty()) return;
  Value *result = op.result();
  const Type scalar = result->type;
  result->type = Type::tile(scalar.element, {1});
  Value *extracted = Builder::after(&op).value(Extract, result, scalar);
  extracted->name = result->name;
  result->replaceUsesIf(extracted, [&](ir::Use use) { return use.op != extracted->def(); });
}

void expandDebugging(Op &op) {
  Builder b(&op);
  for (size_t i = 0; i < op.operands().size(); ++i) {
    Value *value = op.operand(i);
    if (!value->type.isTile()) continue;
    if (op.is(Print)) {
      op.setOperand(i, stage(b, value, denseLayout(value->type.element, value->type.shape)));
      continue;
    }
    for (int dim = 0; dim < value->type.rank(); ++dim) value = b.reduce(value, dim, And);
    op.setOperand(i, b.reshape(value, {}));
  }
}

} // namespace

void legalize(GridContext &grid) {
  for (Op *sum : ir::collect(grid.body(), Add)) chainProducts(*sum);
  for (Op *loop : ir::collect(grid.body(), For)) carryNegated(*loop);
  if (grid.target->mma.async)
    for (Op *op : ir::collect(grid.body(), Reduce)) sumByProduct(*op);
  for (Op *op : ir::collect(grid.body(), Reduce)) op->hints.clear();
  const llvm::DenseMap<const Op *, Values> packed = packScaledProducts(grid);
  for (Op *op : ir::collect(grid.body(), Matmul)) {
    if (packed.contains(op) || isTinyProduct(*op)) continue;
    chooseOperandType(*op, *grid.target);
    if (op->result()->type.rank() == 3) unrollBatches(*op);
  }
  // From the last, so that in `a @ b + c @ d` the first product is the second's accumulator.
  const std::vector<Op *> products = ir::collect(grid.body(), Matmul);
  for (Op *op : llvm::reverse(products)) formProduct(grid, *op, packed.lookup(op));

  expandSorts(grid);
  for (Op *op : ir::collect(grid.body())) {
    if (op->is(Argmax)) {
      expandArgmax(*op);
    } else if (op->is(Gather)) {
      expandGather(*op);
    } else if (op->is(Scaled)) {
      expandScaled(*op);
    } else if (op->is(Concat)) {
      Builder b(op);
      op->replaceWith(concat(b, op->operands(), op->result()->type, op->integer(Attr::Axis)));
    } else if (op->is(Print) || op->is(Assert)) {
      expandDebugging(*op);
    } else if (ir::isAccess(*op)) {
      if (op->is(Atomic) && !op->results().empty() && op->result()->unused()) op->eraseResult(0);
      if (ir::accessShape(*op).empty() && !isReadOnly(*op)) widenScalarAccess(*op);
    }
  }
  simplify(grid);
}

} // namespace tkc::passes
