// In a grid that multiplies, rewrites the other ways to write a mask as a `select`, which
// `guard-masks` can skip where it keeps everything. A load that loses its mask can also use TMA.
//
//   s + where(c, 0, -inf)       =>   where(c, s, s + -inf)
//   load(t[i], mask = c)        =>   where(c, t[i], 0)
//
// Needs: loads marked read-only, and matmuls that are not yet mmas. Ensures: nothing more.
#include "analysis/Affine.h"
#include "analysis/Effects.h"
#include "analysis/Ranges.h"
#include "analysis/Slice.h"
#include "transform/Masks.h"
#include "transform/Transforms.h"

namespace tkc::passes {
namespace {

using enum OpKind;

/// Whether `op` leaves its first operand as it is, but for the sign of a zero, given this second.
bool isIdentity(const Op &op, const Value *operand) {
  return ir::constantBits(operand) == fromDouble(op.is(Mul) ? 1 : 0, operand->type.element);
}

bool selectForArithmetic(Op &op, size_t side) {
  const Value *term = op.operand(side);
  if (const Op *broadcast = term->definedBy(Broadcast)) term = broadcast->operand(0);
  const Op *select = term->definedBy(Select);
  if (!select || !followsFromIndices(select->operand(0))) return false;
  const bool keptIfTrue = isIdentity(op, select->operand(1));
  const Op *other = select->operand(keptIfTrue ? 2 : 1)->definedBy(Splat);
  if (!other || !isIdentity(op, select->operand(keptIfTrue ? 1 : 2))) return false;

  const std::optional<Bits> masked = ir::constantBits(other->result());
  if (op.is(Add) && !op.operand(1 - side)->definedBy(Matmul) &&
      (!masked || toDouble(*masked, term->type.element) == 0))
    return false; // After 0 has been added, adding -0 would give another sign.

  Builder b(&op);
  b.location = select->location;
  const Shape &shape = op.result()->type.shape;
  Value *kept = op.operand(1 - side), *condition = b.broadcast(select->operand(0), shape);
  // Adding 0 makes -0 into 0, so it stays, unless the sum is a matmul's, which starts from 0.
  if (op.is(Add) && !kept->definedBy(Matmul))
    kept = b.elementwise(Add, {kept, b.number(kept->type, 0)});
  Value *changed = b.elementwise(op.kind, {kept, b.broadcast(other->operand(0), shape)});
  op.replaceWith(
      b.elementwise(Select, {condition, keptIfTrue ? kept : changed, keptIfTrue ? changed : kept}));
  return true;
}

/// Reading what a mask leaves out cannot fault, and no other item writes it.
bool selectForLoad(Op &load) {
  Access access = Access::of(load);
  const bool fills = access.data && ir::constantBits(access.data) != Bits{0};
  const bool multiplied = llvm::any_of(
      load.result()->uses(), [](ir::Use use) { return use.op->is(Matmul) || use.op->is(Permute); });
  const Op *loop = enclosingLoop(load);
  if (!(access.mask || fills) || !isReadOnly(load) || !hasPlainIndices(access) ||
      !(multiplied || (loop && containsOp(*loop->blocks().back(), Matmul))) ||
      bitWidth(load.result()->type.element) < 8)
    return false;
  Builder b(&load);
  Value *mask = std::exchange(access.mask, nullptr);
  access.data = nullptr;
  ir::ValueMap map;
  Op *plain = b.clone(load, map);
  access.applyTo(*plain);
  Value *tile = plain->result();
  tile->name.clear();
  load.replaceWith(fills ? withFill(b, load, tile)
                         : b.elementwise(Select, {mask, tile, b.number(tile->type, 0)}));
  return true;
}

} // namespace

std::optional<size_t> keptOperand(const Op &select) {
  const auto replaces = [&](size_t index) {
    const Op *op = select.operand(index)->def();
    return op && (op->is(Splat) ||
                  (llvm::is_contained({Add, Sub, Mul}, op->kind) &&
                   op->operand(0) == select.operand(3 - index) &&
                   op->operand(1)->definedBy(Splat) && op->result()->uses().size() == 1));
  };
  if (replaces(1) == replaces(2)) return std::nullopt;
  return replaces(2) ? 1 : 2;
}

bool followsFromIndices(Value *mask) {
  const std::optional<BackwardSlice> slice = backwardSlice(
      mask, [](const Value *value) { return value->type.isTile(); },
      [](const Op &op) { return op.has(ir::kPure) && !isFloat(op.result()->type.element); });
  return slice && slice->arguments.empty();
}

bool hasPlainIndices(const Access &access) { return llvm::all_of(access.axes, isPlainIndex); }

Value *withFill(Builder &b, const Op &load, Value *tile) {
  const Access access = Access::of(load);
  const Shape &shape = tile->type.shape;
  Value *inside = access.mask;
  for (auto [position, axis] : llvm::enumerate(access.axes)) {
    Shape line(shape.size(), 1);
    if (axis.dim >= 0) line[axis.dim] = shape[axis.dim];
    // From `kOutside`, no element's index overflows.
    Value *start = Ranges().of(axis.index).most <= kOutside
                       ? axis.index
                       : b.elementwise(Min, {axis.index, b.i32(kOutside)});
    Value *at = b.broadcast(start, line);
    if (axis.dim >= 0) at = b.elementwise(Add, {at, b.iota(line, axis.dim)});
    for (const auto &[compare, bound] :
         {std::pair(Ge, axis.windowed() ? axis.begin : b.i32(0)),
          {Lt, axis.windowed() ? axis.end : access.extent(position)}}) {
      Value *test = b.broadcast(b.elementwise(compare, {at, b.broadcast(bound, line)}), shape);
      inside = inside ? b.elementwise(And, {inside, test}) : test;
    }
  }
  Value *fill = access.data ? access.data : b.constant(tile->type.element, 0);
  return b.elementwise(Select, {inside, tile, b.broadcast(fill, shape)});
}

void selectMasks(GridContext &grid) {
  if (!containsOp(grid.body(), Matmul)) return;
  bool changed = false;
  for (Op *op : ir::collect(grid.body())) {
    if (op->results().size() != 1 || !op->result()->type.isTile()) continue;
    if (op->is(Load))
      changed |= selectForLoad(*op);
    else if (llvm::is_contained({Add, Sub, Mul}, op->kind) && enclosingLoop(*op) &&
             isFloat(op->result()->type.element))
      changed |= selectForArithmetic(*op, 1) || (!op->is(Sub) && selectForArithmetic(*op, 0));
  }
  if (changed) simplify(grid);
}

} // namespace tkc::passes
