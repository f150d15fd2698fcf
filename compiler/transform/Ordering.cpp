#include "transform/Ordering.h"

#include "transform/Staging.h"

#include "llvm/Support/MathExtras.h"

#include <cmath>

namespace tkc::passes {
namespace {

using enum OpKind;
using enum ElementType;

ElementType unsignedOfWidth(int bits) {
  return bits == 4 ? U4 : bits == 8 ? U8 : bits == 16 ? U16 : bits == 32 ? U32 : U64;
}

Value *asBitsOf(Builder &b, Value *tile, ElementType element) {
  return tile->type.element == element ? tile
                                       : b.value(Bitcast, tile, tile->type.withElement(element));
}

Value *withConstant(Builder &b, OpKind kind, Value *tile, Bits bits) {
  const ElementType element = tile->type.element;
  return b.elementwise(
      kind, {tile, b.broadcast(b.constant(element, wrapTo(bits, element)), tile->type.shape)});
}

/// Maps elements to unsigned keys in the same order, and back. A key has the element's bits at the
/// top of its 32 or 64, and zeros below.
class Keys {
public:
  Keys(Builder &b, ElementType element, bool reverse)
      : b_(b), element_(element), key_(bitWidth(element) == 64 ? U64 : U32), reverse_(reverse) {}

  /// Narrower floats go by way of f32, where they fill the sign, the exponent and their fraction.
  int spareBits() const {
    if (element_ == F16 || element_ == TF32) return 13;
    return bitWidth(key_) - bitWidth(element_);
  }

  Value *of(Value *x) const {
    Value *key = nullptr;
    if (isFloat(element_)) {
      x = b_.cast(x, F32);
      x = b_.elementwise(Select, {b_.elementwise(Ne, {x, x}), b_.number(x->type, NAN), x});
      key = asBitsOf(b_, x, U32);
      key = b_.elementwise(Xor, {key, floatFlips(key)});
    } else {
      key = withConstant(b_, Shl, b_.cast(x, key_), spareBits());
      if (isSigned(element_)) key = withConstant(b_, Xor, key, topBit());
    }
    return withoutSpareBits(reverse_ ? b_.elementwise(Not, key) : key);
  }

  /// The spare bits may hold anything.
  Value *element(Value *key) const {
    if (reverse_) key = b_.elementwise(Not, key);
    if (!isFloat(element_)) {
      if (isSigned(element_)) key = withConstant(b_, Xor, key, topBit());
      return b_.cast(withConstant(b_, Shr, key, spareBits()), element_);
    }
    key = withoutSpareBits(b_.elementwise(Xor, {key, floatFlips(b_.elementwise(Not, key))}));
    return b_.cast(asBitsOf(b_, key, F32), element_);
  }

private:
  Bits topBit() const { return Bits{1} << (bitWidth(key_) - 1); }
  Value *withoutSpareBits(Value *key) const {
    return spareBits() == 0 ? key : withConstant(b_, And, key, ~Bits{0} << spareBits());
  }
  /// All bits where the top one of `word` is set, and else only the top one.
  Value *floatFlips(Value *word) const {
    return withConstant(b_, Or, b_.cast(withConstant(b_, Shr, b_.cast(word, I32), 31), U32),
                        topBit());
  }

  Builder &b_;
  ElementType element_, key_;
  bool reverse_;
};

/// How much of each line of `op`'s result its users take.
int64_t usedLength(const Op &op, int axis) {
  int64_t length = 1;
  for (const ir::Use use : op.result()->uses()) {
    if (!use.op->is(Slice)) return op.result()->type.shape[axis];
    length = std::max(length, use.op->integers(Attr::Starts)[axis] + 1 +
                                  (use.op->result()->type.shape[axis] - 1) *
                                      use.op->integers(Attr::Steps)[axis]);
  }
  return length;
}

/// What a gather picks from the operand of `argsort` by its result, or by a slice of that.
llvm::SmallVector<Op *> gathersInOrder(const Op &argsort) {
  llvm::SmallVector<Op *> gathers;
  for (const ir::Use use : argsort.operand(0)->uses()) {
    if (!use.op->is(Gather) || use.index != 0 ||
        use.op->integer(Attr::Axis) != argsort.integer(Attr::Axis))
      continue;
    const Value *indices = use.op->operand(1);
    if (const Op *slice = indices->definedBy(Slice)) indices = slice->operand(0);
    if (indices == argsort.result()) gathers.push_back(use.op);
  }
  return gathers;
}

class SortExpander {
public:
  explicit SortExpander(Op &op)
      : op_(op), b_(&op), axis_(static_cast<int>(op.integer(Attr::Axis))),
        length_(op.operand(0)->type.shape[axis_]), used_(usedLength(op, axis_)),
        keys_(b_, op.operand(0)->type.element, op.integer(Attr::Reverse) != 0) {}

  void run() {
    Value *x = op_.operand(0);
    if (op_.is(Sort)) return op_.replaceWith(keys_.element(sorted(keys_.of(x), used_)));
    op_.replaceWith(bitWidth(x->type.element) == 64 ? orderOfWide(keys_.of(x)) : orderOf(x));
  }

private:
  Value *sorted(Value *keys, int64_t kept) {
    if (length_ == 1) return keys;
    Type type = keys->type;
    type.shape[axis_] = kept;
    return b_.create(Sort, keys, type)->set(Attr::Axis, axis_).result();
  }

  Value *positions(const Value *like) { return b_.cast(b_.iota(like->type.shape, axis_), U32); }

