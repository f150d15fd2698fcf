#include "explain/Sample.h"

#include "ir/Evaluate.h"
#include "ir/Lowered.h"

namespace tkc::explain {
namespace {

using ir::Attr;
using ir::Op;
using ir::Value;
using enum ir::OpKind;

// Tiles are not remembered, so their search is kept shallow.
constexpr int kDeepestScalar = 200, kDeepestTile = 12;

} // namespace

std::optional<int64_t> Sample::integer(const Value *scalar) {
  const std::optional<Bits> found = bits(scalar, 0);
  return found ? std::optional(static_cast<int64_t>(*found)) : std::nullopt;
}

std::optional<Bits> Sample::bits(const Value *scalar, int depth) {
  if (const auto known = known_.find(scalar); known != known_.end()) return known->second;
  const std::optional<Bits> found =
      depth < kDeepestScalar && scalar->type.isScalar() ? compute(scalar, depth + 1) : std::nullopt;
  return known_[scalar] = found;
}

std::optional<Bits> Sample::compute(const Value *scalar, int depth) {
  const Op *op = scalar->def();
  if (!op) {
    const Op &owner = *scalar->block()->parent();
    if (scalar->index() != 0 || !(owner.is(For) || owner.is(Parallel))) return std::nullopt;
    const std::optional<Bits> count = bits(owner.operand(0), depth);
    return count ? std::optional<Bits>(static_cast<int64_t>(*count) / 2) : std::nullopt;
  }
  if (op->is(Const)) return ir::constantBits(scalar);
  if (op->is(ir::OpKind::CtaIndex)) return 0;
  if (op->is(SmCount)) return target_.typicalSms;
  if (op->is(ResidentClusters))
    return target_.typicalSms * bits(op->operand(1), depth).value_or(1) /
           bits(op->operand(0), depth).value_or(1);
  const int64_t parameter = op->integer(Attr::Parameter);
  if (call_ && op->is(Parameter) && !call_->unknownScalars.contains(parameter))
    return call_->binding.scalars[parameter];
  if (call_ && op->is(Extent))
    return call_->binding.shapes[parameter][op->integer(Attr::Axis)] - op->integer(Attr::Offset);
  if (!op->has(ir::kElementwise) || op->is(ir::OpKind::Call)) return std::nullopt;
  llvm::SmallVector<Bits> operands;
  for (const Value *operand : op->operands()) {
    const std::optional<Bits> found = bits(operand, depth);
    if (!found) return std::nullopt;
    operands.push_back(*found);
  }
  return ir::evaluate(*op, operands).bits;
}

std::optional<Sample::Interval> Sample::interval(const Value *tile, int depth) {
  const Op *op = tile->def();
  if (!op || depth > kDeepestTile || tile->type.element != ElementType::I32) return std::nullopt;
  if (ir::keepsElements(*op)) return interval(op->operand(0), depth + 1);
  if (op->is(Iota)) return Interval{0, tile->type.shape[op->integer(Attr::Axis)] - 1};
  if (op->is(Splat)) {
    const std::optional<int64_t> value = integer(op->operand(0));
    return value ? std::optional(Interval{*value, *value}) : std::nullopt;
  }
  if (!llvm::is_contained({Add, Sub, Mul, FloorDiv, Abs}, op->kind)) return std::nullopt;
  const std::optional<Interval> a = interval(op->operand(0), depth + 1);
  if (!a) return std::nullopt;
  if (op->is(Abs))
    return Interval{std::max({a->least, -a->most, int64_t{0}}), std::max(a->most, -a->least)};
  const std::optional<Interval> b = interval(op->operand(1), depth + 1);
  if (!b || (op->is(FloorDiv) && b->least < 1)) return std::nullopt;
  // Each of these is monotonic in each operand, so its extremes lie at the corners.
  Interval result{INT64_MAX, INT64_MIN};
  for (const int64_t x : {a->least, a->most})
    for (const int64_t y : {b->least, b->most}) {
      const ir::Evaluated corner = ir::evaluate(*op, {static_cast<Bits>(x), static_cast<Bits>(y)});
      if (corner.fault != ir::Fault::None) return std::nullopt;
      const auto value = static_cast<int64_t>(corner.bits);
      result = {std::min(result.least, value), std::max(result.most, value)};
    }
  return result;
}

std::optional<bool> Sample::uniform(const Value *mask, int depth) {
  const Op *op = mask->def();
  if (!op || depth > kDeepestTile) return std::nullopt;
  if (ir::keepsElements(*op)) return uniform(op->operand(0), depth + 1);
  if (op->is(Not)) {
    const std::optional<bool> inner = uniform(op->operand(0), depth + 1);
    return inner ? std::optional(!*inner) : std::nullopt;
  }
  if (op->is(And) || op->is(Or)) {
    const std::optional<bool> a = uniform(op->operand(0), depth + 1),
                              b = uniform(op->operand(1), depth + 1);
    const bool decisive = op->is(Or);
    if (a == decisive || b == decisive) return decisive;
    return a && b ? a : std::nullopt;
  }
  if (op->kind < Lt || op->kind > Ge) return std::nullopt;
  std::optional<Interval> low = interval(op->operand(0), depth + 1),
                          high = interval(op->operand(1), depth + 1);
  if (!low || !high) return std::nullopt;
  if (op->is(Gt) || op->is(Ge)) std::swap(low, high);
  const int64_t gap = op->is(Lt) || op->is(Gt);
  if (low->most + gap <= high->least) return true;
  return low->least + gap > high->most ? std::optional(false) : std::nullopt;
}

} // namespace tkc::explain
