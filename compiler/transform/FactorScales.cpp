// Takes scales that cover long blocks of K out of a product, which then runs on the narrow
// elements.
//
//   scaled(a, s) @ scaled(b, t)   =>   (s[:, 0] * t[0]) * (a[:, :128] @ b[:128]) + ...
//
// Each block is summed afresh, and scaled in f32.
//
// Needs: matmuls that are not yet mmas. Ensures: nothing more.
#include "transform/Transforms.h"

#include <numeric>

namespace tkc::passes {
namespace {

using enum OpKind;

/// Shorter blocks would spend longer on scaling results than on multiplying.
constexpr int64_t kLeastBlock = 128;

/// An operand as written: `scales` is null if it has none.
struct Factor {
  Value *elements, *scales = nullptr;
  bool transposed = false;

  explicit Factor(Value *operand) : elements(operand) {
    for (; elements->definedBy(Permute); elements = elements->def()->operand(0))
      transposed ^= elements->def()->integers(Attr::Axes).front() == 1;
    if (const Op *scaled = elements->definedBy(Scaled)) {
      elements = scaled->operand(0);
      scales = scaled->operand(1);
    }
  }

  /// `depthDim` is K's dim in the product's operand.
  int64_t block(int depthDim) const {
    const int dim = depthDim ^ int{transposed};
    return elements->type.shape[dim] / scales->type.shape[dim];
  }

  Value *part(Builder &b, Value *whole, int depthDim, int64_t start, int64_t extent) const {
    Value *part = b.slice(whole, {depthDim ^ int{transposed}, start, extent});
    return transposed ? b.permute(part, {1, 0}) : part;
  }
};

void factor(Op &op, const Target &target) {
  const Factor factors[] = {Factor(op.operand(0)), Factor(op.operand(1))};
  const Type &type = op.result()->type;
  const auto isNative = [&](const Factor &factor) {
    const ElementType element = factor.elements->type.element;
    return factor.scales && isStorage(element) && isFloat(element) &&
           llvm::is_contained(target.mma.operandTypes, element);
  };
  if (!llvm::all_of(factors, isNative)) return;
  const int64_t block = std::gcd(factors[0].block(1), factors[1].block(0));
  if (block < kLeastBlock) return;

  // In `acc + a @ b` each block is added as it comes, so that only one is held.
  const auto uses = op.result()->uses();
  const bool added = uses.size() == 1 && uses[0].op->is(Add) && uses[0].op->parent() == op.parent();
  Op &replaced = added ? *uses[0].op : op;
  Value *sum = added ? replaced.operand(1 - uses[0].index) : nullptr;
  Builder b(&replaced);
  b.location = op.location;
  for (int64_t start = 0; start < op.operand(0)->type.shape[1]; start += block) {
    Values operands, scales;
    for (const int side : {0, 1}) {
      const Factor &own = factors[side];
      const int depthDim = 1 - side;
      operands.push_back(own.part(b, own.elements, depthDim, start, block));
      Value *line = b.cast(own.part(b, own.scales, depthDim, start / own.block(depthDim), 1),
                           ElementType::F32);
      Shape shape = {1, 1};
      shape[side] = type.shape[side];
      if (line->type.elements() > 1 && line->type.shape != shape) {
        const Type stretched = Type::tile(ElementType::F32, shape);
        line = b.value(Scaled, {b.number(stretched, 1), line}, stretched);
      }
      scales.push_back(b.broadcast(line, type.shape));
    }
    Op *product = b.create(Matmul, operands, type);
    product->attrs = op.attrs;
    product->hints = op.hints;
    Value *term = b.elementwise(Mul, {b.elementwise(Mul, scales), product->result()});
    sum = sum ? b.elementwise(Add, {sum, term}) : term;
  }
  replaced.replaceWith(sum);
  if (added) op.erase();
}

} // namespace

void factorScales(GridContext &grid) {
  for (Op *op : ir::collect(grid.body(), Matmul))
    if (op->result()->type.rank() == 2) factor(*op, *grid.target);
}

} // namespace tkc::passes