  /// Sorts 32-bit keys, each with a tag below it that parts equal ones. Gives both in their order.
  std::pair<Value *, Value *> sortTagged(Value *keys, Value *tags, int spareBits, int64_t kept) {
    if (llvm::Log2_64_Ceil(length_) + 1 <= static_cast<unsigned>(spareBits)) {
      Value *both = sorted(b_.elementwise(Or, {keys, tags}), kept);
      return {both, withConstant(b_, And, both, llvm::maskTrailingOnes<Bits>(spareBits))};
    }
    Value *high = withConstant(b_, Shl, b_.cast(keys, U64), 32);
    Value *both = sorted(b_.elementwise(Or, {high, b_.cast(tags, U64)}), kept);
    return {b_.cast(withConstant(b_, Shr, both, 32), U32), b_.cast(both, U32)};
  }

  /// A tag is twice the position. Both zeros have one key, so the last bit tells which it was.
  Value *orderOf(Value *x) {
    const ElementType element = x->type.element;
    const llvm::SmallVector<Op *> gathers = gathersInOrder(op_);
    Value *tags = withConstant(b_, Shl, positions(x), 1);
    if (isFloat(element)) {
      x = b_.cast(x, F32);
      Value *negativeZero = withConstant(b_, Eq, asBitsOf(b_, x, U32), Bits{1} << 31);
      if (!gathers.empty()) tags = b_.elementwise(Or, {tags, b_.cast(negativeZero, U32)});
      x = b_.elementwise(Select, {negativeZero, b_.number(x->type, 0), x});
    }
    const auto [keys, order] = sortTagged(keys_.of(x), tags, keys_.spareBits(), used_);
    Value *values = keys_.element(keys);
    if (isFloat(element)) {
      Value *wasNegative = b_.cast(withConstant(b_, And, order, 1), Bool);
      values = b_.elementwise(Select, {wasNegative, b_.number(values->type, -0.0), values});
    }
    for (Op *gather : gathers) {
      const Op *slice = gather->operand(1)->definedBy(Slice);
      gather->replaceWith(slice ? b_.slice(values, Ints(slice->integers(Attr::Starts)),
                                           slice->result()->type.shape,
                                           Ints(slice->integers(Attr::Steps)))
                                : values);
    }
    return b_.cast(withConstant(b_, Shr, order, 1), I32);
  }

  /// No key has room for 64 bits and a position. The sort is stable, so it can take the low words
  /// first, and then the high ones.
  Value *orderOfWide(Value *keys) {
    const auto order = [&](Value *words, int64_t kept) {
      return b_.cast(sortTagged(words, positions(words), 0, kept).second, I32);
    };
    const auto gather = [&](Value *tile, Value *indices) {
      return b_.create(Gather, {tile, indices}, indices->type.withElement(tile->type.element))
          ->set(Attr::Axis, axis_)
          .result();
    };
    Value *byLow = order(b_.cast(keys, U32), length_);
    Value *high = b_.cast(withConstant(b_, Shr, keys, 32), U32);
    return gather(byLow, order(gather(high, byLow), used_));
  }

  Op &op_;
  Builder b_;
  int axis_;
  int64_t length_, used_;
  Keys keys_;
};

Value *pickByReduction(Builder &b, Value *tile, Value *indices, int axis) {
  const Type &type = tile->type;
  Value *picked = b.elementwise(Eq, {b.iota(type.shape, axis), b.broadcast(indices, type.shape)});
  if (type.element == Bool) return b.reduce(b.elementwise(And, {picked, tile}), axis, Or);
  const ElementType bits = unsignedOfWidth(bitWidth(type.element));
  Value *words = b.cast(asBitsOf(b, tile, bits), bits == U64 ? U64 : U32);
  words = b.elementwise(Select, {picked, words, b.number(words->type, 0)});
  return asBitsOf(b, b.cast(b.reduce(words, axis, Or), bits), type.element);
}

Value *lookUp(Builder &b, Value *tile, Value *indices, int axis) {
  const Shape &shape = tile->type.shape;
  Value *position = b.number(indices->type, 0);
  for (int dim = 0; dim < tile->type.rank(); ++dim) {
    if (shape[dim] == 1 && dim != axis) continue;
    position = b.elementwise(Add, {withConstant(b, Mul, position, shape[dim]),
                                   dim == axis ? indices : b.iota(indices->type.shape, dim)});
  }
  Value *inside = withConstant(b, Lt, b.cast(indices, U32), shape[axis]);
  position = b.elementwise(Select, {inside, position, b.number(position->type, -1)});
  Builder once = afterDefinition(tile);
  once.location = b.location;
  Value *table = stage(once, tile, denseLayout(tile->type.element, shape));
  return b.value(Lookup, {table, position}, position->type.withElement(tile->type.element));
}

} // namespace

void expandSorts(const GridContext &grid) {
  std::vector<Op *> sorts = ir::collect(grid.body());
  llvm::erase_if(sorts, [](const Op *op) { return !op->is(Sort) && !op->is(Argsort); });
  for (Op *op : sorts) SortExpander(*op).run();
}

void expandGather(Op &gather) {
  Builder b(&gather);
  const int axis = static_cast<int>(gather.integer(Attr::Axis));
  const auto expand = gather.result()->type.shape[axis] == 1 ? pickByReduction : lookUp;
  gather.replaceWith(expand(b, gather.operand(0), gather.operand(1), axis));
}

} // namespace tkc::passes
