#include "check/IndexArithmetic.h"

#include <algorithm>

namespace tkc::check {
namespace {

using enum ir::OpKind;
using enum ElementType;

/// Sums and differences of a few such values fit in i64.
constexpr Integer kFar = Integer(1) << 61;

bool fitsI32(const Bounded &x) { return fits(x.least, I32) && fits(x.greatest, I32); }

} // namespace

ir::Value *wrapping(ir::Builder &builder, ir::OpKind kind, ir::Value *a, ir::Value *b) {
  const std::optional<Bits> x = ir::constantBits(a), y = ir::constantBits(b);
  const Bits neutral = kind == Mul ? 1 : 0;
  if (y == neutral) return a;
  if (x == neutral && kind != Sub) return b;
  if (x && y && a->type.isScalar()) {
    const Bits sum = kind == Add ? *x + *y : *x - *y;
    return builder.constant(a->type.element, wrapTo(kind == Mul ? *x * *y : sum, a->type.element));
  }
  return builder.wrapping(kind, {a, b});
}

ElementType indexType(const Object &integer) {
  const Integer widest = integer.isNumber() ? integer.integer() : rangeOf(integer.element()).second;
  return fits(widest, I32) ? I32 : I64;
}

Bounded ExactArithmetic::of(const Object &integer) {
  ir::Value *value = integer.value();
  if (!value) return Bounded::exactly(std::clamp(integer.integer(), -kFar, kFar));
  if (const std::optional<int64_t> known = ir::constantInt(value)) return of(Integer(*known));
  if (value->definedBy(Extent)) return natural(value);
  if (value->type.element == U64)
    return {builder_.elementwise(Min, {value, builder_.constant(U64, static_cast<Bits>(kFar))}), 0,
            kFar};
  const auto [least, greatest] = rangeOf(value->type.element);
  return max(min({value, least, greatest}, Bounded::exactly(kFar)), Bounded::exactly(-kFar));
}

Bounded ExactArithmetic::natural(ir::Value *value) {
  if (const std::optional<int64_t> known = ir::constantInt(value)) return Bounded::exactly(*known);
  return {value, 0, rangeOf(I32).second};
}

Bounded ExactArithmetic::add(const Bounded &a, const Bounded &b) {
  return combine(Add, a, b, a.least + b.least, a.greatest + b.greatest);
}

Bounded ExactArithmetic::subtract(const Bounded &a, const Bounded &b) {
  return combine(Sub, a, b, a.least - b.greatest, a.greatest - b.least);
}

Bounded ExactArithmetic::min(const Bounded &a, const Bounded &b) {
  if (a.greatest <= b.least || (a.value && a.value == b.value)) return a;
  if (b.greatest <= a.least) return b;
  return combine(Min, a, b, std::min(a.least, b.least), std::min(a.greatest, b.greatest));
}

Bounded ExactArithmetic::max(const Bounded &a, const Bounded &b) {
  if (a.least >= b.greatest) return a;
  if (b.least >= a.greatest) return b;
  return combine(Max, a, b, std::max(a.least, b.least), std::max(a.greatest, b.greatest));
}

ir::Value *ExactArithmetic::saturate(const Bounded &x, ElementType type,
                                     std::optional<Integer> least) {
  const auto [lowest, highest] = rangeOf(type);
  return wrap(min(max(x, Bounded::exactly(least.value_or(lowest))), Bounded::exactly(highest)),
              type);
}

ir::Value *ExactArithmetic::wrap(const Bounded &x, ElementType type) {
  if (!x.value) return builder_.constant(type, wrapTo(static_cast<Bits>(x.least), type));
  return builder_.cast(x.value, type);
}

Bounded ExactArithmetic::combine(ir::OpKind kind, const Bounded &a, const Bounded &b, Integer least,
                                 Integer greatest) {
  Bounded result{nullptr, least, greatest};
  if (least == greatest) return result;
  const ElementType type = fitsI32(a) && fitsI32(b) && fitsI32(result) ? I32 : I64;
  ir::Value *x = wrap(a, type), *y = wrap(b, type);
  result.value = kind == Min || kind == Max ? builder_.elementwise(kind, {x, y})
                                            : wrapping(builder_, kind, x, y);
  return result;
}

} // namespace tkc::check
