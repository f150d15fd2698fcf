// The host runtime's reasoning about tensors, which launchers and `tkc run` share.
#include "tk/arguments.h"
#include "tk/choice.h"
#include "tk/tensor_map.h"

#include <gmock/gmock.h>

#include <random>
#include <set>

namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using tk::Geometry;

constexpr uint64_t kBase = 1 << 20;

Geometry tensor(int bits, std::vector<int64_t> shape, std::vector<int64_t> strides = {},
                uint64_t address = kBase) {
  Geometry made{"t", address, bits, static_cast<int>(shape.size())};
  std::copy(shape.begin(), shape.end(), made.shape);
  std::copy(strides.begin(), strides.end(), made.strides);
  if (strides.empty()) made.make_contiguous();
  return made;
}

/// The address of each byte of each element.
std::multiset<uint64_t> bytesOf(const Geometry &of) {
  std::vector<uint64_t> elements = {of.address};
  for (int axis = 0; axis < of.rank; ++axis)
    for (const uint64_t start : std::exchange(elements, {}))
      for (int64_t i = 0; i < of.shape[axis]; ++i)
        elements.push_back(start + i * of.strides[axis] * (of.bits / 8));
  std::multiset<uint64_t> bytes;
  for (const uint64_t element : elements)
    for (int byte = 0; byte < of.bits / 8; ++byte) bytes.insert(element + byte);
  return bytes;
}

Geometry randomTensor(std::mt19937 &random) {
  auto between = [&](int low, int high) { return low + int(random() % (high - low + 1)); };
  const int bytes = 1 << between(0, 2);
  std::vector<int64_t> shape(between(1, 3)), strides(shape.size());
  for (int64_t &extent : shape) extent = between(0, 20) == 0 ? 0 : between(1, 4);
  for (int64_t &stride : strides) stride = between(-9, 12);
  return tensor(8 * bytes, shape, strides, kBase + bytes * between(0, 12));
}

TEST(Overlap, AgreesWithListingEveryByte) {
  std::mt19937 random(1);
  int selfOverlaps = 0, overlaps = 0;
  constexpr int kTrials = 4000;
  for (int trial = 0; trial < kTrials; ++trial) {
    const Geometry a = randomTensor(random), b = randomTensor(random);
    const std::multiset<uint64_t> ofA = bytesOf(a), ofB = bytesOf(b);
    const bool repeats = std::adjacent_find(ofA.begin(), ofA.end()) != ofA.end();
    const bool shares =
        std::any_of(ofA.begin(), ofA.end(), [&](auto x) { return ofB.contains(x); });
    ASSERT_EQ(overlaps_itself(a), repeats) << "trial " << trial;
    ASSERT_EQ(overlap(a, b), shares) << "trial " << trial;
    selfOverlaps += repeats;
    overlaps += shares;
  }
  for (const int count : {selfOverlaps, overlaps}) {
    EXPECT_GT(count, kTrials / 10);
    EXPECT_LT(count, kTrials * 9 / 10);
  }
}

TEST(Overlap, LargeInterleavedSlicesAreDisjoint) {
  const int64_t tokens = 1 << 20, heads = 32, width = 128;
  auto slice = [&](int64_t elements) {
    return tensor(16, {8, heads, tokens, width},
                  {tokens * 3 * heads * width, width, 3 * heads * width, 1}, kBase + 2 * elements);
  };
  EXPECT_FALSE(overlaps_itself(slice(0)));
  EXPECT_FALSE(overlap(slice(0), slice(heads * width)));
  EXPECT_FALSE(overlap(slice(2 * heads * width), slice(0)));
  EXPECT_TRUE(overlap(slice(0), slice(heads * width - 1)));
}

TEST(Overlap, PaddingAndHalfBytesCount) {
  Geometry scales = tensor(8, {3, 5});
  scales.blocked = true;
  EXPECT_EQ(scales.make_contiguous(), 128 * 8);
  EXPECT_TRUE(overlap(scales, tensor(8, {1}, {}, kBase + 1023)));
  EXPECT_FALSE(overlap(scales, tensor(8, {1}, {}, kBase + 1024)));
  EXPECT_TRUE(overlap(tensor(4, {2, 5}), tensor(8, {1}, {}, kBase + 5)));
  EXPECT_FALSE(overlap(tensor(4, {2, 5}), tensor(8, {1}, {}, kBase + 6)));
}

