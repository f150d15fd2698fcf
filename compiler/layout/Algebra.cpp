#include "layout/Algebra.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"

#include <array>
#include <bit>
#include <numeric>

namespace tkc {
namespace {

enum Axis : uint8_t { kReg, kLane, kWarp };

/// A layout being edited.
struct Draft {
  explicit Draft(const Layout &layout)
      : rank(layout.rank()), axes{layout.reg(), layout.lane(), layout.warp()} {}
  explicit Draft(int rank) : rank(rank) {}

  Layout done() const { return {rank, axes[kReg], axes[kLane], axes[kWarp]}; }

  /// `dim`'s digits with their axes, by rising stride.
  llvm::SmallVector<std::pair<Axis, Digit *>> along(int dim) {
    llvm::SmallVector<std::pair<Axis, Digit *>> found;
    for (const Axis axis : {kReg, kLane, kWarp})
      for (Digit &digit : axes[axis])
        if (digit.dim == dim && digit.size > 1) found.emplace_back(axis, &digit);
    llvm::sort(found, [](auto a, auto b) { return a.second->stride < b.second->stride; });
    return found;
  }

  /// Adds a slowest digit to `axis` that is also the slowest of `dim`.
  void append(Axis axis, int dim, int64_t size) {
    int64_t stride = 1;
    for (auto [where, digit] : along(dim)) stride *= digit->size;
    axes[axis].push_back({size, dim, stride});
  }

  int rank;
  std::array<Digits, 3> axes;
};

/// A run of dims on each side of a reshape that hold the same elements. Extents of 1 are left out.
struct Group {
  llvm::SmallVector<int> from, to;
};

llvm::SmallVector<Group> matchDims(const Shape &from, const Shape &to) {
  llvm::SmallVector<Group> groups;
  int64_t left = 1, right = 1;
  for (size_t i = 0, j = 0; i < from.size() || j < to.size();) {
    const bool takeLeft = j == to.size() || (i < from.size() && left <= right);
    const int dim = static_cast<int>(takeLeft ? i++ : j++);
    const int64_t extent = takeLeft ? from[dim] : to[dim];
    if (extent == 1) continue;
    if (left == right) groups.emplace_back();
    (takeLeft ? groups.back().from : groups.back().to).push_back(dim);
    (takeLeft ? left : right) *= extent;
  }
  return groups;
}

/// With each group's dims joined into its first, so that digits which run on across them merge.
Layout joined(const Layout &layout, llvm::ArrayRef<Group> groups, const Shape &from) {
  Draft draft(layout);
  for (Digits &digits : draft.axes)
    for (Digit &digit : digits)
      for (const Group &group : groups) {
        if (!llvm::is_contained(group.from, digit.dim)) continue;
        for (const int dim : group.from)
          if (dim > digit.dim) digit.stride *= from[dim];
        digit.dim = group.from.front();
      }
  return draft.done();
}

/// Appends a digit of the joined group as digits of its new dims, split at their boundaries.
bool regroup(Digit digit, const Group &group, const Shape &to, Digits &out) {
  int64_t unit = 1;
  for (const int dim : llvm::reverse(group.to)) {
    const int64_t limit = unit * to[dim];
    const bool last = dim == group.to.front(); // It takes the padding too.
    if (last || digit.stride < limit) {
      if (digit.stride % unit != 0) return false;
      const bool whole = last || digit.stride * digit.size <= limit;
      const int64_t size = whole ? digit.size : limit / digit.stride;
      if (!whole && (limit % digit.stride != 0 || digit.size % size != 0)) return false;
      out.push_back({size, dim, digit.stride / unit});
      if (whole) return true;
      digit.size /= size;
      digit.stride = limit;
    }
    unit = limit;
  }
  return false;
}

bool sliceDim(Draft &draft, int dim, int64_t start, int64_t step, int64_t extent) {
  if (extent > 1 && step > 1) {
    auto digits = draft.along(dim);
    if (digits.empty() || digits[0].first != kReg || digits[0].second->size % step != 0)
      return false;
    digits[0].second->size /= step;
    for (auto [axis, digit] : llvm::drop_begin(digits)) digit->stride /= step;
    start /= step;
  }
  const auto digits = draft.along(dim);
  for (auto [axis, digit] : llvm::reverse(digits)) {
    if (axis != kReg) break;
    const int64_t first = start / digit->stride, last = (start + extent - 1) / digit->stride;
    digit->size = last - first + 1;
    start %= digit->stride;
    if (first != last) break;
  }
  return start == 0;
}

/// Deals the prime factors of `threads` to dims, in `order` of preference and with little padding.
/// Returns each dim's share, and leaves in `left` what each thread must still cover.
Ints deal(int64_t threads, llvm::ArrayRef<int> order, Ints &left) {
  const Ints whole = left;
  Ints share(left.size(), 1);
  for (int64_t prime = 2; threads > 1; ++prime)
    for (; threads % prime == 0; threads /= prime) {
      const auto padding = [&](int dim) {
        return static_cast<double>(roundUp(whole[dim], share[dim] * prime)) /
               static_cast<double>(whole[dim]);
      };
      int best = -1;
      for (const int dim : order)
        if (left[dim] > 1 && (best < 0 || (padding(best) > 1.2 && padding(dim) < padding(best))))
          best = dim;
      if (best < 0) continue;
      share[best] *= prime;
      left[best] = ceilDiv(whole[best], share[best]);
    }
  return share;
}

void spread(Draft &draft, Axis axis, int64_t threads, llvm::ArrayRef<int> order,
            const Ints &share) {
  for (const int dim : order) draft.append(axis, dim, share[dim]);
  draft.axes[axis].push_back(Digit::copies(threads / product(share)));
}

/// `first`, then the others from the last.
llvm::SmallVector<int> fastestFirst(int rank, int first) {
  llvm::SmallVector<int> order = {first};
  for (int dim = rank - 1; dim >= 0; --dim)
    if (dim != first) order.push_back(dim);
  return order;
}

/// As much of `run` as divides the rows, and leaves something for every thread.
int64_t fittedRun(const Shape &shape, int inner, int64_t run, int64_t warps) {
  run = std::gcd(run, shape[inner]);
  while (run > 1 && product(shape) / run < warps * kLanes) run /= 2;
  return run;
}

int64_t powerOfTwoFrom(int64_t least) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(least)));
}

