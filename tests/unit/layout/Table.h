// The oracle for layouts: a plain table from (warp, lane, register) to coordinate. It takes digits
// as data, and calls nothing in compiler/layout.
#pragma once

#include "layout/Layout.h"

#include <array>
#include <functional>
#include <random>
#include <set>
#include <vector>

namespace tkc::oracle {

/// Dims past the rank are 0.
using Point = std::array<int64_t, 4>;

Point pointOf(llvm::ArrayRef<int64_t> coordinate);
Point operator+(Point a, const Point &b);
bool inside(const Point &point, const Shape &shape);
/// Every point of `shape`, in row-major order.
std::vector<Point> pointsOf(const Shape &shape);

/// A layout as it was written, before it is made canonical.
struct Recipe {
  Shape shape;
  std::array<Digits, 3> axes; ///< Register, lane, warp.

  Layout layout() const { return {static_cast<int>(shape.size()), axes[0], axes[1], axes[2]}; }
};

struct Table {
  /// By thread, which is `32 * warp + lane`, and then by register.
  std::vector<std::vector<Point>> threads;

  explicit Table(const std::array<Digits, 3> &axes);
  explicit Table(const Layout &layout) : Table({layout.reg(), layout.lane(), layout.warp()}) {}

  size_t registers() const { return threads[0].size(); }
  std::set<Point> heldBy(size_t thread) const;
  /// How often each element of `shape` is held; -1 if they differ.
  int64_t copies(const Shape &shape) const;
  Table mapped(const std::function<Point(Point)> &change) const;
  /// Whether any digits give this table.
  bool hasDigits() const;

  bool operator==(const Table &) const = default;
};

class Generator {
public:
  explicit Generator(unsigned seed) : random_(seed) {}

  int64_t below(int64_t bound) { return static_cast<int64_t>(random_() % bound); }
  int64_t oneOf(std::initializer_list<int64_t> choices) {
    return choices.begin()[below(std::ssize(choices))];
  }
  template <class Range> void shuffle(Range &items) {
    for (int64_t i = std::ssize(items); i > 1; --i) std::swap(items[i - 1], items[below(i)]);
  }

  Shape shape(int64_t maxElements = 2048);
  /// `count`'s prime factors, in any order.
  Ints factors(int64_t count);
  /// Factors each extent, perhaps padded, adds copies, and deals the digits to the axes.
  Recipe recipe(const Shape &shape, bool mayPad = true);

private:
  std::mt19937 random_;
};

/// Calls `check` with `count` generators, and stops at the first failure, naming its seed.
void forSeeds(unsigned count, const std::function<void(Generator &)> &check);

} // namespace tkc::oracle
