#include "transform/MultiplyAdds.h"

#include "transform/Staging.h"

#include <array>
#include <cmath>

namespace tkc::passes {
namespace {

using enum OpKind;

/// Where K is long and the result is small, threads can only share the work along K.
bool sharesAlongDepth(const Shape &result, int64_t depth) {
  constexpr int64_t kMostTerms = 1 << 16;
  return depth > product(result) && depth * product(result) <= kMostTerms;
}

/// Makes every term, with K as the last dim, and sums them.
Value *sumOfTerms(Builder &b, Value *left, Value *right, const Type &result) {
  const int rank = result.rank();
  Shape terms = result.shape;
  terms.push_back(left->type.shape.back());
  right = b.permute(right, rank == 2 ? Ints{1, 0} : Ints{0, 2, 1});
  Values factors;
  for (const auto &[operand, lacks] : {std::pair(left, rank - 1), {right, rank - 2}}) {
    Shape shape = terms;
    shape[lacks] = 1;
    factors.push_back(b.broadcast(b.cast(b.reshape(operand, shape), result.element), terms));
  }
  return b.reshape(b.reduce(b.elementwise(Mul, factors), rank, Add), result.shape);
}

/// An operand in shared memory, and which of its dims is K.
struct StagedOperand {
  Value *shared;
  int64_t depthDim;
};

StagedOperand stageDense(Builder &b, Value *tile, int64_t depthDim, ElementType element) {
  return {stage(b, b.cast(tile, element), denseLayout(element, tile->type.shape)), depthDim};
}

/// Adds one outer product in each iteration.
Value *sumOfOuterProducts(Builder &b, const std::array<StagedOperand, 2> &operands,
                          Value *initial) {
  const Type &type = initial->type;
  Op *loop = b.forLoop(b.i32(operands[0].shared->type.shape[operands[0].depthDim]), initial);
  Builder body(loop->body(), b.location);
  Values factors;
  for (auto [side, operand] : llvm::enumerate(operands)) {
    const SharedLayout &memory = *operand.shared->type.sharedLayout;
    Ints step(type.rank(), 0);
    step[operand.depthDim] = 1;
    Type line = operand.shared->type;
    line.shape[operand.depthDim] = 1;
    Value *start = slot(body, operand.shared, loop->body().argument(0),
                        memory.offset(step) * memory.elementBits / 8, line);
    Shape shape = type.shape;
    shape[type.rank() - 1 - side] = 1;
    factors.push_back(body.broadcast(
        body.reshape(readShared(body, start, Type::tile(type.element, line.shape)), shape),
        type.shape));
  }
  body.yield(body.elementwise(Add, {loop->body().argument(1), body.elementwise(Mul, factors)}));
  return loop->result();
}

/// Three bf16 that add up to `tile`, the largest first.
std::array<Value *, 3> partsOf(Builder &b, Value *tile) {
  std::array<Value *, 3> parts{};
  const std::string name = describe(tile);
  for (auto [part, suffix] : llvm::zip(parts, std::array{"_high", "_middle", "_low"})) {
    part = b.cast(tile, ElementType::BF16);
    part->name = name + suffix;
    tile = b.elementwise(Sub, {tile, b.cast(part, ElementType::F32)});
  }
  return parts;
}

/// Whether the parts hold every element: none is infinite, NaN, or near an end of f32's range.
Value *partsAreExact(Builder &b, Value *tile) {
  constexpr double kLeast = 0x1p-109, kMost = 0x1.fep127;
  Value *size = b.elementwise(Abs, tile);
  const auto compare = [&](OpKind kind, double bound) {
    return b.elementwise(kind, {size, b.number(size->type, bound)});
  };
  Value *held = b.elementwise(
      And, {compare(Le, kMost), b.elementwise(Or, {compare(Ge, kLeast), compare(Eq, 0)})});
  return b.reshape(b.reduce(b.reduce(held, 1, And), 0, And), {});
}

} // namespace

std::pair<Value *, int64_t> untransposed(Value *operand, int64_t depthDim) {
  for (; operand->definedBy(Permute); operand = operand->def()->operand(0))
    depthDim = operand->def()->integers(Attr::Axes)[depthDim];
  return {operand, depthDim};
}

bool isTinyProduct(const Op &matmul) {
  constexpr int64_t kTiny = 16, kSmall = 256, kMostUnrolled = 16;
  const Type &result = matmul.result()->type;
  const int64_t each = product(llvm::ArrayRef(result.shape).take_back(2));
  if (result.rank() == 2)
    return each <= kTiny && sharesAlongDepth(result.shape, matmul.operand(0)->type.shape.back());
  return each <= kTiny || (each <= kSmall && result.shape[0] > kMostUnrolled);
}

Value *multiplyAdd(Builder &b, Value *left, Value *right, Value *initial) {
  const Type &type = initial->type;
  if (sharesAlongDepth(type.shape, left->type.shape.back()))
    return b.elementwise(Add, {initial, sumOfTerms(b, left, right, type)});
  // With K first, each iteration reads vectors.
  const bool batched = type.rank() == 3;
  left = b.permute(left, batched ? Ints{2, 0, 1} : Ints{1, 0});
  if (batched) right = b.permute(right, {1, 0, 2});
  return sumOfOuterProducts(
      b, {stageDense(b, left, 0, type.element), stageDense(b, right, 0, type.element)}, initial);
}

bool gainsByParts(const Op &matmul, const Target &target) {
  // Six products must beat the multiply-adds of an SM, and the parts must fit beside the sum.
  constexpr double kLeastRate = 1024;
  constexpr int64_t kLeastSide = 32, kLeastDepth = 16, kMostResult = 128 * 128,
                    kMostOperand = 128 * 64;
  const Type &left = matmul.operand(0)->type, &right = matmul.operand(1)->type;
  const Rates &rates = target.rates;
  return left.element == ElementType::F32 && left.rank() == 2 &&
         (target.mma.async ? rates.tensorMacs16Bit : rates.warpMacs16Bit) >= kLeastRate &&
         std::min(left.shape[0], right.shape[1]) >= kLeastSide && left.shape[1] >= kLeastDepth &&
         matmul.result()->type.elements() <= kMostResult &&
         std::max(left.elements(), right.elements()) <= kMostOperand;
}

Value *multiplyInParts(Builder &b, Value *left, Value *right, Value *initial) {
  const Type type = Type::tile(ElementType::F32, {left->type.shape[0], right->type.shape[1]});
  const auto [leftTile, leftDepth] = untransposed(left, 1);
  const auto [rightTile, rightDepth] = untransposed(right, 0);
  const std::array<Value *, 3> lefts = partsOf(b, leftTile), rights = partsOf(b, rightTile);

  // The tensor cores truncate their sums, so the smallest terms go first, into a fresh sum. The
  // three that are left out are under 2^-24 of the product.
  Value *sum = nullptr;
  for (const auto &[i, j] : {std::pair(2, 0), {0, 2}, {1, 1}, {1, 0}, {0, 1}, {0, 0}}) {
    Values operands = {lefts[i], rights[j]};
    if (sum) operands.push_back(sum);
    sum = b.create(Mma, operands, type)->set(Attr::Dims, Ints{leftDepth, rightDepth, 0}).result();
  }
  Value *exact = b.elementwise(And, {partsAreExact(b, leftTile), partsAreExact(b, rightTile)});
  exact->name = "parts_are_exact";
  Op *branch = b.create(If, exact, type);
  Builder usually(branch->body(0), b.location), rarely(branch->body(1), b.location);
  usually.yield(initial ? usually.elementwise(Add, {initial, sum}) : sum);
  // As they are held already, so that the usual way pays for no other layout.
  rarely.yield(sumOfOuterProducts(rarely,
                                  {stageDense(rarely, leftTile, leftDepth, type.element),
                                   stageDense(rarely, rightTile, rightDepth, type.element)},
                                  initial ? initial : rarely.number(type, 0)));
  return branch->result();
}

bool fallsBackFromParts(const Op &branch) {
  if (!containsOp(branch.body(1), For) || containsOp(branch.body(1), Mma)) return false;
  return llvm::any_of(branch.body(0).front()->operands(), [](const Value *operand) {
    return operand->definedBy(Mma) || operand->definedBy(Await);
  });
}

} // namespace tkc::passes