Layout forRows(const Shape &shape, int dim, int64_t run, int64_t warps) {
  constexpr int64_t kMostHeld = 16; // Past this, warps share a row rather than repeat it.
  Draft draft(static_cast<int>(shape.size()));
  const llvm::SmallVector<int> order = fastestFirst(draft.rank, dim);
  const llvm::ArrayRef<int> others = llvm::ArrayRef(order).drop_front();
  Ints left = shape;
  Ints warpShare = deal(warps, others, left);
  // Fewer lanes along the row mean fewer shuffles, if the other dims can use the rest.
  int64_t lanes = 1;
  while (lanes < kLanes && lanes < shape[dim] &&
         (shape[dim] > lanes * kMostHeld || product(left) / shape[dim] * lanes < kLanes))
    lanes *= 2;
  Ints laneShare = deal(kLanes / lanes, others, left);
  laneShare[dim] = lanes;
  if (shape[dim] > lanes * kMostHeld) warpShare[dim] = warps / product(warpShare);

  const int64_t held = ceilDiv(shape[dim], lanes * warpShare[dim]);
  draft.append(kReg, dim, std::min(held, run));
  spread(draft, kLane, kLanes, order, laneShare);
  draft.append(kReg, dim, ceilDiv(held, run));
  spread(draft, kWarp, warps, order, warpShare);
  for (const int other : others) draft.append(kReg, other, left[other]);
  return draft.done();
}

/// At least `rowLanes` neighbouring lanes hold neighbouring runs of a row, if it has so many.
Layout forColumns(const Shape &shape, int dim, int inner, int64_t run, int64_t warps,
                  int64_t rowLanes) {
  Draft draft(static_cast<int>(shape.size()));
  llvm::SmallVector<int> order = fastestFirst(draft.rank, inner);
  llvm::erase(order, dim);
  Ints left = shape;
  rowLanes = std::min(rowLanes, powerOfTwoFrom(shape[inner] / run));
  left[inner] = ceilDiv(shape[inner] / run, rowLanes);
  Ints warpShare = deal(warps, llvm::to_vector(llvm::reverse(order)), left);
  Ints laneShare = deal(kLanes / rowLanes, order, left);
  laneShare[inner] *= rowLanes;
  laneShare[dim] = std::min(kLanes / product(laneShare), powerOfTwoFrom(shape[dim]));
  if (shape[dim] > laneShare[dim]) warpShare[dim] = warps / product(warpShare);
  left[dim] = ceilDiv(shape[dim], laneShare[dim] * warpShare[dim]);

  draft.append(kReg, inner, run);
  draft.append(kReg, dim, std::exchange(left[dim], 1));
  order.push_back(dim);
  spread(draft, kLane, kLanes, order, laneShare);
  spread(draft, kWarp, warps, order, warpShare);
  for (const int other : order) draft.append(kReg, other, left[other]);
  return draft.done();
}

