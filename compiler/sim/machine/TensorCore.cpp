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

float leastNormal(Type type) {
  return std::bit_cast<float>(uint32_t(minExponent(type.kind) + 127) << 23);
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

/// Outputs are computed eight columns at a time, in the host's vector registers.
constexpr unsigned columns = 8;
using Floats [[gnu::vector_size(4 * columns)]] = float;
using Integers [[gnu::vector_size(4 * columns)]] = int32_t;
using Words [[gnu::vector_size(4 * columns)]] = uint32_t;
using Doubles [[gnu::vector_size(8 * columns)]] = double;
using Longs [[gnu::vector_size(8 * columns)]] = uint64_t;

/// Does the work of `sumExactly` for a row of finite operands, in single precision. That is exact
/// unless an output's largest term is huge or tiny: those outputs are left as they were, and
/// marked in `skipped`. Returns whether there are any.
TK_SIM_VECTORISED bool sumRow(const float *a, const float *aUnits, const float *b,
                              const float *bUnits, size_t n, size_t k, Precision precision,
                              uint32_t *outputs, int32_t *skipped) {
  const auto termScale = float(1 << precision.termBits);
  Integers anySkipped = {};
  for (size_t j = 0; j < n; j += columns) {
    Floats old, loaded;
    std::memcpy(&old, outputs + j, sizeof(old));
    // Units are not negative, so their bits compare as they do.
    Integers topBits = Integers(old) & 0x7f800000;
    for (size_t i = 0; i < k; ++i) {
      std::memcpy(&loaded, bUnits + i * n + j, sizeof(loaded));
      const auto unit = Integers(aUnits[i] * loaded);
      topBits = unit > topBits ? unit : topBits;
    }
    const auto top = Floats(topBits);
    const Integers ordinary = (top >= 0x1p-90F) & (top <= 0x1p120F);
    const Integers skip = ~(ordinary | ((top == 0) & (old == 0)));
    const auto scale = Floats(Integers(termScale / top) & ordinary);
    auto total = __builtin_convertvector(__builtin_convertvector(old * scale, Integers), Doubles);
    // A scaled product is below 2^(termBits + 2), so sixteen of them fit in a signed word.
    constexpr size_t inOneWord = 16;
    for (size_t first = 0; first < k; first += inOneWord) {
      Words products = {};
      for (size_t i = first; i < std::min(k, first + inOneWord); ++i) {
        std::memcpy(&loaded, b + i * n + j, sizeof(loaded));
        products += Words(__builtin_convertvector(a[i] * loaded * scale, Integers));
      }
      total += __builtin_convertvector(Integers(products), Doubles);
    }
    const auto kept = Doubles(Longs(total) & ~uint64_t{0} << (52 - precision.sumBits));
    const Floats sum = skip ? old : __builtin_convertvector(kept, Floats) * (top / termScale);
    std::memcpy(outputs + j, &sum, sizeof(sum));
    std::memcpy(skipped + j, &skip, sizeof(skip));
    anySkipped |= skip;
  }
  for (unsigned j = 0; j < columns; ++j)
    if (anySkipped[j]) return true;
  return false;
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
  const unsigned n = form.n;
  if (registers.empty()) std::fill_n(d, m * n, 0);
  for (unsigned r = 0; r < registers.size(); ++r) {
    const Row &row = *static_cast<const Row *>(warp.row(registers[r]));
    if (form.d.bits == 32) {
      for (unsigned lane = 0; lane < warpSize; ++lane)
        d[accumulatorIndex(r, lane, n)] = row.lanes[lane];
      continue;
    }
    for (unsigned lane = 0; lane < warpSize; ++lane)
      for (unsigned half = 0; half < 2; ++half)
        d[accumulatorIndex(2 * r + half, lane, n)] =
            std::bit_cast<uint32_t>(float(decodeFloat(row.lanes[lane] >> 16 * half, Type::F16)));
  }
}

void Product::writeD(Warp &warp, llvm::ArrayRef<Operand> registers) const {
  const unsigned n = form.n;
  for (unsigned r = 0; r < registers.size(); ++r) {
    Row &row = *static_cast<Row *>(warp.row(registers[r]));
    if (form.d.bits == 32) {
      for (unsigned lane = 0; lane < warpSize; ++lane)
        row.lanes[lane] = d[accumulatorIndex(r, lane, n)];
      continue;
    }
    for (unsigned lane = 0; lane < warpSize; ++lane) {
      const uint32_t *pair = &d[accumulatorIndex(2 * r, lane, n)];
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
  const float leastA = leastNormal(form.a), leastB = leastNormal(form.b);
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
  alignas(64) float aUnits[m * maxK], bUnits[maxK * maxN];
  const bool finite = findUnits(a, aUnits, m * k, leastNormal(form.a)) &&
                      findUnits(b, bUnits, k * n, leastNormal(form.b));
  for (size_t row = 0; row < m; ++row) {
    int32_t skipped[maxN];
    if (finite && !sumRow(&a[row * k], &aUnits[row * k], b, bUnits, n, k, precisionOf(form),
                          &d[row * n], skipped))
      continue;
    for (size_t j = 0; j < n; ++j)
      if (!finite || skipped[j]) d[row * n + j] = std::bit_cast<uint32_t>(sumExactly(row, j));
  }
}

} // namespace tkc::sim
