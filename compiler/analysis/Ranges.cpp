#include "analysis/Ranges.h"

#include "analysis/GridContext.h"

#include <algorithm>

namespace tkc::passes {
namespace {

constexpr int64_t kMostDivisor = 1 << 20;

Range anyValue(ElementType type) {
  if (type == ElementType::Bool) return {0, 1};
  const Wide count = Wide{1} << bitWidth(type);
  return isSigned(type) ? Range{-count / 2, count / 2 - 1} : Range{0, count - 1};
}

int64_t divisorOf(Wide number) {
  return static_cast<int64_t>(number == 0 ? kMostDivisor
                                          : std::min<Wide>(number & -number, kMostDivisor));
}

Range either(const Range &a, const Range &b) {
  return {std::min(a.least, b.least), std::max(a.most, b.most), std::min(a.divisor, b.divisor)};
}

Range multiply(const Range &a, const Range &b) {
  constexpr Wide kHuge = Wide{1} << 100;
  const auto times = [](Wide x, Wide y) {
    Wide result = 0;
    return __builtin_mul_overflow(x, y, &result) ? ((x < 0) == (y < 0) ? kHuge : -kHuge) : result;
  };
  const auto [least, most] = std::minmax({times(a.least, b.least), times(a.least, b.most),
                                          times(a.most, b.least), times(a.most, b.most)});
  return {least, most, std::min(a.divisor * b.divisor, kMostDivisor), true};
}

/// The bounds of a binary op's mathematical result, if there are any to give.
std::optional<Range> binary(OpKind kind, const Range &a, const Range &b) {
  const int64_t common = std::min(a.divisor, b.divisor);
  const bool natural = a.least >= 0 && b.least > 0;
  const bool byPowerOfTwo = b.least == b.most && b.least == b.divisor;
  switch (kind) {
  case OpKind::Add: return Range{a.least + b.least, a.most + b.most, common, true};
  case OpKind::Sub: return Range{a.least - b.most, a.most - b.least, common, true};
  case OpKind::Mul: return multiply(a, b);
  case OpKind::Min: return Range{std::min(a.least, b.least), std::min(a.most, b.most), common};
  case OpKind::Max: return Range{std::max(a.least, b.least), std::max(a.most, b.most), common};
  case OpKind::FloorDiv:
  case OpKind::CeilDiv: {
    if (b.least < 0) return std::nullopt;
    const Wide divisor = std::max<Wide>(b.least, 1), up = kind == OpKind::CeilDiv ? divisor - 1 : 0;
    return Range{std::min<Wide>((a.least - divisor + 1) / divisor, 0),
                 std::max<Wide>((a.most + up) / divisor, 0),
                 byPowerOfTwo ? std::max<int64_t>(a.divisor / b.divisor, 1) : 1, natural};
  }
  case OpKind::Mod:
    if (b.least < 0) return std::nullopt;
    return Range{0, std::max<Wide>(b.most - 1, 0), common, natural};
  case OpKind::Shr:
    if (b.least != b.most || b.least < 0 || b.least >= 64) return std::nullopt;
    return Range{a.least >> b.least, a.most >> b.least};
  case OpKind::And:
    if (a.least < 0 && b.least < 0) // Either's low zeros stay.
      return Range{-(Wide{1} << 64), Wide{1} << 64, std::max(a.divisor, b.divisor)};
    return Range{0,
                 a.least < 0   ? b.most
                 : b.least < 0 ? a.most
                               : std::min(a.most, b.most),
                 std::max(a.divisor, b.divisor)};
  default: return std::nullopt;
  }
}

/// If `op` is a loop's variable, `start + iteration * step`, gives that loop's `trip_count`.
const Op *rangeOf(const Op &op) {
  const Op *distance = op.is(OpKind::Add) ? op.operand(1)->definedBy(OpKind::Mul) : nullptr;
  if (!distance) return nullptr;
  const Value *iteration = distance->operand(0);
  const Op *loop = iteration->def() ? nullptr : iteration->block()->parent();
  if (!loop || iteration->index() > 0 || !(loop->is(OpKind::For) || loop->is(OpKind::Parallel)))
    return nullptr;
  const Op *range = loop->operand(0)->definedBy(OpKind::TripCount);
  const auto same = [](const Value *a, const Value *b) {
    return a == b || (ir::constantInt(a) && ir::constantInt(a) == ir::constantInt(b));
  };
  return range && same(range->operand(0), op.operand(0)) &&
                 same(range->operand(2), distance->operand(1))
             ? range
             : nullptr;
}

/// Whether the host refuses to launch anything unless `condition` holds.
bool isRequired(const Value *condition, int depth = 0) {
  constexpr int kDeepest = 8;
  return depth <= kDeepest && llvm::any_of(condition->uses(), [&](ir::Use use) {
           return !use.op->parentOp() &&
                  (use.op->is(OpKind::Require) ||
                   (use.op->is(OpKind::And) && isRequired(use.op->result(), depth + 1)));
         });
}

/// What `require x % 64 == 0` says of a value of the host.
int64_t requiredDivisor(const Value *value) {
  int64_t divisor = 1;
  if (value->block()->parent() || value->definedBy(OpKind::Const)) return divisor;
  for (const ir::Use use : value->uses()) {
    const int64_t modulus = use.op->is(OpKind::Mod) && use.index == 0
                                ? ir::constantInt(use.op->operand(1)).value_or(0)
                                : 0;
    if (modulus > 0 && llvm::any_of(use.op->result()->uses(), [](ir::Use test) {
          return test.op->is(OpKind::Eq) &&
                 ir::constantInt(test.op->operand(1 - test.index)) == 0 &&
                 isRequired(test.op->result());
        }))
      divisor = std::max(divisor, divisorOf(modulus));
  }
  return divisor;
}

} // namespace

Range Ranges::of(const Value *value) {
  constexpr int kDeepest = 200;
  if (const auto found = known_.find(value); found != known_.end()) return found->second;
  const Range limits = anyValue(value->type.element);
  if (depth_ > kDeepest) return limits;
  ++depth_;
  Range range = compute(value);
  --depth_;
  range.divisor = std::max(range.divisor, requiredDivisor(value));
  if (const Op *op = value->def(); op && op->has(Attr::Exact)) {
    const bool divides = op->is(OpKind::FloorDiv) || op->is(OpKind::Mod);
    range = {std::max(range.least, divides ? 0 : limits.least), std::min(range.most, limits.most),
             range.divisor, true};
  }
  // Wrapping keeps the low bits, and so the divisor.
  if (range.least < limits.least || range.most > limits.most)
    range = {limits.least, limits.most, range.divisor};
  return known_[value] = range;
}

int64_t Ranges::carriedDivisor(const Value *argument) {
  Op *loop = argument->block()->parent();
  const ir::Carried carried{loop, argument->index() - loop->is(OpKind::For)};
  const Op *step = carried.next()->def();
  if (!step || !(step->is(OpKind::Add) || step->is(OpKind::Sub)) ||
      step->operand(0) != carried.argument())
    return 1;
  known_[argument] = anyValue(argument->type.element); // The step may depend on it.
  return std::min(of(carried.initial()).divisor, of(step->operand(1)).divisor);
}

Range Ranges::compute(const Value *value) {
  const Range limits = anyValue(value->type.element);
  const Op *op = value->def();
  if (!op) {
    const Op *owner = value->block()->parent();
    if (owner->is(OpKind::While) || (owner->is(OpKind::For) && value->index() > 0))
      return {limits.least, limits.most, carriedDivisor(value)};
    if (value->index() > 0 || !(owner->is(OpKind::For) || owner->is(OpKind::Parallel)))
      return limits;
    return {0, std::max<Wide>(of(owner->operand(0)).most - 1, 0)};
  }
  const auto operand = [&](size_t index) { return of(op->operand(index)); };
  if (const Op *range = rangeOf(*op)) {
    const Range start = of(range->operand(0));
    return {start.least, std::max(start.least, of(range->operand(1)).most - 1),
            std::min(operand(0).divisor, operand(1).divisor)};
  }
  switch (op->kind) {
  case OpKind::Const: {
    const std::optional<int64_t> number = ir::constantInt(value);
    return number ? Range{*number, *number, divisorOf(*number)} : limits;
  }
  case OpKind::Extent: return {0, kOutside - std::min<int64_t>(op->integer(Attr::Offset), 0)};
  case OpKind::SmCount:
  case OpKind::ResidentClusters:
  case OpKind::CtaCount: return {1, kOutside};
  case OpKind::Rank: return {0, ir::kMaxRanks - 1};
  case OpKind::CtaIndex: return {0, kOutside};
  case OpKind::WarpIndex: return {0, 8 * kLanes - 1}; // Of an item that fills a cluster.
  case OpKind::Iota: {                                // Padding continues the count.
    const int axis = static_cast<int>(op->integer(Attr::Axis));
    return {0,
            (value->type.layout ? value->type.layout->covered(axis) : value->type.shape[axis]) - 1};
  }
  case OpKind::Cast:
    if (isFloat(op->operand(0)->type.element) || !isInteger(value->type.element)) return limits;
    [[fallthrough]];
  case OpKind::Splat:
  case OpKind::Broadcast:
  case OpKind::Reshape:
  case OpKind::Permute:
  case OpKind::Convert: return operand(0);
  case OpKind::Select: return either(operand(1), operand(2));
  case OpKind::TripCount: {
    const Wide step = std::max<Wide>(operand(2).least, 1);
    return {0, std::clamp<Wide>((operand(1).most - operand(0).least + step - 1) / step, 0,
                                limits.most)};
  }
  default:
    if (!op->has(ir::kElementwise) || op->operands().size() != 2 ||
        !isInteger(op->operand(0)->type.element) || !isInteger(value->type.element))
      return limits;
    return binary(op->kind, operand(0), operand(1)).value_or(limits);
  }
}

void markExact(const Block &block) {
  using enum OpKind;
  Ranges ranges;
  ir::walk(block, [&](Op &op) {
    if (llvm::is_contained({Add, Sub, Mul, FloorDiv, Mod}, op.kind) &&
        isInteger(op.result()->type.element) && ranges.of(op.result()).exact)
      op.set(Attr::Exact, 1);
  });
}

} // namespace tkc::passes
