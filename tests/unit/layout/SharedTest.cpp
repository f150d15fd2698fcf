// Shared layouts, and the instructions planned for them, run on a model of one CTA.
#include "Table.h"
#include "layout/Algebra.h"
#include "layout/SharedAccess.h"

#include <fmt/ranges.h>
#include <gtest/gtest.h>
#include <map>

namespace tkc::oracle {
namespace {

using Kind = SharedAccess::Kind;

/// In bits. The 16-byte chunks of each 128-byte line are exchanged by the line's number.
int64_t addressOf(const SharedLayout &memory, const Point &point) {
  int64_t row = 0, rows = 1;
  for (int dim = 0; dim < std::ssize(memory.shape); ++dim) {
    if (dim == memory.inner) continue;
    row = row * memory.shape[dim] + point[dim];
    rows *= memory.shape[dim];
  }
  const int64_t along = point[memory.inner] * memory.elementBits, panel = memory.panelBytes * 8;
  if (panel == 0) return row * memory.shape[memory.inner] * memory.elementBits + along;
  const int64_t plain = (along / panel * ((rows + 7) / 8 * 8) + row) * panel + along % panel;
  const int64_t chunk = plain / 128, line = chunk / 8;
  return (chunk ^ line % (memory.panelBytes / 16)) * 128 + plain % 128;
}

TEST(SharedLayout, IsOneToOneWithinItsBytes) {
  forSeeds(400, [](Generator &random) {
    const Shape shape = random.shape(8192);
    const auto bits = static_cast<int>(random.oneOf({8, 16, 32, 64}));
    const auto memory =
        SharedLayout::forTile(shape, bits, static_cast<int>(random.below(std::ssize(shape))),
                              static_cast<int>(random.oneOf({32, 64, 128})));
    SCOPED_TRACE(memory.str());
    ASSERT_EQ(SharedLayout::parse(memory.str(), bits), memory);
    std::set<int64_t> used;
    for (const Point &point : pointsOf(shape)) {
      const int64_t byte =
          memory.swizzle(memory.offset(llvm::ArrayRef(point).take_front(shape.size())) * bits / 8);
      ASSERT_EQ(byte * 8, addressOf(memory, point));
      ASSERT_TRUE(used.insert(byte).second);
      ASSERT_LE(byte + bits / 8, memory.bytes());
    }
  });
}

/// A tile in registers, and the part of shared memory that it moves to.
struct Transfer {
  Layout layout;
  SharedLayout memory;
  SharedRegion region;