bool hasDigitOf(llvm::ArrayRef<Digit> digits, int dim) {
  return llvm::any_of(digits, [&](const Digit &digit) { return digit.dim == dim; });
}

} // namespace

Layout reduced(const Layout &layout, int dim) {
  Draft draft(layout);
  for (auto [axis, digit] : draft.along(dim))
    *digit = Digit::copies(axis == kReg ? 1 : digit->size);
  return draft.done();
}

Layout partlyReduced(const Layout &layout, int dim, bool acrossLanes) {
  Draft draft(layout);
  int64_t stride = 1;
  for (auto [axis, digit] : draft.along(dim)) {
    if (axis == kReg || (axis == kLane && acrossLanes)) {
      *digit = Digit::copies(axis == kReg ? 1 : digit->size);
      continue;
    }
    digit->stride = stride;
    stride *= digit->size;
  }
  return draft.done();
}

Layout permuted(const Layout &layout, llvm::ArrayRef<int64_t> axes) {
  Draft draft(layout);
  for (Digits &digits : draft.axes)
    for (Digit &digit : digits)
      if (!digit.isCopies())
        digit.dim = static_cast<int>(llvm::find(axes, digit.dim) - axes.begin());
  return draft.done();
}

std::optional<Layout> reshaped(const Layout &layout, const Shape &from, const Shape &to) {
  const llvm::SmallVector<Group> groups = matchDims(from, to);
  for (const Group &group : groups)
    for (const int dim : llvm::drop_begin(group.from))
      if (layout.covered(dim) != from[dim]) return std::nullopt;
  const Draft flat(joined(layout, groups, from));
  Draft draft(static_cast<int>(to.size()));
  for (auto [digits, out] : llvm::zip(flat.axes, draft.axes))
    for (const Digit &digit : digits) {
      const auto *group = llvm::find_if(
          groups, [&](const Group &g) { return llvm::is_contained(g.from, digit.dim); });
      if (digit.isCopies())
        out.push_back(digit);
      else if (group == groups.end() || !regroup(digit, *group, to, out))
        return std::nullopt;
    }
  const Layout result = draft.done();
  return result.valid() ? std::optional(result) : std::nullopt;
}

std::optional<Layout> sliced(const Layout &layout, llvm::ArrayRef<int64_t> starts,
                             llvm::ArrayRef<int64_t> steps, const Shape &shape) {
  Draft draft(layout);
  for (int dim = 0; dim < layout.rank(); ++dim)
    if (!sliceDim(draft, dim, starts[dim], steps[dim], shape[dim])) return std::nullopt;
  return draft.done();
}

Layout grown(const Layout &layout, int dim, int64_t extent) {
  Draft draft(layout);
  draft.append(kReg, dim, ceilDiv(extent, layout.covered(dim)));
  return draft.done();
}

Layout dealtOut(const Layout &layout, int dim, int64_t extent) {
  Draft draft(layout);
  int64_t stride = layout.covered(dim);
  for (const Axis axis : {kLane, kWarp}) {
    Digits digits;
    for (Digit digit : draft.axes[axis]) {
      if (digit.isCopies()) {
        const int64_t taken = std::gcd(digit.size, powerOfTwoFrom(ceilDiv(extent, stride)));
        digits.push_back({taken, dim, stride});
        stride *= taken;
        digit.size /= taken;
      }
      digits.push_back(digit);
    }
    draft.axes[axis] = digits;
  }
  return grown(draft.done(), dim, extent);
}

Layout exclusive(const Layout &layout) {
  Draft draft(layout);
  int64_t stride = layout.covered(0);
  for (Digits &digits : draft.axes)
    for (Digit &digit : digits)
      if (digit.isCopies()) {
        digit = {digit.size, 0, stride};
        stride *= digit.size;
      }
  return draft.done();
}

