// Each operation on layouts must agree with the same operation on their tables.
#include "layout/Algebra.h"

#include "Table.h"

#include <fmt/ranges.h>
#include <gtest/gtest.h>
#include <map>
#include <numeric>

namespace tkc::oracle {
namespace {

/// A random layout with its table, and one of its dims. Failures name it.
struct Sample {
  Sample(Generator &random, bool mayPad = true)
      : recipe(random.recipe(random.shape(), mayPad)), shape(recipe.shape), layout(recipe.layout()),
        table(recipe.axes), dim(static_cast<int>(random.below(layout.rank()))),
        trace(__FILE__, __LINE__, fmt::format("{} {}, dim {}", shape, layout.str(), dim)) {}

  Recipe recipe;
  Shape shape;
  Layout layout;
  Table table;
  int dim;
  testing::ScopedTrace trace;
};

Layout parsed(std::string_view text) { return Layout::parse(text, 2).value(); }
const char *const kAccumulator = "reg[2c1 2r8 22c8] lane[4c2 8r1] warp[8r16]";

TEST(Layout, HoldsEveryElementEquallyOftenWhereItsTableDoes) {
  EXPECT_EQ(parsed(kAccumulator).coordinate(7, 6, 2), (Ints{41, 13}));
  forSeeds(300, [](Generator &random) {
    const Sample s(random);
    ASSERT_TRUE(s.layout.valid());
    ASSERT_EQ(Layout::parse(s.layout.str(), s.layout.rank()), s.layout);
    ASSERT_GT(s.table.copies(s.shape), 0);
    ASSERT_EQ(s.layout.warps() * kLanes, std::ssize(s.table.threads));
    ASSERT_EQ(s.layout.registers(), std::ssize(s.table.threads[0]));
    ASSERT_EQ(s.layout.covered(s.dim), s.table.threads.back().back()[s.dim] + 1);
    for (size_t t = 0; t < s.table.threads.size(); ++t)
      for (size_t r = 0; r < s.table.registers(); ++r)
        ASSERT_EQ(pointOf(s.layout.coordinate(r, t % 32, t / 32)), s.table.threads[t][r]);
  });
}

TEST(Layout, IsInvalidOnceAStrideIsWrong) {
  forSeeds(300, [](Generator &random) {
    Recipe recipe = random.recipe(random.shape());
    for (Digit &digit : recipe.axes[random.below(3)]) {
      if (digit.isCopies()) continue;
      ++digit.stride;
      ASSERT_FALSE(recipe.layout().valid()) << recipe.layout().str();
      --digit.stride;
    }
  });
}

TEST(Layout, EqualsAnotherExactlyWhenTheirTablesDo) {
  int equal = 0, sameSets = 0;
  forSeeds(3000, [&](Generator &random) {
    const Shape shape = random.shape(12);
    const Recipe a = random.recipe(shape), b = random.recipe(shape);
    const Table left(a.axes), right(b.axes);
    SCOPED_TRACE(a.layout().str() + " and " + b.layout().str());
    ASSERT_EQ(a.layout() == b.layout(), left == right);
    bool same = left.threads.size() == right.threads.size();
    for (size_t t = 0; same && t < left.threads.size(); ++t)
      same = left.heldBy(t) == right.heldBy(t);
    ASSERT_EQ(sameThreads(a.layout(), b.layout()), same);
    equal += left == right;
    sameSets += same && left != right;
  });
  EXPECT_GT(equal, 100);
  EXPECT_GT(sameSets, 0);
}

TEST(Algebra, ReducedHoldsEachThreadsLinesOnce) {
  EXPECT_EQ(reduced(parsed(kAccumulator), 1).str(), "reg[2r8] lane[4* 8r1] warp[8r16]");
  forSeeds(300, [](Generator &random) {
    const Sample s(random);
    const Layout result = reduced(s.layout, s.dim);
    ASSERT_TRUE(result.valid());
    const Table found(result), wanted = s.table.mapped([&](Point point) {
      point[s.dim] = 0;
      return point;
    });
    ASSERT_EQ(found.threads.size(), wanted.threads.size());
    ASSERT_EQ(found.registers(), wanted.heldBy(0).size());
    for (size_t t = 0; t < found.threads.size(); ++t) ASSERT_EQ(found.heldBy(t), wanted.heldBy(t));
  });
}

/// Each thread or warp folds what it holds of each line. Holders of one coordinate of the result
/// must have folded the same elements, and the coordinates of a line must cover it once.
TEST(Algebra, PartlyReducedNumbersThePartsOfEachLine) {
  forSeeds(300, [](Generator &random) {
    const Sample s(random);
    const size_t group = random.oneOf({1, 32});
    const Layout result = partlyReduced(s.layout, s.dim, group == 32);
    ASSERT_TRUE(result.valid());
    const auto lineOf = [&](Point point) {
      point[s.dim] = 0;
      return point;
    };
    const Table found(result);
    std::map<Point, std::set<int64_t>> parts;
    for (size_t first = 0; first < found.threads.size(); first += group) {
      std::map<Point, std::set<int64_t>> folded;
      for (size_t t = first; t < first + group; ++t)
        for (const Point &point : s.table.threads[t]) folded[lineOf(point)].insert(point[s.dim]);
      for (size_t t = first; t < first + group; ++t)
        for (const Point &point : found.threads[t]) {
          const std::set<int64_t> &mine = folded[lineOf(point)];
          ASSERT_EQ(parts.try_emplace(point, mine).first->second, mine);
        }
    }
    std::map<Point, std::multiset<int64_t>> lines;
    for (const auto &[point, part] : parts) lines[lineOf(point)].insert(part.begin(), part.end());
    for (const auto &[line, all] : lines) {
      ASSERT_EQ(std::ssize(all), s.layout.covered(s.dim));
      ASSERT_EQ(std::ranges::adjacent_find(all), all.end());
    }
  });
}

TEST(Algebra, PermutedRelabels) {
  forSeeds(300, [](Generator &random) {
    const Sample s(random);
    Ints axes(s.shape.size());
    std::iota(axes.begin(), axes.end(), 0);
    random.shuffle(axes);
    const Table wanted = s.table.mapped([&](Point point) {
      Point moved = {};
      for (size_t dim = 0; dim < axes.size(); ++dim) moved[dim] = point[axes[dim]];
      return moved;
    });
    ASSERT_TRUE(Table(permuted(s.layout, axes)) == wanted);
  });
}

TEST(Algebra, ReshapedKeepsEachRegistersElementWheneverDigitsCan) {
  EXPECT_TRUE(reshaped(parsed(kAccumulator), {128, 176}, {128, 11, 16}));
  EXPECT_FALSE(reshaped(parsed(kAccumulator), {128, 176}, {128, 8, 22}));
  int free = 0;
  forSeeds(1500, [&](Generator &random) {
    const bool padded = random.below(2);
    const Sample s(random, padded);
    Shape to(1 + random.below(4), 1);
    for (const int64_t prime : random.factors(product(s.shape)))
      to[random.below(std::ssize(to))] *= prime;
    SCOPED_TRACE(fmt::format("to {}", to));
    constexpr Point kPadding = {-1};
    const std::vector<Point> targets = pointsOf(to);
    const Table wanted = s.table.mapped([&](Point point) {
      int64_t position = 0;
      for (size_t dim = 0; dim < s.shape.size(); ++dim)
        position = position * s.shape[dim] + point[dim];
      return inside(point, s.shape) ? targets[position] : kPadding;
    });
    const std::optional<Layout> result = reshaped(s.layout, s.shape, to);
    ASSERT_TRUE(padded || result.has_value() == wanted.hasDigits());
    if (!result) return;
    ++free;
    ASSERT_TRUE(result->valid());
    ASSERT_TRUE(Table(*result).mapped([&](Point p) { return inside(p, to) ? p : kPadding; }) ==
                wanted)
        << result->str();
  });
  EXPECT_GT(free, 500);
}

TEST(Algebra, SlicedOnlyRenamesRegisters) {
  EXPECT_EQ(sliced(parsed(kAccumulator), {0, 80}, {1, 1}, {128, 96}).value().str(),
            "reg[2c1 2r8 12c8] lane[4c2 8r1] warp[8r16]");
  EXPECT_FALSE(sliced(parsed(kAccumulator), {0, 4}, {1, 1}, {128, 96}));
  int free = 0;
  forSeeds(3000, [&](Generator &random) {
    const Sample s(random);
    Ints starts, steps;
    Shape shape;
    for (const int64_t extent : s.shape) {
      const int64_t start = random.below(extent) / random.oneOf({1, 1000, 1000});
      starts.push_back(start - start % random.oneOf({1, 2, 8, 16}));
      steps.push_back(random.oneOf({1, 1, 1, 1, 2, 2, 3, 4}));
      const int64_t most = ceilDiv(extent - starts.back(), steps.back());
      shape.push_back(random.below(2) ? most : 1 + random.below(most));
    }
    const std::optional<Layout> result = sliced(s.layout, starts, steps, shape);
    if (!result) return;
    ++free;
    SCOPED_TRACE(
        fmt::format("starts {} steps {} shape {}: {}", starts, steps, shape, result->str()));
    ASSERT_TRUE(result->valid());
    const Table found(*result);
    ASSERT_GT(found.copies(shape), 0);
    const auto source = [&](Point point) {
      for (size_t dim = 0; dim < shape.size(); ++dim)
        point[dim] = starts[dim] + point[dim] * steps[dim];
      return point;
    };
    const std::vector<Point> &first = s.table.threads[0];
    for (size_t r = 0; r < found.registers(); ++r) {
      if (!inside(found.threads[0][r], shape)) continue;
      const size_t from = std::ranges::find(first, source(found.threads[0][r])) - first.begin();
      ASSERT_LT(from, first.size());
      for (size_t t = 0; t < found.threads.size(); ++t)
        ASSERT_TRUE(!inside(found.threads[t][r], shape) ||
                    s.table.threads[t][from] == source(found.threads[t][r]));
    }
  });
  EXPECT_GT(free, 500);
}

TEST(Algebra, GrownAddsRegistersAfterTheOldOnes) {
  forSeeds(200, [](Generator &random) {
    const Sample s(random);
    Shape larger = s.shape;
    larger[s.dim] += random.below(2 * larger[s.dim]);
    const Layout result = grown(s.layout, s.dim, larger[s.dim]);
    ASSERT_TRUE(result.valid());
    Table found(result);
    ASSERT_GT(found.copies(larger), 0);
    for (std::vector<Point> &thread : found.threads) thread.resize(s.table.registers());
    ASSERT_TRUE(found == s.table);
  });
}

TEST(Algebra, ExclusiveKeepsOneCopy) {
  forSeeds(200, [](Generator &random) {
    const Sample s(random);
    const Layout result = exclusive(s.layout);
    ASSERT_TRUE(result.valid());
    const Table found(result);
    ASSERT_EQ(found.copies(s.shape), 1);
    for (size_t t = 0; t < found.threads.size(); ++t)
      ASSERT_TRUE(!inside(found.threads[t][0], s.shape) || found.threads[t] == s.table.threads[t]);
  });
}

/// Whether every `run` registers hold aligned neighbours along `dim`.
bool holdsRuns(const Table &table, int dim, int64_t run) {
  if (table.registers() % run != 0) return false;
  for (const std::vector<Point> &thread : table.threads)
    for (int64_t r = 0; r < std::ssize(thread); ++r) {
      Point wanted = thread[r - r % run];
      if (wanted[dim] % run != 0) return false;
      wanted[dim] += r % run;
      if (thread[r] != wanted) return false;
    }
  return true;
}

TEST(Algebra, RunsAreTheLongestThatTheTableHas) {
  forSeeds(500, [](Generator &random) {
    const Sample s(random);
    const int64_t run = registerRun(s.layout, s.dim);
    ASSERT_TRUE(holdsRuns(s.table, s.dim, run));
    ASSERT_FALSE(holdsRuns(s.table, s.dim, 2 * run));
    std::set<Point> firstRuns;
    for (int lane = 0; lane < kLanes; ++lane)
      firstRuns.insert(s.table.threads[lane].begin(), s.table.threads[lane].begin() + run);
    Point next = {};
    while (firstRuns.contains(next)) ++next[s.dim];
    ASSERT_EQ(warpRun(s.layout, s.dim), next[s.dim]);
  });
}

TEST(Algebra, RegisterAtInvertsTheFirstThread) {
  forSeeds(200, [](Generator &random) {
    const Sample s(random);
    const std::vector<Point> &first = s.table.threads[0];
    for (const Point &point : pointsOf(s.shape))
      ASSERT_EQ(registerAt(s.layout, llvm::ArrayRef(point).take_front(s.shape.size()))
                    .value_or(std::ssize(first)),
                std::ranges::find(first, point) - first.begin());
  });
}

TEST(Algebra, MadeLayoutsCoverAnyShapeWithAnyWarps) {
  forSeeds(600, [](Generator &random) {
    const Shape shape = random.shape(random.oneOf({64, 8192}));
    const auto dim = static_cast<int>(random.below(std::ssize(shape)));
    const int64_t warps = random.oneOf({1, 2, 3, 4, 8, 12, 16}),
                  run = random.oneOf({1, 2, 4, 8, 16});
    SCOPED_TRACE(fmt::format("{}, dim {}, {} warps, runs of {}", shape, dim, warps, run));
    const auto inner = static_cast<int>(random.below(std::ssize(shape)));
    const Layout rows = coalesced(shape, dim, run, warps),
                 scanning = forLines(shape, dim, inner, run, warps);
    for (const Layout &layout : {rows, scanning}) {
      ASSERT_TRUE(layout.valid()) << layout.str();
      ASSERT_EQ(layout.warps(), warps) << layout.str();
      ASSERT_GT(Table(layout).copies(shape), 0) << layout.str();
    }
    if (shape[dim] % run == 0 && product(shape) >= run * warps * kLanes)
      ASSERT_TRUE(holdsRuns(Table(rows), dim, run)) << rows.str();
    if (product(shape) <= 64)
      ASSERT_TRUE(Table(replicated(shape, warps)).threads ==
                  std::vector(warps * kLanes, pointsOf(shape)));

    // Along a scan, each warp holds one stretch, in which one digit of the lanes takes turns.
    const auto digitsOf = [&](const Digits &digits) {
      return llvm::count_if(digits, [&](const Digit &digit) { return digit.dim == dim; });
    };
    ASSERT_LE(digitsOf(scanning.lane()), 1) << scanning.str();
    const int64_t stretch = scanning.covered(dim) / partlyReduced(scanning, dim, true).covered(dim);
    for (int64_t offset = 0; offset < shape[dim]; ++offset)
      ASSERT_EQ(partHolding(scanning, dim, offset), offset / stretch) << scanning.str();
  });
}

} // namespace
} // namespace tkc::oracle