  int64_t address(Point point) const {
    for (size_t dim = 0; dim < region.shape.size(); ++dim)
      point[dim] = region.starts[dim] + point[dim] * region.steps[dim];
    return addressOf(memory, point);
  }
};

/// Half are fragments of a matrix instruction, in any orientation and with any order of registers.
Transfer anyTransfer(Generator &random) {
  const auto bits = static_cast<int>(random.oneOf({8, 16, 16, 32}));
  Recipe recipe = random.recipe(random.shape());
  if (random.below(2)) {
    const int along = static_cast<int>(random.below(2)), across = 1 - along;
    const int64_t perWord = 32 / bits, wide = random.oneOf({1, 2, 3, 4, 10}),
                  tall = random.oneOf({1, 2, 3, 4});
    recipe = {Shape(2),
              {Digits{{tall, across, 8}, {wide, along, 4 * perWord}},
               Digits{{4, along, perWord}, {8, across, 1}}, Digits{{2, across, 8 * tall}}}};
    random.shuffle(recipe.axes[0]);
    recipe.axes[0].insert(recipe.axes[0].begin(), {perWord, along, 1});
    if (bits == 8 && random.below(2)) // Rows of a 16-bit operand, in pairs.
      recipe.axes = {
          Digits{{2, across, 1}, {2, along, 1}, {2 * wide, along, 8}, {tall, across, 16}},
          Digits{{4, along, 2}, {8, across, 2}}, Digits{}};
    if (random.below(4) == 0) std::swap(recipe.axes[0][0], recipe.axes[0][1]);
    recipe.shape[along] = 4 * perWord * wide - (random.below(8) == 0);
    recipe.shape[across] = 16 * tall;
  }
  SharedRegion region = {recipe.shape};
  Shape whole;
  for (const int64_t extent : recipe.shape) {
    region.starts.push_back(random.oneOf({0, 0, 0, 0, 1, 4, 16, 64}));
    region.steps.push_back(random.below(10) ? 1 : 2);
    whole.push_back(region.starts.back() + extent * region.steps.back());
  }
  return {recipe.layout(),
          SharedLayout::forTile(whole, bits, static_cast<int>(random.below(std::ssize(whole)))),
          region};
}

/// The address in bits from which one instruction fills register `r` of `lane`, given the address
/// that each lane supplies (PTX ISA, "ldmatrix").
int64_t sourceOf(Kind kind, const std::vector<int64_t> &supplied, int lane, int64_t r, int bits) {
  if (kind == Kind::Vector) return supplied[lane] + r * bits;
  const int64_t matrix = r * bits / 32, inWord = r * bits % 32;
  if (kind == Kind::Matrix) return supplied[8 * matrix + lane / 4] + lane % 4 * 32 + inWord;
  return supplied[8 * matrix + lane % 4 * 2 + inWord / 16] + lane / 4 * 16 + inWord % 16;
}

TEST(SharedAccess, FillsEachRegisterFromItsElementWithAlignedInstructions) {
  std::map<Kind, int> seen;
  forSeeds(1500, [&](Generator &random) {
    const Transfer transfer = anyTransfer(random);
    const auto &[layout, memory, region] = transfer;
    const SharedAccess access = planReorderedAccess(layout, memory, region, /*matrices=*/true);
    SCOPED_TRACE(fmt::format("{} {} of {} bits in {} from {} by {}", region.shape, layout.str(),
                             memory.elementBits, memory.str(), region.starts, region.steps));
    ++seen[access.kind];
    const Table table(Layout(layout.rank(), access.order, layout.lane(), layout.warp()));
    const int64_t bits = access.width * memory.elementBits;
    ASSERT_LE(bits, 128);
    ASSERT_EQ(table.registers() % access.width, 0U);
    for (size_t first = 0; first < table.threads.size(); first += kLanes)
      for (size_t reg = 0; reg < table.registers(); reg += access.width) {
        std::vector<int64_t> supplied;
        for (const Ints &lane : access.lanes)
          supplied.push_back(transfer.address(table.threads[first][reg] + pointOf(lane)));
        for (int lane = 0; lane < kLanes; ++lane) {
          const Point *held = &table.threads[first + lane][reg];
          // Padding is skipped by whole vectors, and matrices cannot skip it.
          const bool wanted = inside(*held, region.shape);
          ASSERT_EQ(inside(held[access.width - 1], region.shape), wanted);
          ASSERT_TRUE(wanted || access.kind == Kind::Vector);
          if (!wanted) continue;
          ASSERT_EQ(supplied[lane] % (access.kind == Kind::Vector ? bits : 128), 0);
          for (int64_t r = 0; r < access.width; ++r)
            ASSERT_EQ(sourceOf(access.kind, supplied, lane, r, memory.elementBits),
                      transfer.address(held[r]));
        }
      }
  });
  for (const Kind kind : {Kind::Vector, Kind::Matrix, Kind::TransposedMatrix})
    EXPECT_GT(seen[kind], 50);
}

TEST(SharedAccess, CountsTheBusiestBankOfEachPhase) {
  forSeeds(1000, [](Generator &random) {
    const Transfer transfer = anyTransfer(random);
    const SharedAccess access =
        planSharedAccess(transfer.layout, transfer.memory, transfer.region, random.below(2));
    if (!inside(pointOf(access.lanes.back()), transfer.region.shape))
      return; // Padding has no address.
    const int64_t bits = access.width * transfer.memory.elementBits;
    const bool vector = access.kind == Kind::Vector;
    const int64_t words = vector ? (bits + 31) / 32 : 4, lanes = vector ? 32 : bits / 32 * 8;
    int64_t cycles = 0;
    for (int64_t first = 0; first < lanes; first += 32 / words) {
      std::array<std::set<int64_t>, 32> banks;
      for (int64_t i = 0; i < 32; ++i) {
        const int64_t word =
            transfer.address(pointOf(access.lanes[first + i / words])) / 32 + i % words;
        banks[word % 32].insert(word);
      }
      cycles += std::ssize(*std::ranges::max_element(banks, {}, &std::set<int64_t>::size));
    }
    ASSERT_EQ(bankCycles(access, transfer.memory, transfer.region), cycles)
        << transfer.layout.str();
  });
}

TEST(SharedAccess, SwizzlesLeaveMatrixLoadsNoConflict) {
  for (const auto [columns, plainWays] : {std::pair{192, 8}, {96, 4}, {80, 2}}) {
    const Layout layout =
        grown(*Layout::parse("reg[2c1 2r8 2c8] lane[4c2 8r1] warp[11r16]", 2), 1, columns);
    const SharedRegion region = {{176, columns}, {0, 0}, {1, 1}};
    const auto ways = [&](const SharedLayout &memory) {
      return bankCycles(planSharedAccess(layout, memory, region, true), memory, region) / 4;
    };
    EXPECT_EQ(ways({region.shape, 16, 1}), plainWays);
    EXPECT_EQ(ways(SharedLayout::forTile(region.shape, 16, 1)), 1);
  }
}

} // namespace
} // namespace tkc::oracle
