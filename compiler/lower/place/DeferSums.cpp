// Keeps a running sum as one part in each thread, and adds the parts up after the loop.
//
//   total = total * fade + rowsum(p)   =>   parts = parts * fade + (each thread's own sum of p)
//
// The loop may use the sum in no other way. The parts share its first value.
//
// Needs: layouts. Ensures: nothing more.
#include "layout/Algebra.h"
#include "lower/Lowerings.h"

#include <bit>

namespace tkc::passes {
namespace {

using enum OpKind;

/// The only op that uses `value`, if it is of `kind` and in the same block.
Op *soleUser(const Value *value, OpKind kind) {
  Op *user = value->soleUser();
  return user && user->is(kind) ? user : nullptr;
}

size_t otherOperand(const Op &op, const Value *value) { return op.operand(0) == value ? 1 : 0; }

Value *firstParts(Builder b, Value *initial, const Type &parts, int axis) {
  Value *zeros = b.number(parts, 0);
  if (ir::constantBits(initial) == Bits{0}) return zeros;
  // A part that started from 0 would become NaN by an infinite factor. Halving is exact.
  if (const auto count = static_cast<uint64_t>(parts.shape[axis]);
      parts.element == ElementType::F32 && std::has_single_bit(count))
    return b.elementwise(
        Mul, {b.value(Broadcast, initial, parts), b.number(parts, 1 / static_cast<double>(count))});
  const Type indices = parts.withElement(ElementType::I32);
  Value *part = b.create(Iota, {}, indices)->set(Attr::Axis, axis).result();
  return b.elementwise(Select, {b.elementwise(Eq, {part, b.number(indices, 0)}),
                                b.value(Broadcast, initial, parts), zeros});
}

void defer(const Carried &carried) {
  const Type whole = carried.result()->type;
  if (!whole.isTile()) return;
  Op *scale = soleUser(carried.argument(), Mul);
  const Value *kept = scale ? scale->result() : carried.argument();
  const Op *add = soleUser(kept, Add);
  if (!add || add->result() != carried.next() || !soleUser(add->result(), Yield)) return;
  Op *sum = add->operand(otherOperand(*add, kept))->definedBy(Reduce);
  if (!sum || ir::combineOf(*sum) != Add || soleUser(sum->result(), Add) != add) return;

  const int axis = static_cast<int>(sum->integer(Attr::Axis));
  Type parts = whole.withLayout(partlyReduced(*sum->operand(0)->type.layout, axis, false));
  parts.shape[axis] = parts.layout->covered(axis);
  if (parts.shape[axis] == 1) return;

  carried.setType(parts);
  carried.setInitial(firstParts(Builder(carried.loop), carried.initial(), parts, axis));
  sum->result()->type = add->result()->type = parts;
  if (scale) {
    const size_t factor = otherOperand(*scale, carried.argument());
    scale->setOperand(factor, Builder(scale).value(Broadcast, scale->operand(factor), parts));
    scale->result()->type = parts;
  }
  Op *total = Builder::after(carried.loop).create(Reduce, carried.result(), whole);
  total->attrs = sum->attrs;
  total->result()->name = carried.result()->name;
  carried.result()->replaceUsesIf(total->result(), [&](ir::Use use) { return use.op != total; });
  if (sum->operand(0)->type != parts) return;
  // Each thread had done its own work already, as it does before a sum over several axes.
  sum->replaceWith(sum->operand(0));
  defer(carried);
}

} // namespace

void deferSums(GridContext &grid) {
  for (Op *loop : ir::collect(grid.body(), For))
    for (const Carried carried : Carried::all(*loop)) defer(carried);
}

} // namespace tkc::passes
