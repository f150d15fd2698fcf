#include "sim/machine/TensorCore.h"

#include "sim/machine/Floats.h"
#include "sim/machine/Warp.h"

namespace tkc::sim {
namespace {

/// The bits that each term keeps below the largest exponent, and the fraction bits of the sum.
struct Precision {
  int termBits, sumBits;
};

Precision precisionOf(const Product::Form &form) {
  return form.narrow ? Precision{13, 13} : Precision{25, 23};
}

double truncate(double value, int fractionBits) {
  return std::bit_cast<double>(std::bit_cast<uint64_t>(value) & ~uint64_t{0}
                                                                    << (52 - fractionBits));
}

/// 2 to the value's exponent, which is at least that of `least`; 0 for 0; infinite if not finite.
float unitOf(float value, float least) {
  const auto unit = std::bit_cast<float>(std::bit_cast<uint32_t>(value) & 0x7f800000);
  return value == 0 ? 0 : std::max(unit, least);
}

/// Returns whether every value is finite.
TK_SIM_VECTORISED bool findUnits(const float *values, float *units, unsigned count, float least) {
  uint32_t infinite = 0;
  for (unsigned i = 0; i < count; ++i) {
    units[i] = unitOf(values[i], least);
    infinite |= units[i] == INFINITY;
  }
  return !infinite;
}

/// The range of the largest term in which floats can do the work of `sumExactly`.
bool isOrdinary(float top) { return top >= 0x1p-90F && top <= 0x1p120F; }

/// Computes one row of outputs, and the unit of each one's largest term. The operands are finite.
TK_SIM_VECTORISED void sumRow(const float *a, const float *aUnits, const float *b,
                              const float *bUnits, const uint32_t *old, unsigned n, unsigned k,
                              Precision precision, float *__restrict sums, float *__restrict tops) {
  float scales[Product::maxN];
  int32_t totals[Product::maxN];
  for (unsigned j = 0; j < n; ++j) tops[j] = unitOf(std::bit_cast<float>(old[j]), 0x1p-126F);
  for (unsigned i = 0; i < k; ++i)
    for (unsigned j = 0; j < n; ++j) tops[j] = std::max(tops[j], aUnits[i] * bUnits[i * n + j]);
  const auto termScale = float(1 << precision.termBits);
  for (unsigned j = 0; j < n; ++j) {
    scales[j] = termScale / (isOrdinary(tops[j]) ? tops[j] : INFINITY);
    totals[j] = 0;
  }
  // A scaled product is below 2^(termBits + 2), so the total fits. The clamp only disarms outputs
  // that are not ordinary.
  auto scaled = [&](float term, unsigned j) {
    return int32_t(std::max(-0x1p30F, term * scales[j]));
  };
  for (unsigned i = 0; i < k; ++i)
    for (unsigned j = 0; j < n; ++j)
      totals[j] = int32_t(uint32_t(totals[j]) + uint32_t(scaled(a[i] * b[i * n + j], j)));
  for (unsigned j = 0; j < n; ++j) {
    const double total = double(totals[j]) + scaled(std::bit_cast<float>(old[j]), j);
    sums[j] = float(truncate(total, precision.sumBits)) * (tops[j] / termScale);
  }
}

const std::vector<float> &tableOf(Type::Kind format) {
  auto make = [](Type::Kind kind, unsigned bits) {
    std::vector<float> table(size_t{1} << bits);
    for (size_t code = 0; code < table.size(); ++code) table[code] = float(decodeFloat(code, kind));
    return table;
  };
  static const std::array tables{make(Type::F16, 16), make(Type::E4M3, 8), make(Type::E5M2, 8)};
  return tables[format == Type::F16 ? 0 : format == Type::E4M3 ? 1 : 2];
}

template <typename Stored, typename Convert>
void decodeEach(const uint8_t *from, unsigned count, float *to, size_t stride, Convert convert) {
  for (size_t i = 0; i < count; ++i) {
    Stored bits;
    std::memcpy(&bits, from + i * sizeof(bits), sizeof(bits));
    to[i * stride] = convert(bits);
  }
}

/// Where accumulator `element` of a lane is, in rows of `n`.
size_t accumulatorIndex(unsigned element, unsigned lane, unsigned n) {
  return (lane / 4 + element / 2 % 2 * 8) * n + element / 4 * 8 + lane % 4 * 2 + element % 2;
}

} // namespace

bool Product::Form::isValid() const {
  if (n == 0 || n % 8 || n > maxN || a.bits != b.bits || a.count != 1 || b.count != 1) return false;
  if (k * a.bits != 128 && k * a.bits != 256) return false;
  if (a.isInteger()) return b.isInteger() && a.bits == 8 && d == Type{Type::Signed, 32};
  const bool isFp8 = a.kind >= Type::E4M3 && b.kind >= Type::E4M3;
  if (!isFp8 && (a != b || (!a.isHalf() && a.kind != Type::TF32))) return false;
  return d.kind == Type::F32 || (d == Type{Type::F16, 16} && (isFp8 || a.kind == Type::F16));
}

void Product::decode(const uint8_t *from, Type type, unsigned count, float *to, size_t stride) {
  if (type.kind == Type::BF16)
    return decodeEach<uint16_t>(from, count, to, stride,
                                [](uint32_t bits) { return std::bit_cast<float>(bits << 16); });
  if (type.kind == Type::TF32)
    return decodeEach<uint32_t>(from, count, to, stride, [](uint32_t bits) {
      return std::bit_cast<float>(bits >> 13 << 13);
    });
  if (type.isInteger())
    return decodeEach<uint8_t>(from, count, to, stride,
                               [&](uint8_t bits) { return float(int64_t(type.extend(bits))); });
  auto lookUp = [table = tableOf(type.kind).data()](uint32_t bits) { return table[bits]; };
  if (type.kind == Type::F16)
    decodeEach<uint16_t>(from, count, to, stride, lookUp);
  else
    decodeEach<uint8_t>(from, count, to, stride, lookUp);
}

void Product::readA(const Warp &warp, llvm::ArrayRef<Operand> registers) {
  const size_t packed = 32 / form.a.bits;
  for (size_t r = 0; r < registers.size(); ++r)
    for (size_t lane = 0; lane < warpSize; ++lane)
      decode(static_cast<const uint8_t *>(warp.row(registers[r])) + 4 * lane, form.a, packed,
             &a[(lane / 4 + r % 2 * 8) * form.k + packed * (lane % 4 + r / 2 * 4)], 1);
}

void Product::readB(const Warp &warp, llvm::ArrayRef<Operand> registers) {
  const size_t packed = 32 / form.b.bits;
  for (size_t r = 0; r < registers.size(); ++r)
    for (size_t lane = 0; lane < warpSize; ++lane)
      decode(static_cast<const uint8_t *>(warp.row(registers[r])) + 4 * lane, form.b, packed,
             &b[packed * (lane % 4 + r * 4) * form.n + lane / 4], form.n);
}

void Product::readD(const Warp &warp, llvm::ArrayRef<Operand> registers) {
  if (registers.empty()) std::fill_n(d, m * form.n, 0);
  for (unsigned r = 0; r < registers.size(); ++r) {
    const Row &row = *static_cast<const Row *>(warp.row(registers[r]));
    if (form.d.bits == 32) {
      for (unsigned lane = 0; lane < warpSize; ++lane)
        d[accumulatorIndex(r, lane, form.n)] = row.lanes[lane];
      continue;
    }
    for (unsigned lane = 0; lane < warpSize; ++lane)
      for (unsigned half = 0; half < 2; ++half)
        d[accumulatorIndex(2 * r + half, lane, form.n)] =
            std::bit_cast<uint32_t>(float(decodeFloat(row.lanes[lane] >> 16 * half, Type::F16)));
  }
}

void Product::writeD(Warp &warp, llvm::ArrayRef<Operand> registers) const {
  for (unsigned r = 0; r < registers.size(); ++r) {
    Row &row = *static_cast<Row *>(warp.row(registers[r]));
    if (form.d.bits == 32) {
      for (unsigned lane = 0; lane < warpSize; ++lane)
        row.lanes[lane] = d[accumulatorIndex(r, lane, form.n)];
      continue;
    }
    for (unsigned lane = 0; lane < warpSize; ++lane) {
      const uint32_t *pair = &d[accumulatorIndex(2 * r, lane, form.n)];
      row.lanes[lane] = encodeFloat(std::bit_cast<float>(pair[0]), Type::F16) |
                        encodeFloat(std::bit_cast<float>(pair[1]), Type::F16) << 16;
    }
  }
}

void Product::negateA() {
  for (unsigned i = 0; i < m * form.k; ++i) a[i] = -a[i];
}

void Product::multiply() {
  if (form.a.isInteger())
    multiplyIntegers();
  else
    multiplyFloats();
}

void Product::multiplyIntegers() {
  for (size_t row = 0; row < m; ++row) {
    // 32 products of bytes are below 2^24, so floats hold their sum exactly.
    float sums[maxN] = {};
    for (size_t i = 0; i < form.k; ++i)
      for (size_t j = 0; j < form.n; ++j) sums[j] += a[row * form.k + i] * b[i * form.n + j];
    for (size_t j = 0; j < form.n; ++j) {
      uint32_t &output = d[row * form.n + j];
      const int64_t total = int32_t(output) + int64_t(sums[j]);
      output = uint32_t(form.saturates ? std::clamp<int64_t>(total, INT32_MIN, INT32_MAX) : total);
    }
  }
}

/// The model as it is stated, for outputs that are huge, tiny or not finite.
float Product::sumExactly(unsigned row, unsigned column) const {
  const Precision precision = precisionOf(form);
  const float leastA = std::ldexp(1.0F, minExponent(form.a.kind));
  const float leastB = std::ldexp(1.0F, minExponent(form.b.kind));
  const auto old = std::bit_cast<float>(d[row * form.n + column]);
  double terms[maxK], plain = old, top = unitOf(old, 0x1p-126F);
  for (unsigned i = 0; i < form.k; ++i) {
    const float left = a[row * form.k + i], right = b[i * form.n + column];
    plain += terms[i] = double{left} * right;
    top = std::max(top, double{unitOf(left, leastA)} * unitOf(right, leastB));
  }
  if (!std::isfinite(plain)) return canonical(float(plain));
  if (top == 0) return 0;
  const double step = std::ldexp(top, -precision.termBits);
  double total = 0 + std::trunc(old / step);
  for (unsigned i = 0; i < form.k; ++i) total += std::trunc(terms[i] / step);
  const double sum = truncate(total, precision.sumBits) * step;
  const Rounding rounding = std::fabs(sum) < 1 ? Rounding::Zero : Rounding::Nearest;
  return std::bit_cast<float>(uint32_t(encodeFloat(sum, Type::F32, rounding)));
}

void Product::multiplyFloats() {
  const size_t n = form.n, k = form.k;
  alignas(64) float aUnits[m * maxK], bUnits[maxK * maxN], sums[maxN], tops[maxN];
  const float leastA = std::ldexp(1.0F, minExponent(form.a.kind));
  const bool finiteB = findUnits(b, bUnits, k * n, std::ldexp(1.0F, minExponent(form.b.kind)));
  for (size_t row = 0; row < m; ++row) {
    uint32_t *outputs = &d[row * n];
    const bool finite = findUnits(&a[row * k], aUnits, k, leastA) && finiteB;
    if (finite)
      sumRow(&a[row * k], aUnits, b, bUnits, outputs, n, k, precisionOf(form), sums, tops);
    for (size_t j = 0; j < n; ++j)
      outputs[j] = std::bit_cast<uint32_t>(
          finite && (isOrdinary(tops[j]) || tops[j] == 0) ? sums[j] : sumExactly(row, j));
  }
}

} // namespace tkc::sim
