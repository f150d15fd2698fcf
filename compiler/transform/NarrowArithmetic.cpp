// Does arithmetic in f16 or bf16 where that rounds as the arithmetic in f32 would, so that each
// instruction makes two elements.
//
//   bf16(f32(a) * f32(b))              =>   a * b
//   bf16(f32(a) * f32(b) + f32(c))     =>   fma(a, b, c)
//   bf16(f32(code) - 8), for a u4      =>   cast code {bits = 4, offset = -8}
//
// f32 has more than twice the bits of either type, so rounding a sum or a product twice gives what
// rounding it once does (Figueroa, "When is double rounding innocuous?", 1995).
//
// Needs: nothing. Ensures: nothing more.
#include "analysis/Ranges.h"
#include "transform/Transforms.h"

#include <cmath>

namespace tkc::passes {
namespace {

using enum OpKind;

/// Rewrites f32 tiles as tiles of one 16-bit type. A rewrite that fails gives null, and may leave
/// dead ops behind.
class Narrower {
public:
  explicit Narrower(ElementType type)
      : type_(type), significantBits_(type == ElementType::BF16 ? 8 : 11) {}

  /// `value`, rounded once.
  Value *rounded(Value *value, int depth = 0) {
    if (Value *same = exact(value, depth)) return same;
    Op *op = value->def();
    if (!op || depth > kDeepest || value->uses().size() > 1 || !value->type.isTile())
      return nullptr;
    if (op->is(Add) || op->is(Sub))
      if (Value *fused = multiplyAdd(*op, depth)) return fused;
    if (op->is(Add) || op->is(Sub) || op->is(Mul))
      return rebuild(*op, [&](Value *operand) { return exact(operand, depth + 1); });
    if (!commutesWithRounding(*op)) return nullptr;
    return rebuild(*op, [&](Value *operand) { return rounded(operand, depth + 1); });
  }

private:
  static constexpr int kDeepest = 12;

  static bool onlyMoves(const Op &op) {
    return llvm::is_contained({Splat, Broadcast, Reshape, Permute, Slice}, op.kind);
  }
  static bool commutesWithRounding(const Op &op) {
    return onlyMoves(op) ||
           (llvm::is_contained({Neg, Abs, Min, Max}, op.kind) && op.result()->type.isTile());
  }

  /// The bounds of a value whose elements are all whole numbers.
  static std::optional<Range> wholeRange(const Value *value, int depth = 0) {
    const Op *op = value->def();
    const bool integer = isInteger(value->type.element);
    if (op && depth <= kDeepest) {
      const auto operand = [&](size_t index) { return wholeRange(op->operand(index), depth + 1); };
      if (onlyMoves(*op)) return operand(0);
      if (op->is(Insert) && op->operand(0)->definedBy(Undefined)) return operand(1);
      if (op->is(Cast) && value->type.element == ElementType::F32 &&
          isInteger(op->operand(0)->type.element))
        return operand(0);
      if (op->is(Insert) || (!integer && (op->is(Add) || op->is(Sub)))) {
        const std::optional<Range> a = operand(0), b = a ? operand(1) : std::nullopt;
        constexpr Wide kExactInF32 = 1 << 23;
        if (!b || std::max({-a->least, a->most, -b->least, b->most}) > kExactInF32)
          return std::nullopt;
        if (op->is(Add)) return Range{a->least + b->least, a->most + b->most};
        if (op->is(Sub)) return Range{a->least - b->most, a->most - b->least};
        return Range{std::min(a->least, b->least), std::max(a->most, b->most)};
      }
    }
    if (integer) return Ranges().of(value);
    const double number = ir::constantNumber(value).value_or(NAN);
    if (!(std::abs(number) < INT32_MAX) || number != std::trunc(number)) return std::nullopt;
    return Range{static_cast<int32_t>(number), static_cast<int32_t>(number)};
  }

  bool holdsWholeNumbers(const Value *value) const {
    const std::optional<Range> range = wholeRange(value);
    return range && std::max(-range->least, range->most) <= Wide{1} << significantBits_;
  }

  /// `value`, if the type holds each of its elements.
  Value *exact(Value *value, int depth) {
    if (const auto known = exact_.find(value); known != exact_.end()) return known->second;
    Value *narrow = value->def() && depth <= kDeepest ? makeExact(*value->def(), depth) : nullptr;
    return exact_[value] = narrow;
  }