TEST(Overlap, OnlyWrittenTensorsAreRefused) {
  Geometry a = tensor(32, {4, 4}, {0, 1}), b = tensor(32, {4});
  b.name = "b";
  EXPECT_TRUE(tk::check_disjoint({&a, &b}));
  b.written = true;
  EXPECT_STREQ(tk::check_disjoint({&a, &b}).message(), "`b` is written, but it overlaps `t`");
  a.written = true;
  EXPECT_THAT(tk::check_disjoint({&a}).message(), HasSubstr("strides make elements share memory"));
}

TEST(Facts, UnitAxis) {
  EXPECT_EQ(unit_axis(tensor(16, {8, 8})), 1);
  EXPECT_EQ(unit_axis(tensor(16, {8, 8}, {1, 8})), 0);
  EXPECT_EQ(unit_axis(tensor(16, {8, 8}, {16, 2})), -1);
  EXPECT_EQ(unit_axis(tensor(16, {8, 1}, {1, 77})), 0);
  EXPECT_EQ(unit_axis(tensor(16, {8, 1}, {5, 77})), 1);
}

TEST(Facts, Alignment) {
  EXPECT_TRUE(is_aligned(tensor(16, {3, 8}), 1));
  EXPECT_TRUE(is_aligned(tensor(16, {1, 8}, {3, 1}), 1));
  EXPECT_TRUE(is_aligned(tensor(16, {0, 8}, {3, 5}, 0), 1));
  EXPECT_TRUE(is_aligned(tensor(4, {3, 32}), 1));
  EXPECT_FALSE(is_aligned(tensor(4, {3, 16}), 1));
  EXPECT_FALSE(is_aligned(tensor(16, {0, 7}), 1)); // A kernel may rely on the extent's divisor.
  EXPECT_FALSE(is_aligned(tensor(16, {3, 7}, {8, 1}), 1));
  EXPECT_FALSE(is_aligned(tensor(16, {3, 8}, {12, 1}), 1));
  EXPECT_FALSE(is_aligned(tensor(16, {3, 8}, {-8, 1}), 1));
  EXPECT_FALSE(is_aligned(tensor(16, {3, 8}, {int64_t{1} << 39, 1}), 1));
  EXPECT_FALSE(is_aligned(tensor(16, {3, 8}, {}, kBase + 8), 1));
  EXPECT_FALSE(is_aligned(tensor(16, {8, 8}), 0));
}

TEST(Facts, TensorsThatNoKernelCanAddress) {
  auto refusal = [](const Geometry &of) { return std::string(check_addressable(of).message()); };
  const int64_t most = tk::kMaxExtent;
  EXPECT_EQ(refusal(tensor(32, {0, 4}, {}, 0)), "");
  EXPECT_EQ(refusal(tensor(32, {1, most}, {INT64_MIN, 1})), "");
  EXPECT_THAT(refusal(tensor(32, {4}, {}, 0)), HasSubstr("null pointer"));
  EXPECT_THAT(refusal(tensor(32, {4}, {}, kBase + 2)), HasSubstr("4-byte elements"));
  EXPECT_THAT(refusal(tensor(32, {-1}, {1})), HasSubstr("has extent -1"));
  EXPECT_THAT(refusal(tensor(32, {most + 1})), HasSubstr("an extent is from 0 to 2146435072"));
  EXPECT_THAT(refusal(tensor(32, {2}, {INT64_MIN})), HasSubstr("beyond any memory"));
  EXPECT_THAT(refusal(tensor(64, {most, most, most})), HasSubstr("beyond any memory"));
  EXPECT_THAT(refusal(tensor(4, {4, 4}, {5, 1})), HasSubstr("two elements a byte"));
}

TEST(TensorMap, ListsAxesInnermostFirst) {
  const tk::MapDescription map =
      describe_map(tensor(16, {1, 72, 40}, {3, 1, 80}),
                   {CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, 3, {1, 2, 0}, {64, 8, 1}, 128}, 0);
  EXPECT_EQ(map.rank, 3U);
  EXPECT_EQ(map.address, kBase);
  EXPECT_EQ(map.swizzle, CU_TENSOR_MAP_SWIZZLE_128B);
  EXPECT_THAT(map.extents, ElementsAre(72, 40, 1, 0, 0));
  EXPECT_THAT(map.stride_bytes, ElementsAre(160, 16, 0, 0)); // Not the 6 of the unit extent.
  EXPECT_THAT(map.box, ElementsAre(64, 8, 1, 0, 0));
}

