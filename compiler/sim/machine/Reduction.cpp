#include "sim/machine/Reduction.h"

#include "sim/machine/Floats.h"

#include <cstring>

namespace tkc::sim {

static uint64_t applyToFloats(const Reduction &reduction, uint64_t old, uint64_t value) {
  const Type type = reduction.type;
  auto flush = [&](double x) { return reduction.flushes ? flushSubnormal(x, type.kind) : x; };
  uint64_t result = 0;
  for (unsigned shift = 0; shift < type.bits; shift += type.elementBits()) {
    const double a = flush(decodeFloat(old >> shift, type.kind));
    const double b = flush(decodeFloat(value >> shift, type.kind));
    const double exact = reduction.op == Reduction::Add
                             ? flush(a + b)
                             : extremum(a, b, reduction.op == Reduction::Max, false);
    result |= encodeFloat(exact, type.kind) << shift;
  }
  return result;
}

uint64_t Reduction::apply(uint64_t old, uint64_t value) const {
  if (type.isFloat() && op <= Max) return applyToFloats(*this, old, value);
  old = type.extend(old);
  value = type.extend(value);
  const bool less = type.isSigned() ? int64_t(old) < int64_t(value) : old < value;
  switch (op) {
  case Add: return old + value;
  case Min: return less ? old : value;
  case Max: return less ? value : old;
  case And: return old & value;
  case Or: return old | value;
  case Xor: return old ^ value;
  case Inc: return old >= value ? 0 : old + 1;
  case Dec: return old == 0 || old > value ? value : old - 1;
  case Exchange: break;
  }
  return value;
}

void Reduction::applyToRange(uint8_t *to, const uint8_t *from, size_t bytes) const {
  const size_t step = type.bytes();
  for (size_t at = 0; at + step <= bytes; at += step) {
    uint64_t old = 0, value = 0;
    std::memcpy(&old, to + at, step);
    std::memcpy(&value, from + at, step);
    const uint64_t result = apply(old, value);
    std::memcpy(to + at, &result, step);
  }
}

} // namespace tkc::sim