  Value *makeExact(Op &op, int depth) {
    if (op.is(Const)) {
      const auto bits = static_cast<Bits>(op.integer(Attr::Bits));
      const Bits narrow = convert(bits, ElementType::F32, type_);
      return convert(narrow, type_, ElementType::F32) == bits
                 ? Builder::after(&op).constant(type_, narrow)
                 : nullptr;
    }
    if (op.is(Cast)) return widenedFrom(op);
    const bool adds =
        (op.is(Add) || op.is(Sub)) && op.result()->type.isTile() && holdsWholeNumbers(op.result());
    if (adds)
      if (Value *shifted = shiftedInteger(op)) return shifted;
    if (!adds && !commutesWithRounding(op)) return nullptr;
    return rebuild(op, [&](Value *operand) { return exact(operand, depth + 1); });
  }

  Value *widenedFrom(Op &cast) const {
    Value *source = cast.operand(0);
    const ElementType from = source->type.element;
    if (isInteger(from)) return holdsWholeNumbers(source) ? fromInteger(cast, source, 0) : nullptr;
    const bool held = from == type_ || (isStorage(from) &&
                                        (from != ElementType::E8M0 || type_ == ElementType::BF16));
    return held ? Builder::after(&cast).cast(source, type_) : nullptr;
  }

  /// The conversion of an integer ends in a subtraction, which can take in a small constant.
  Value *shiftedInteger(Op &sum) const {
    constexpr int64_t kLargestOffset = 64, kByteBias = -128;
    const Op *cast = sum.operand(0)->definedBy(Cast);
    const std::optional<Bits> bits = ir::constantBits(sum.operand(1));
    if (!cast || !bits || !holdsWholeNumbers(cast->operand(0))) return nullptr;
    const auto offset =
        static_cast<int64_t>(toDouble(*bits, ElementType::F32)) * (sum.is(Sub) ? -1 : 1);
    const bool centres = offset == kByteBias && !isSigned(cast->operand(0)->type.element);
    return std::abs(offset) <= kLargestOffset || centres
               ? fromInteger(sum, cast->operand(0), offset)
               : nullptr;
  }

  Value *fromInteger(Op &after, Value *integer, int64_t offset) const {
    Builder b = Builder::after(&after);
    if (!integer->type.isTile()) return b.cast(integer, type_);
    const Range range = *wholeRange(integer);
    const auto magnitude = static_cast<uint64_t>(std::max({~range.least, range.most, Wide{1}}));
    const int bits = llvm::bit_width(magnitude) + isSigned(integer->type.element);
    if (bits > (type_ == ElementType::BF16 ? 8 : 10)) return nullptr; // What tk/pairs.cuh takes.
    Value *result = b.cast(integer, type_);
    result->def()->set(Attr::Bits, bits);
    if (offset != 0) result->def()->set(Attr::Offset, offset);
    return result;
  }

  /// The language lets a product and a sum fuse, if nothing rounds between them.
  Value *multiplyAdd(Op &sum, int depth) {
    for (const size_t side : {0, 1}) {
      const Op *product = sum.operand(side)->definedBy(Mul);
      if (!product || product->result()->uses().size() > 1) continue;
      Values operands = {exact(product->operand(0), depth + 1),
                         exact(product->operand(1), depth + 1),
                         exact(sum.operand(1 - side), depth + 1)};
      if (llvm::is_contained(operands, nullptr)) continue;
      Builder b = Builder::after(&sum);
      if (Value *&subtracted = operands[side == 0 ? 2 : 0]; sum.is(Sub))
        subtracted = b.elementwise(Neg, subtracted);
      return b.value(Fma, operands, operands.front()->type);
    }
    return nullptr;
  }

  /// The same op in the narrow type, on what `narrow` makes of its operands.
  Value *rebuild(Op &op, llvm::function_ref<Value *(Value *)> narrow) const {
    Values operands;
    for (Value *operand : op.operands())
      if (!operands.emplace_back(narrow(operand))) return nullptr;
    Op *copy = Builder::after(&op).create(op.kind, operands, op.result()->type.withElement(type_));
    copy->attrs = op.attrs;
    copy->result()->name = op.result()->name;
    return copy->result();
  }

  ElementType type_;
  int significantBits_;
  llvm::DenseMap<const Value *, Value *> exact_;
};

} // namespace

void narrowArithmetic(GridContext &grid) {
  bool rounds = false;
  for (const Op *cast : ir::collect(grid.body(), Cast)) {
    Value *from = cast->operand(0), *to = cast->result();
    if (!to->type.isTile() || from->type.element != ElementType::F32 ||
        !isHalfFloat(to->type.element))
      continue;
    rounds = true;
    Value *narrow = Narrower(to->type.element).rounded(from);
    if (!narrow) continue;
    if (!to->name.empty()) narrow->name = to->name;
    to->replaceUsesWith(narrow);
  }
  if (rounds) simplify(grid);
}

} // namespace tkc::passes