TEST(TensorMap, PacksHalfBytes) {
  const auto map = describe_map(tensor(4, {5, 256}),
                                {CU_TENSOR_MAP_DATA_TYPE_UINT8, 2, {1, 0}, {128, 8}, 64}, 0);
  EXPECT_THAT(map.extents, ElementsAre(128, 5, 0, 0, 0));
  EXPECT_THAT(map.box, ElementsAre(64, 8, 0, 0, 0));
  EXPECT_EQ(map.stride_bytes[0], 128U);
}

TEST(TensorMap, AnEmptyTensorShowsTheSpareBuffer) {
  const auto map = describe_map(tensor(16, {9, 0}, {0, 1}, 0),
                                {CU_TENSOR_MAP_DATA_TYPE_FLOAT16, 2, {1, 0}, {64, 8}, 0}, 4096);
  EXPECT_EQ(map.address, 4096U);
  EXPECT_THAT(map.extents, ElementsAre(1, 1, 0, 0, 0));
}

TEST(TensorMap, TheRaggedStridesCancel) {
  for (const int64_t stride : {int64_t{0}, int64_t{64}, int64_t{1} << 35}) {
    const auto map = describe_map(tensor(16, {100, 64}, {stride, 1}),
                                  {CU_TENSOR_MAP_DATA_TYPE_FLOAT16, 2, {1, 0}, {64, 8}, 128, 1}, 0);
    EXPECT_THAT(map.extents, ElementsAre(64, 1 << 30, INT32_MAX, INT32_MAX, 0));
    EXPECT_EQ(map.stride_bytes[1], map.stride_bytes[0]);
    EXPECT_EQ((map.stride_bytes[0] + map.stride_bytes[2]) << 30, 0U);
    EXPECT_LT(map.stride_bytes[2], uint64_t{1} << 40);
  }
  EXPECT_FALSE(check_ragged_extent(tensor(16, {(1 << 30) + 1, 64}), 0));
}

/// Whether bit 85 survives, of a driver that sets every bit. No other may change.
bool keepsSizeBit(int capability, const Geometry &of, int ragged = -1) {
  const tk::MapEncoder setAll = [](CUtensorMap *map, auto...) {
    std::memset(map, 0xFF, sizeof *map);
    return CUDA_SUCCESS;
  };
  CUtensorMap encoded{};
  encode_map(
      setAll, capability,
      describe_map(of, {CU_TENSOR_MAP_DATA_TYPE_FLOAT16, 2, {1, 0}, {64, 8}, 128, ragged}, kBase),
      encoded);
  std::array<uint64_t, 16> words{};
  std::memcpy(words.data(), &encoded, sizeof words);
  const bool kept = (words[1] >> 21 & 1) != 0;
  words[1] |= 1 << 21;
  EXPECT_THAT(words, testing::Each(UINT64_MAX));
  return kept;
}

TEST(TensorMap, BlackwellIsToldOfASmallTensorByItsRealFootprint) {
  for (const int capability : {100, 103, 110, 120}) {
    EXPECT_FALSE(keepsSizeBit(capability, tensor(16, {512, 64}, {128, 1})));
    EXPECT_TRUE(keepsSizeBit(capability, tensor(16, {513, 64}, {128, 1})));
    EXPECT_TRUE(keepsSizeBit(capability, tensor(16, {1024, 64})));
    EXPECT_FALSE(keepsSizeBit(capability, tensor(16, {1 << 20, 64}, {0, 1})));
    EXPECT_FALSE(keepsSizeBit(capability, tensor(16, {100, 64}), /*ragged=*/1));
    EXPECT_FALSE(keepsSizeBit(capability, tensor(16, {1 << 20, 0}, {64, 1})));
  }
  EXPECT_TRUE(keepsSizeBit(90, tensor(16, {512, 64}, {128, 1})));
}

TEST(Choice, ALaterOneMustWinByATenth) {
  EXPECT_TRUE(tk::beats(90, 100));
  EXPECT_FALSE(tk::beats(95, 100));
  EXPECT_FALSE(tk::beats(0, 100));
  EXPECT_FALSE(tk::beats(5, 0));
}

} // namespace
