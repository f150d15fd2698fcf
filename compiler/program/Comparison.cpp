#include "program/Comparison.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>

namespace tkc::program {
namespace {

/// Regrouped sums and approximate maths functions, all in f32.
constexpr double kLeastTolerance = 1e-4;
/// One element may be off by this many tolerances, of its own size plus the typical size. The norm
/// alone would overlook a few wrong elements in a large tensor.
constexpr double kOutlierFactor = 16;
/// Roundings add up at random, but more than this many rarely lie on one path.
constexpr int kMostRoundings = 16;

/// The gap between 1 and the next value. Both sides round nearly the same number, so they rarely
/// land apart; for the storage types, whose whole gap would hide real faults, a quarter counts.
double roundingError(ElementType type) {
  switch (type) {
  case ElementType::BF16: return 0x1p-7;
  case ElementType::F16:
  case ElementType::TF32: return 0x1p-10;
  case ElementType::E4M3: return 0x1p-3 / 4;
  case ElementType::E5M2: return 0x1p-2 / 4;
  case ElementType::E2M1: return 0x1p-1 / 4;
  case ElementType::E8M0: return 1.0 / 4;
  default: return 0;
  }
}

double errorOf(const ir::Op &op) {
  switch (op.kind) {
  case ir::OpKind::Call:
  case ir::OpKind::Cast: return roundingError(op.result()->type.element);
  case ir::OpKind::FastTanh: return 1e-3;
  // Every addition rounds, in any order.
  case ir::OpKind::Atomic: return 4 * roundingError(op.operand(0)->type.element);
  // Tensor cores sum these in about 14 bits, which gave 3.2e-3 at K = 16384 on an H200.
  case ir::OpKind::Matmul: return isStorage(op.operand(0)->type.element) ? 5e-3 : 0;
  case ir::OpKind::Scaled: return 5e-3;
  default: return 0;
  }
}

/// The elements that fail a test.
struct Misses {
  int64_t count = 0, firstPosition = 0, firstOffset = 0;
};

Misses findMisses(const HostTensor &result, const HostTensor &reference,
                  llvm::function_ref<bool(Bits, Bits)> misses) {
  Misses found;
  int64_t position = 0;
  forEachOffset(result.geometry(), [&](int64_t offset) {
    const Bits got = result.getAt(offset), wanted = reference.getAt(offset);
    if (got != wanted && misses(got, wanted) && found.count++ == 0) {
      found.firstPosition = position;
      found.firstOffset = offset;
    }
    ++position;
  });
  return found;
}

std::string describe(const Misses &misses, const HostTensor &result, const HostTensor &reference) {
  return fmt::format("{} of {} elements differ; [{}] is {}, not {}", misses.count,
                     result.geometry().elements(),
                     fmt::join(unravel(misses.firstPosition, result.shape()), ", "),
                     formatRounded(result.getAt(misses.firstOffset), result.element()),
                     formatRounded(reference.getAt(misses.firstOffset), result.element()));
}

} // namespace

double toleranceOf(const ir::Kernel &kernel) {
  double largest = kLeastTolerance, squares = kLeastTolerance * kLeastTolerance;
  ir::walk(kernel.body, [&](const ir::Op &op) {
    const double error = errorOf(op);
    largest = std::max(largest, error);
    squares += error * error;
  });
  return std::sqrt(std::min(squares, kMostRoundings * largest * largest));
}

Comparison compare(const HostTensor &result, const HostTensor &reference, double tolerance) {
  const ElementType type = result.element();
  if (!isFloat(type)) {
    const Misses misses = findMisses(result, reference, [](Bits, Bits) { return true; });
    return {misses.count == 0, misses.count == 0 ? "exact" : describe(misses, result, reference)};
  }

  double errorSquares = 0, squares = 0, finite = 0;
  forEachOffset(result.geometry(), [&](int64_t offset) {
    const double got = toDouble(result.getAt(offset), type);
    const double wanted = toDouble(reference.getAt(offset), type);
    if (!std::isfinite(got) || !std::isfinite(wanted)) return;
    errorSquares += (got - wanted) * (got - wanted);
    squares += wanted * wanted;
    ++finite;
  });
  const double error = errorSquares == 0 ? 0 : std::sqrt(errorSquares / squares);
  const double typical = finite == 0 ? 0 : std::sqrt(squares / finite);
  auto missesBy = [&](double bound) {
    return findMisses(result, reference, [&](Bits gotBits, Bits wantedBits) {
      const double got = toDouble(gotBits, type), wanted = toDouble(wantedBits, type);
      if (!std::isfinite(got) || !std::isfinite(wanted))
        return !std::isnan(got) || !std::isnan(wanted);
      return std::abs(got - wanted) > bound * (std::abs(wanted) + typical);
    });
  };

  Misses misses = missesBy(kOutlierFactor * tolerance);
  if (misses.count == 0 && error > tolerance) misses = missesBy(tolerance / 2);
  Comparison comparison{misses.count == 0 && error <= tolerance,
                        fmt::format("relative error {:.2g}, tolerance {:.2g}", error, tolerance)};
  if (misses.count > 0) comparison.text += "; " + describe(misses, result, reference);
  return comparison;
}

std::string formatRounded(Bits bits, ElementType type) {
  if (type == ElementType::Bool) return bits ? "true" : "false";
  if (isFloat(type)) return fmt::format("{:.6g}", toDouble(bits, type));
  return isSigned(type) ? std::to_string(static_cast<int64_t>(bits)) : std::to_string(bits);
}

} // namespace tkc::program
