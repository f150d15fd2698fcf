// Both questions ask whether `sum(stride[i] * x[i]) == target` has a solution with each x in its
// range. A search from the largest stride down leaves one or two candidates an axis for any view of
// a dense buffer.
#include "interp/Overlap.h"

#include <map>
#include <numeric>

namespace tkc::interp {
namespace {

class Equation {
public:
  explicit Equation(int64_t target) : target_(target) {}

  /// Adds `stride * x`, for `low <= x <= high`.
  void add(int64_t stride, int64_t low, int64_t high) {
    target_ -= stride * (stride < 0 ? high : low);
    if (stride != 0 && high > low) ranges_[std::abs(stride)] += high - low;
  }

  bool solvable() {
    Term below = {};
    for (const auto [stride, range] : ranges_)
      below = terms_.emplace_back(
          Term{stride, range, below.reach + stride * range, std::gcd(below.divisor, stride)});
    return solve(terms_, target_);
  }

private:
  struct Term {
    int64_t stride, range;
    int64_t reach, divisor; ///< Of this and all smaller terms together.
  };

  bool solve(llvm::ArrayRef<Term> terms, int64_t target) {
    if (terms.empty()) return target == 0;
    const Term &term = terms.back();
    if (target < 0 || target > term.reach || target % term.divisor != 0) return false;
    const int64_t restReach = term.reach - term.stride * term.range;
    for (int64_t x = std::min(term.range, target / term.stride);
         x >= 0 && target - x * term.stride <= restReach; --x)
      if (--budget_ < 0 || solve(terms.drop_back(), target - x * term.stride)) return true;
    return false;
  }

  int64_t target_;
  std::map<int64_t, int64_t> ranges_; ///< By stride, with each x moved to start at 0.
  llvm::SmallVector<Term> terms_;
  int64_t budget_ = 1 << 20;
};

/// Adds the offsets of the tensor's half bytes, times `sign`.
void addHalfBytes(Equation &equation, const TensorGeometry &geometry, int64_t sign) {
  if (geometry.blocked) return equation.add(sign, 0, 2 * geometry.bytes() - 1);
  const int64_t width = bitWidth(geometry.element) / 4;
  equation.add(sign, 0, width - 1);
  for (auto [extent, stride] : llvm::zip(geometry.shape, geometry.strides))
    if (extent > 1) equation.add(sign * stride * width, 0, extent - 1);
}

} // namespace

bool overlap(const DeviceTensor &a, const DeviceTensor &b) {
  if (a.geometry.elements() == 0 || b.geometry.elements() == 0) return false;
  Equation equation(2 * static_cast<int64_t>(b.address - a.address));
  addHalfBytes(equation, a.geometry, 1);
  addHalfBytes(equation, b.geometry, -1);
  return equation.solvable();
}

bool overlapsItself(const TensorGeometry &geometry) {
  if (geometry.elements() == 0) return false;
  // The unknowns are the differences of two indices, and `first` is the first that is not 0.
  for (int first = 0; first < geometry.rank(); ++first) {
    if (geometry.shape[first] == 1) continue;
    Equation equation(0);
    for (int axis = first; axis < geometry.rank(); ++axis) {
      const int64_t last = geometry.shape[axis] - 1;
      equation.add(geometry.strides[axis], axis == first ? 1 : -last, last);
    }
    if (equation.solvable()) return true;
  }
  return false;
}

} // namespace tkc::interp
