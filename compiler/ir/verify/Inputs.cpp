#include "ir/verify/Inputs.h"

#include "ir/Evaluate.h"

#include "llvm/ADT/STLExtras.h"

namespace tkc::ir {
namespace {

using StrideMap = llvm::DenseMap<const Value *, int64_t>;

/// Keeps a few dozen iterations within i32.
constexpr int64_t kMaxStride = 1 << 20;

void raise(StrideMap &strides, const Value *value, int64_t stride) {
  int64_t &known = strides[value];
  known = std::max(known, std::clamp<int64_t>(stride, 1, kMaxStride));
}

/// If `n / 64` must grow by 1, then `n` must grow by 64.
void passToOperands(StrideMap &strides, const Op &op) {
  int64_t stride = strides.lookup(op.result());
  if (stride == 0) return;
  const int64_t last =
      std::clamp<int64_t>(constantInt(op.operands().back()).value_or(1), -kMaxStride, kMaxStride);
  if (op.is(OpKind::TripCount) || op.is(OpKind::FloorDiv) || op.is(OpKind::CeilDiv))
    stride *= std::abs(last);
  if (op.is(OpKind::Mul) && last != 0) stride /= std::abs(last);
  for (const Value *operand : op.operands()) raise(strides, operand, stride);
}

} // namespace

uint64_t mix(uint64_t a, uint64_t b) {
  uint64_t x = a + 0x9e3779b97f4a7c15 * (b + 1);
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
  x = (x ^ x >> 27) * 0x94d049bb133111eb;
  return x ^ x >> 31;
}

Bits compute(const Op &op, const Environment &values) {
  llvm::SmallVector<Bits, 3> operands;
  for (const Value *operand : op.operands()) operands.push_back(values.lookup(operand));
  return op.is(OpKind::Call) ? 0 : evaluate(op, operands).bits;
}

Strides::Strides(const Kernel &kernel, const Op &grid) {
  const std::vector<Op *> ops = collect(kernel.body);
  for (const Op *op : ops) {
    if (op->is(OpKind::For) && grid.contains(op)) {
      raise(loops_, op->operand(0), 1);
      longest_ = std::clamp(op->integer(Attr::Span), longest_, kMaxStride);
    }
    if (op == &grid && !op->operands().empty()) raise(items_, op->operand(0), 1);
  }
  for (const Op *op : llvm::reverse(ops)) {
    if (op->is(OpKind::Extent) || op->is(OpKind::Load))
      longest_ = std::max(longest_, loops_.lookup(op->result()));
    if (!op->has(kElementwise) || !op->result()->type.isScalar() ||
        !isInteger(op->result()->type.element))
      continue;
    passToOperands(loops_, *op);
    passToOperands(items_, *op);
  }
}

int64_t Strides::of(const Value *scalar) const {
  if (const int64_t stride = loops_.lookup(scalar)) return stride;
  return std::max(items_.lookup(scalar), longest_);
}

Inputs::Inputs(const Kernel &kernel, const Strides &strides, const Scenario &scenario)
    : scenario(scenario), strides(strides) {
  runHost(kernel.body);
}

Bits Inputs::madeUp(ElementType type, uint64_t key) const {
  constexpr double kHuge = 1e37;
  const uint64_t draw = mix(scenario.seed, key);
  if (type == ElementType::Bool) return draw % 4 != 0;
  const auto small = static_cast<double>(draw % 3);
  const bool large = draw / 3 % 2 != 0;
  if (isFloat(type)) return fromDouble((small - 1) * (large ? kHuge : 1), type);
  return fromDouble(small * (large ? static_cast<double>(strides.longest()) : 1), type);
}

int64_t Inputs::iterations(uint64_t key) const {
  constexpr int64_t kDrawn[] = {0, 1, 1, 2, 3, 4};
  return scenario.iterations ? scenario.iterations
                             : kDrawn[mix(scenario.seed, key) % std::size(kDrawn)];
}

/// Values that loops and branches give stay 0.
void Inputs::runHost(const Block &block) {
  for (const Op &op : block) {
    if (op.is(OpKind::Grid)) continue;
    for (const Block *inner : op.blocks()) runHost(*inner);
    if (op.results().size() != 1 || !op.result()->type.isScalar()) continue;
    const ElementType type = op.result()->type.element;
    const uint64_t key = mix(op.integer(Attr::Parameter), op.integer(Attr::Axis));
    Bits &bits = host[op.result()];
    if (op.is(OpKind::Const))
      bits = *constantBits(op.result());
    else if (op.is(OpKind::SmCount) || op.is(OpKind::ResidentClusters))
      bits = 1;
    else if (op.is(OpKind::Extent) || (op.is(OpKind::Parameter) && bitWidth(type) >= 32))
      bits = fromDouble(static_cast<double>(iterations(key) * strides.of(op.result())), type);
    else if (op.is(OpKind::Parameter))
      bits = madeUp(type, key);
    else if (op.has(kElementwise))
      bits = compute(op, host);
  }
}

} // namespace tkc::ir
