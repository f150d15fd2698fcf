#include "Table.h"

#include <gtest/gtest.h>
#include <map>

namespace tkc::oracle {
namespace {

/// What each index of one hardware axis adds.
std::vector<Point> expand(const Digits &digits) {
  std::vector<Point> points(1);
  for (const Digit &digit : digits) {
    const size_t known = points.size();
    for (size_t i = known; i < known * digit.size; ++i) {
      Point next = points[i - known];
      if (digit.dim >= 0) next[digit.dim] += digit.stride;
      points.push_back(next);
    }
  }
  return points;
}

/// The only digits that could give `points`: each runs as long as its steps stay the same.
Digits guessDigits(const std::vector<Point> &points) {
  Digits digits;
  for (size_t weight = 1; weight < points.size(); weight *= digits.back().size) {
    const Point step = points[weight];
    const auto dim = static_cast<int>(std::ranges::max_element(step) - step.begin());
    size_t size = 2;
    while (size * weight < points.size() &&
           points[size * weight] == points[(size - 1) * weight] + step)
      ++size;
    digits.push_back({static_cast<int64_t>(size), step[dim] ? dim : -1, step[dim]});
  }
  return digits;
}

} // namespace

Point pointOf(llvm::ArrayRef<int64_t> coordinate) {
  Point point = {};
  std::ranges::copy(coordinate, point.begin());
  return point;
}

Point operator+(Point a, const Point &b) {
  for (size_t dim = 0; dim < a.size(); ++dim) a[dim] += b[dim];
  return a;
}

bool inside(const Point &point, const Shape &shape) {
  for (size_t dim = 0; dim < shape.size(); ++dim)
    if (point[dim] >= shape[dim]) return false;
  return true;
}

std::vector<Point> pointsOf(const Shape &shape) {
  Digits digits;
  for (int dim = static_cast<int>(shape.size()) - 1; dim >= 0; --dim)
    digits.push_back({shape[dim], dim, 1});
  return expand(digits);
}

Table::Table(const std::array<Digits, 3> &axes) {
  const std::vector<Point> registers = expand(axes[0]), lanes = expand(axes[1]);
  for (const Point &warp : expand(axes[2]))
    for (const Point &lane : lanes)
      for (Point &point : threads.emplace_back(registers)) point = point + lane + warp;
}

std::set<Point> Table::heldBy(size_t thread) const {
  return {threads[thread].begin(), threads[thread].end()};
}

int64_t Table::copies(const Shape &shape) const {
  std::map<Point, int64_t> counts;
  for (const std::vector<Point> &thread : threads)
    for (const Point &point : thread) ++counts[point];
  for (const Point &point : pointsOf(shape))
    if (counts[point] != counts[Point{}]) return -1;
  return counts[Point{}];
}

Table Table::mapped(const std::function<Point(Point)> &change) const {
  Table result = *this;
  for (std::vector<Point> &thread : result.threads)
    for (Point &point : thread) point = change(point);
  return result;
}

bool Table::hasDigits() const {
  std::vector<Point> lanes, warps;
  for (size_t thread = 0; thread < threads.size(); ++thread) {
    if (thread < 32) lanes.push_back(threads[thread][0]);
    if (thread % 32 == 0) warps.push_back(threads[thread][0]);
  }
  return Table({guessDigits(threads[0]), guessDigits(lanes), guessDigits(warps)}) == *this;
}

Shape Generator::shape(int64_t maxElements) {
  while (true) {
    Shape shape(oneOf({1, 2, 2, 2, 3, 4}));
    for (int64_t &extent : shape)
      extent = oneOf({1, 1, 2, 3, 4, 7, 8, 16, 24, 64, 80, 96, 176, 192});
    if (product(shape) <= maxElements) return shape;
  }
}

Ints Generator::factors(int64_t count) {
  Ints primes;
  for (int64_t prime = 2; count > 1; ++prime)
    for (; count % prime == 0; count /= prime) primes.push_back(prime);
  shuffle(primes);
  return primes;
}

Recipe Generator::recipe(const Shape &shape, bool mayPad) {
  Recipe recipe = {shape};
  int64_t lanes = 1, warps = 1;
  for (int dim = 0; dim < std::ssize(shape); ++dim) {
    int64_t stride = 1, axis = 0;
    for (const int64_t size : factors(shape[dim] + (mayPad && below(4) == 0 ? below(4) : 0))) {
      if (stride == 1 || below(2)) axis = oneOf({0, 0, 1, 1, 2});
      if ((axis == 1 && (size != 2 || lanes == 32)) || (axis == 2 && warps * size > 12)) axis = 0;
      if (axis > 0) (axis == 1 ? lanes : warps) *= size;
      recipe.axes[axis].push_back({size, dim, stride});
      stride *= size;
    }
  }
  for (; lanes < 32; lanes *= 2) recipe.axes[1].push_back({2, -1, 0});
  recipe.axes[2].push_back({oneOf({1, 1, 2, 3}), -1, 0});
  // Left in order, neighbours often merge into long digits.
  for (Digits &digits : recipe.axes) {
    if (below(2))
      shuffle(digits);
    else if (!digits.empty())
      std::ranges::rotate(digits, digits.begin() + below(std::ssize(digits)));
  }
  return recipe;
}

void forSeeds(unsigned count, const std::function<void(Generator &)> &check) {
  for (unsigned seed = 0; seed < count && !testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Generator generator(seed);
    check(generator);
  }
}

} // namespace tkc::oracle
