// The fragments against the formulas of the PTX ISA, "Matrix Fragments" for mma.m16n8k8, k16 and
// k32, which wgmma repeats for each warp.
#include "targets/Fragments.h"

#include "Table.h"

#include <fmt/format.h>
#include <gtest/gtest.h>

namespace tkc::oracle {
namespace {

/// (row, column) of element `i` of a lane's part of one instruction.
Point accumulatorElement(int64_t lane, int64_t i) {
  return {lane / 4 + (i % 4 >= 2 ? 8 : 0), i / 4 * 8 + lane % 4 * 2 + i % 2};
}

Point leftElement(int bits, int64_t lane, int64_t i) {
  const int64_t group = lane / 4, inGroup = lane % 4;
  if (bits == 32) return {group + (i % 2 ? 8 : 0), inGroup + (i >= 2 ? 4 : 0)};
  if (bits == 16) return {group + (i % 4 >= 2 ? 8 : 0), inGroup * 2 + i % 2 + (i >= 4 ? 8 : 0)};
  return {group + (i % 8 >= 4 ? 8 : 0), inGroup * 4 + i % 4 + (i >= 8 ? 16 : 0)};
}

Point rightElement(int bits, int64_t lane, int64_t i) {
  const int64_t group = lane / 4, inGroup = lane % 4;
  if (bits == 32) return {inGroup + (i >= 1 ? 4 : 0), group};
  if (bits == 16) return {inGroup * 2 + i % 2 + (i >= 2 ? 8 : 0), group};
  return {inGroup * 4 + i % 4 + (i >= 4 ? 16 : 0), group};
}

/// Walks each thread's instructions in the order that Fragments.h promises.
void checkFragments(const Target &target, Generator &random) {
  const ElementType operand =
      target.mma.operandTypes[random.below(std::ssize(target.mma.operandTypes))];
  const int bits = bitWidth(operand);
  const int64_t rows = random.oneOf({1, 16, 64, 80, 128, 192});
  const int64_t columns = random.oneOf({1, 8, 24, 40, 80, 176, 256, 264});
  const int64_t rowParts = random.oneOf({1, 2, 3}), columnParts = random.oneOf({1, 2});
  const int64_t copies = random.oneOf({1, 1, 2}), steps = random.oneOf({1, 2, 5}),
                stepDepth = 256 / bits;
  SCOPED_TRACE(fmt::format("{} {} {}x{} in {}x{} parts", target.name, name(operand), rows, columns,
                           rowParts, columnParts));

  const MmaTiling tiling = tileProduct(target.mma, operand, rows, columns, rowParts, columnParts,
                                       rowParts * columnParts * copies);
  ASSERT_LE(tiling.columns, target.mma.maxColumns);
  ASSERT_EQ(tiling.columns % (isInteger(operand) && tiling.columns > 32 ? 16 : 8), 0);
  const Layout layouts[] = {accumulatorLayout(target.mma, tiling),
                            leftOperandLayout(target.mma, tiling, operand, steps * stepDepth),
                            rightOperandLayout(target.mma, tiling, operand, steps * stepDepth)};
  for (const Layout &layout : layouts) ASSERT_TRUE(layout.valid()) << layout.str();
  const Table sums(layouts[0]), lefts(layouts[1]), rights(layouts[2]);
  ASSERT_EQ(sums.copies({rows, columns}), copies);

  for (int64_t thread = 0; thread < std::ssize(sums.threads); ++thread) {
    const int64_t lane = thread % 32, warp = thread / 32, group = warp / target.mma.groupWarps;
    const int64_t top =
        group % rowParts * tiling.slabs * target.mma.rows + warp % target.mma.groupWarps * 16;
    const int64_t side = group / rowParts % columnParts * tiling.strips * tiling.columns;
    std::vector<Point> sum, left, right;
    for (int64_t slab = 0; slab < tiling.slabs; ++slab) {
      const int64_t row = top + slab * target.mma.rows;
      for (int64_t strip = 0; strip < tiling.strips; ++strip)
        for (int64_t i = 0; i < tiling.columns / 2; ++i)
          sum.push_back(accumulatorElement(lane, i) + Point{row, side + strip * tiling.columns});
      for (int64_t step = 0; step < steps; ++step)
        for (int64_t i = 0; i < 128 / bits; ++i)
          left.push_back(leftElement(bits, lane, i) + Point{row, step * stepDepth});
    }
    for (int64_t column = 0; column < tiling.strips * tiling.columns; column += 8)
      for (int64_t step = 0; step < steps; ++step)
        for (int64_t i = 0; i < 64 / bits; ++i)
          right.push_back(rightElement(bits, lane, i) + Point{step * stepDepth, side + column});
    ASSERT_EQ(sums.threads[thread], sum);
    ASSERT_EQ(lefts.threads[thread], left);
    ASSERT_EQ(rights.threads[thread], right);
  }
}

TEST(Fragments, MatchTheManual) {
  for (const Target &target : allTargets())
    forSeeds(100, [&](Generator &random) { checkFragments(target, random); });
}

/// The manual's canonical layouts ("Strides") give the address, before the swizzle, from which an
/// instruction reads each element. `index` runs along M or N.
int64_t descriptorOffset(const MatrixDescriptor &descriptor, int64_t panelBytes,
                         int64_t elementBytes, int64_t index, int64_t k) {
  if (!descriptor.transposed)
    return index / 8 * descriptor.strideBytes + index % 8 * panelBytes + k * elementBytes;
  const int64_t along = index * elementBytes;
  return along / panelBytes * descriptor.leadingBytes + along % panelBytes +
         k / 8 * descriptor.strideBytes + k % 8 * panelBytes;
}

TEST(Fragments, DescriptorsReachEachElementOfAnOperandReadInPlace) {
  int plain = 0, transposed = 0;
  forSeeds(600, [&](Generator &random) {
    const int64_t bytes = random.oneOf({1, 2, 2, 4}), stepDepth = kMmaStepBytes / bytes;
    const int64_t extent = random.oneOf({8, 16, 24, 32, 64, 80, 96, 128, 176});
    const auto depthDim = static_cast<int>(random.below(2));
    Shape shape(2, extent * random.oneOf({1, 2, 4}));
    shape[depthDim] = stepDepth * random.oneOf({1, 2, 3, 4, 8});
    const auto memory = SharedLayout::forTile(shape, static_cast<int>(8 * bytes),
                                              static_cast<int>(random.below(2)));
    if (!readsInPlace(memory, depthDim, extent)) return;
    const MatrixDescriptor descriptor = describeOperand(memory, depthDim);
    ++(descriptor.transposed ? transposed : plain);
    const auto byteOf = [&](int64_t index, int64_t k) {
      return bytes * (depthDim == 0 ? memory.offset({k, index}) : memory.offset({index, k}));
    };
    for (const Point &point : pointsOf({shape[1 - depthDim], shape[depthDim]})) {
      const int64_t index = point[0] % extent, k = point[1] % stepDepth;
      ASSERT_EQ(byteOf(point[0] - index, point[1] - k) +
                    descriptorOffset(descriptor, memory.panelBytes, bytes, index, k),
                byteOf(point[0], point[1]))
          << memory.str() << ", K is dim " << depthDim << ", extent " << extent;
    }
  });
  EXPECT_GT(plain, 100);
  EXPECT_GT(transposed, 50);
}

} // namespace
} // namespace tkc::oracle