Layout replicated(const Shape &shape, int64_t warps) {
  Draft draft(static_cast<int>(shape.size()));
  for (int dim = draft.rank - 1; dim >= 0; --dim) draft.append(kReg, dim, shape[dim]);
  draft.axes[kLane] = {Digit::copies(kLanes)};
  draft.axes[kWarp] = {Digit::copies(warps)};
  return draft.done();
}

Layout coalesced(const Shape &shape, int inner, int64_t run, int64_t warps, bool sharesRows) {
  Draft draft(static_cast<int>(shape.size()));
  run = fittedRun(shape, inner, run, warps);
  draft.append(kReg, inner, run);
  Ints left = shape;
  left[inner] /= run;
  const llvm::SmallVector<int> order = fastestFirst(draft.rank, inner);
  spread(draft, kLane, kLanes, order, deal(kLanes, order, left));
  spread(draft, kWarp, warps, order,
         deal(warps, sharesRows ? order : llvm::SmallVector<int>(llvm::reverse(order)), left));
  for (const int dim : order) draft.append(kReg, dim, left[dim]);
  return draft.done();
}

Layout forLines(const Shape &shape, int dim, int inner, int64_t run, int64_t warps) {
  if (dim == inner) return forRows(shape, dim, run, warps);
  // Eight vectors fill a cache line. Half of that will do if it keeps each column in one warp.
  constexpr int64_t kLineLanes = 8;
  run = fittedRun(shape, inner, run, warps);
  const int64_t rowLanes = run == 1 ? kLanes : kLineLanes;
  const Layout wide = forColumns(shape, dim, inner, run, warps, rowLanes),
               narrow = forColumns(shape, dim, inner, run, warps, rowLanes / 2);
  return crossesWarps(wide, dim) && !crossesWarps(narrow, dim) ? narrow : wide;
}

Layout inRuns(const Layout &layout, int dim, int64_t length) {
  Digits reg = layout.reg(), lane = layout.lane(), warp = layout.warp();
  for (Digit &digit : llvm::concat<Digit>(reg, lane, warp))
    if (digit.dim == dim) digit.stride *= length;
  reg.push_back({length, dim, 1});
  return {layout.rank(), reg, lane, warp};
}

Layout withRunFirst(const Layout &layout, int dim) {
  Digits rest = layout.reg(), reg;
  for (;;) {
    const auto *next = llvm::find_if(
        rest, [&](const Digit &digit) { return digit.dim == dim && digit.stride == count(reg); });
    if (next == rest.end()) break;
    reg.push_back(*next);
    rest.erase(next);
  }
  llvm::append_range(reg, rest);
  return {layout.rank(), reg, layout.lane(), layout.warp()};
}

bool crossesLanes(const Layout &layout, int dim) { return hasDigitOf(layout.lane(), dim); }
bool crossesWarps(const Layout &layout, int dim) { return hasDigitOf(layout.warp(), dim); }

int64_t partHolding(const Layout &layout, int dim, int64_t offset) {
  int64_t part = 0, weight = 1;
  Draft draft(layout);
  for (auto [axis, digit] : draft.along(dim)) {
    if (axis != kWarp) continue;
    part += offset / digit->stride % digit->size * weight;
    weight *= digit->size;
  }
  return part;
}

bool sameThreads(const Layout &a, const Layout &b) {
  if (a.lane() != b.lane() || a.warp() != b.warp()) return false;
  return llvm::all_of(llvm::seq(a.rank()),
                      [&](int dim) { return a.covered(dim) == b.covered(dim); });
}

int64_t registerRun(const Layout &layout, int dim) {
  if (layout.reg().empty()) return 1;
  const Digit &first = layout.reg().front();
  return first.dim == dim && first.stride == 1 ? first.size & -first.size : 1;
}

int64_t warpRun(const Layout &layout, int dim) {
  int64_t run = registerRun(layout, dim);
  Draft draft(layout);
  for (auto [axis, digit] : draft.along(dim))
    if (axis == kLane && digit->stride == run) run *= digit->size;
  return run;
}

std::optional<int64_t> registerAt(const Layout &layout, llvm::ArrayRef<int64_t> coordinate) {
  int64_t index = 0, weight = 1;
  for (const Digit &digit : layout.reg()) {
    index += coordinate[digit.dim] / digit.stride % digit.size * weight;
    weight *= digit.size;
  }
  if (llvm::ArrayRef(evaluate(layout.reg(), index, layout.rank())) != coordinate)
    return std::nullopt;
  return index;
}

} // namespace tkc
