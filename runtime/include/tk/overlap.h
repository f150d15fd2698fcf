// Whether tensors share memory. The test is exact, so that interleaved slices of one buffer, such
// as the gradients of a packed QKV, may all be written.
#pragma once

#include "tk/geometry.h"

#include <algorithm>
#include <numeric>

namespace tk {
namespace detail {

/// Decides whether `sum(coefficient * x) == target` for some `0 <= x <= limit`, term by term from
/// the largest coefficient. With the strides of real tensors, each term leaves a value or two.
class BoundedSum {
public:
  void add(int64_t coefficient, int64_t limit) {
    if (coefficient == 0 || limit == 0) return;
    int at = 0;
    while (at < count_ && terms_[at].coefficient > coefficient) ++at;
    if (at < count_ && terms_[at].coefficient == coefficient) {
      terms_[at].limit += limit;
      return;
    }
    for (int i = count_++; i > at; --i) terms_[i] = terms_[i - 1];
    terms_[at] = {coefficient, limit, 0, 0};
  }

  /// The problem is NP-complete; a search that takes too long answers yes.
  bool reaches(int64_t target) {
    for (int i = count_ - 1; i >= 0; --i) {
      terms_[i].reach = terms_[i + 1].reach + terms_[i].coefficient * terms_[i].limit;
      terms_[i].divisor = std::gcd(terms_[i + 1].divisor, terms_[i].coefficient);
    }
    return search(0, target);
  }

private:
  struct Term {
    int64_t coefficient, limit;
    int64_t reach, divisor; ///< Of this term and the later ones together.
  };

  bool search(int index, int64_t target) {
    const Term &term = terms_[index];
    if (target == 0 || --steps_left_ < 0) return true;
    if (target < 0 || target > term.reach || target % term.divisor != 0) return false;
    const int64_t rest = terms_[index + 1].reach;
    for (int64_t x = std::min(term.limit, target / term.coefficient);
         x >= 0 && target - x * term.coefficient <= rest; --x)
      if (search(index + 1, target - x * term.coefficient)) return true;
    return false;
  }

  Term terms_[2 * kMaxRank + 2] = {};
  int count_ = 0;
  int steps_left_ = 1 << 20;
};

} // namespace detail

/// Whether two elements of `tensor` share a byte that they should not.
inline bool overlaps_itself(const Geometry &tensor) {
  if (tensor.empty()) return false;
  const Footprint bytes(tensor);
  // Two runs meet if a step forward on some axis is undone by steps either way on the later ones.
  for (int first = 0; first < bytes.rank; ++first) {
    if (bytes.axes[first].stride == 0) return true;
    detail::BoundedSum sum;
    sum.add(bytes.axes[first].stride, bytes.axes[first].extent - 2);
    sum.add(1, 2 * (bytes.run_bytes - 1));
    int64_t target = bytes.run_bytes - 1 - bytes.axes[first].stride;
    for (int axis = first + 1; axis < bytes.rank; ++axis) {
      sum.add(bytes.axes[axis].stride, 2 * (bytes.axes[axis].extent - 1));
      target += bytes.axes[axis].stride * (bytes.axes[axis].extent - 1);
    }
    if (target >= 0 && sum.reaches(target)) return true;
  }
  return false;
}

/// Whether a byte belongs to both.
inline bool overlap(const Geometry &one, const Geometry &other) {
  if (one.empty() || other.empty()) return false;
  const Footprint a(one), b(other);
  const uint64_t a_last = a.base + a.span_bytes() - 1, b_last = b.base + b.span_bytes() - 1;
  if (a_last < b.base || b_last < a.base) return false;
  // Walk up from the first byte of `a` and down from the last of `b`, and ask if they can meet.
  detail::BoundedSum sum;
  for (const Footprint *bytes : {&a, &b}) {
    sum.add(1, bytes->run_bytes - 1);
    for (int axis = 0; axis < bytes->rank; ++axis)
      sum.add(bytes->axes[axis].stride, bytes->axes[axis].extent - 1);
  }
  return sum.reaches(static_cast<int64_t>(b_last - a.base));
}

/// Refuses a written tensor that overlaps itself or another.
inline Status check_disjoint(const Geometry *const *tensors, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    const Geometry &tensor = *tensors[i];
    if (!tensor.written) continue;
    if (overlaps_itself(tensor))
      return TK_INVALID("`%s` is written, but its strides make elements share memory", tensor.name);
    for (size_t j = 0; j < count; ++j)
      if ((tensors[j]->written ? j > i : true) && overlap(tensor, *tensors[j]))
        return TK_INVALID("`%s` is written, but it overlaps `%s`", tensor.name, tensors[j]->name);
  }
  return {};
}

} // namespace tk
