#include "sim/machine/TensorProduct.h"

#include "sim/machine/Floats.h"
#include "sim/machine/TensorCore.h"

#include <cstring>
#include <memory>

namespace tkc::sim {
namespace {

/// Outputs are computed in squares of this size, in the host's vector registers.
constexpr unsigned squareSide = 8;
using Floats [[gnu::vector_size(4 * squareSide)]] = float;
using Integers [[gnu::vector_size(4 * squareSide)]] = int32_t;

TK_SIM_VECTORISED void multiplySingles(const float *a, size_t aRows, const float *b, size_t bRows,
                                       size_t columns, size_t depth, float oldFactor,
                                       uint32_t *const *outputs) {
  for (size_t row = 0; row < aRows; row += squareSide) {
    for (size_t column = 0; column < columns; column += squareSide) {
      Floats sums[squareSide] = {};
      for (size_t k = 0; k < depth; ++k) {
        Floats right;
        std::memcpy(&right, b + k * bRows + column, sizeof(right));
#pragma GCC unroll 8
        for (size_t i = 0; i < squareSide; ++i) sums[i] += a[k * aRows + row + i] * right;
      }
#pragma GCC unroll 8
      for (size_t i = 0; i < squareSide; ++i) {
        Floats old = {};
        if (oldFactor != 0) std::memcpy(&old, outputs[row + i] + column, sizeof(old));
        old *= oldFactor;
        const Floats total = old + sums[i], part = total - old;
        const Floats error = (old - (total - part)) + (sums[i] - part);
        // Where rounding went away from zero, a comparison gives -1, which steps back.
        const auto inward = Floats(Integers(error) ^ (Integers(total) & INT32_MIN));
        const Integers bits = Integers(total) + (inward < 0);
        std::memcpy(outputs[row + i] + column, &bits, sizeof(bits));
      }
    }
  }
}

/// Returns whether single precision holds every scaled value.
TK_SIM_VECTORISED bool applyScales(const Factor &factor, float *scaled) {
  uint32_t lost = 0;
  for (size_t k = 0; k < factor.depth; ++k) {
    const float *values = &factor.values[k * factor.rows];
    const float *scales = &factor.scales[k / factor.blockSize * factor.rows];
    for (size_t row = 0; row < factor.rows; row += squareSide) {
      Floats value, scale;
      std::memcpy(&value, values + row, sizeof(value));
      std::memcpy(&scale, scales + row, sizeof(scale));
      const Floats product = value * scale;
      std::memcpy(scaled + k * factor.rows + row, &product, sizeof(product));
      const auto size = Floats(Integers(product) & INT32_MAX);
      const Integers extreme =
          (value != 0) & (scale != 0) & ((size < 0x1p-126F) | (size == INFINITY));
      for (unsigned i = 0; i < squareSide; ++i) lost |= extreme[i];
    }
  }
  return !lost;
}

double scaledValue(const Factor &factor, size_t row, size_t k) {
  const double value = factor.values[k * factor.rows + row];
  return factor.blockSize ? value * factor.scales[k / factor.blockSize * factor.rows + row] : value;
}

uint32_t accumulate(uint32_t old, double sum, const Accumulation &form) {
  if (form.type.isInteger()) {
    const int64_t total = (form.oldFactor != 0 ? int32_t(old) : 0) + int64_t(sum);
    return uint32_t(form.saturates ? std::clamp<int64_t>(total, INT32_MIN, INT32_MAX) : total);
  }
  if (form.oldFactor != 0) sum += form.oldFactor * decodeFloat(old, form.type.kind);
  const bool truncates = form.type.kind == Type::F32 && std::fabs(sum) < 0x1p128;
  return encodeFloat(sum, form.type.kind, truncates ? Rounding::Zero : Rounding::Nearest);
}

} // namespace

void Factor::decode(const uint8_t *from, Type type, unsigned count, unsigned row, unsigned k,
                    size_t stride) {
  float *to = &values[k * rows + row];
  if (type.kind != Type::E2M1) return Product::decode(from, type, count, to, stride);
  static const auto table = [] {
    std::array<float, 16> made;
    for (unsigned code = 0; code < made.size(); ++code)
      made[code] = float(decodeFloat(code, Type::E2M1));
    return made;
  }();
  for (size_t i = 0; i < count; ++i) to[i * stride] = table[from[i / 2] >> i % 2 * 4 & 15];
}

void Factor::negate() {
  for (unsigned i = 0; i < rows * depth; ++i) values[i] = -values[i];
}

void multiply(const Factor &a, const Factor &b, unsigned firstColumn, unsigned columns,
              const Accumulation &accumulation, llvm::ArrayRef<uint32_t *> outputs) {
  if (accumulation.type.kind == Type::F32) {
    const float *left = a.values, *right = b.values;
    std::unique_ptr<float[]> scaled;
    if (a.blockSize) {
      scaled = std::make_unique_for_overwrite<float[]>(size_t{a.rows + b.rows} * a.depth);
      left = scaled.get();
      right = left + size_t{a.rows} * a.depth;
    }
    if (!scaled ||
        (applyScales(a, scaled.get()) && applyScales(b, &scaled[size_t{a.rows} * a.depth])))
      return multiplySingles(left, a.rows, right + firstColumn, b.rows, columns, a.depth,
                             accumulation.oldFactor, outputs.data());
  }
  for (size_t row = 0; row < a.rows; ++row) {
    double sums[Factor::mostRows] = {};
    for (size_t k = 0; k < a.depth; ++k) {
      const double left = scaledValue(a, row, k);
      for (size_t j = 0; j < columns; ++j) sums[j] += left * scaledValue(b, firstColumn + j, k);
    }
    for (size_t j = 0; j < columns; ++j)
      outputs[row][j] = accumulate(outputs[row][j], sums[j], accumulation);
  }
}

} // namespace tkc::sim
