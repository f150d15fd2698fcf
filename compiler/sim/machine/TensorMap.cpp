#include "sim/machine/TensorMap.h"

#include <algorithm>
#include <cstring>
#include <fmt/format.h>

namespace tkc::sim {
namespace {

struct Encoded {
  static constexpr uint64_t expectedTag = 0x70616d6d69736b74;

  uint64_t tag = expectedTag;
  /// Programs clear bit 85 of a map for Blackwell, so this word holds nothing.
  uint64_t ignored = 0;
  Address base = 0;
  std::array<uint64_t, 4> strideBytes = {};
  std::array<uint64_t, 5> extents = {};
  std::array<uint16_t, 5> box = {}, elementStrides = {};
  uint8_t type = 0, rank = 0, swizzle = 0, fillWithNaN = 0;
};
static_assert(sizeof(Encoded) <= sizeof(TensorMap));

constexpr Type elementTypes[] = {{Type::Unsigned, 8}, {Type::Unsigned, 16}, {Type::Unsigned, 32},
                                 {Type::Signed, 32},  {Type::Unsigned, 64}, {Type::Signed, 64},
                                 {Type::F16, 16},     {Type::F32, 32},      {Type::F64, 64},
                                 {Type::BF16, 16},    {Type::F32, 32},      {Type::F32, 32},
                                 {Type::F32, 32},     {Type::Unsigned, 4},  {Type::Unsigned, 4}};

uint32_t spanOf(const TensorMapSpec &spec) { return std::min(16U << unsigned(spec.swizzle), 128U); }

std::string brokenPaddingRule(const TensorMapSpec &spec) {
  if (spec.box[0] != 128 || spec.extents[0] % 128)
    return "padded 4-bit elements need a box of 128, and rows of a multiple of 128";
  uint64_t offsets = spec.base;
  for (uint32_t axis = 1; axis < spec.rank; ++axis) offsets |= spec.strideBytes[axis - 1];
  if (offsets % 32)
    return "padded 4-bit elements need a base and strides of a multiple of 32 bytes";
  if (spanOf(spec) == 32 || spanOf(spec) == 64)
    return "padded 4-bit elements need the 128-byte swizzle, or none";
  return {};
}

/// Empty if the driver accepts the map.
std::string brokenRule(const TensorMapSpec &spec) {
  constexpr uint64_t mostBoxBytes = 228 << 10;
  if (spec.rank < 1 || spec.rank > 5) return fmt::format("its rank is {}, not 1 to 5", spec.rank);
  if (size_t(spec.type) >= std::size(elementTypes)) return "its element type is unknown";
  if (spec.swizzle > TensorMapSpec::Swizzle::Bytes128Atom32) return "its swizzle is unknown";
  if (spec.base % 16) return "its base is not a multiple of 16 bytes";
  const Type type = elementTypes[size_t(spec.type)];
  if (spec.fillWithNaN && !type.isFloat()) return "integers cannot be filled with NaN";
  uint64_t boxBits = type.bits;
  for (uint32_t axis = 0; axis < spec.rank; ++axis) {
    if (spec.extents[axis] < 1 || spec.extents[axis] > uint64_t{1} << 32)
      return fmt::format("axis {} has {} elements, not 1 to 2^32", axis, spec.extents[axis]);
    if (spec.box[axis] < 1 || spec.box[axis] > 256)
      return fmt::format("its box has {} elements on axis {}, not 1 to 256", spec.box[axis], axis);
    if (spec.elementStrides[axis] < 1 || spec.elementStrides[axis] > 8)
      return fmt::format("axis {} steps by {} elements, not 1 to 8", axis,
                         spec.elementStrides[axis]);
    if (axis > 0 && (spec.strideBytes[axis - 1] % 16 || spec.strideBytes[axis - 1] >> 40))
      return fmt::format("axis {} has a stride of {} bytes, not a multiple of 16 below 2^40", axis,
                         spec.strideBytes[axis - 1]);
    boxBits *= (spec.box[axis] - 1) / (axis ? spec.elementStrides[axis] : 1) + 1;
  }
  if (type.bits == 4 && (spec.extents[0] % 2 || spec.box[0] % 2))
    return "a row has an odd number of 4-bit elements";
  const uint64_t boxBytes = boxBits / 8;
  const uint32_t rowBytes = spec.box[0] * type.bits / 8, span = spanOf(spec);
  if (rowBytes % 16)
    return fmt::format("a row of its box has {} bytes, not a multiple of 16", rowBytes);
  if (span > 16 && rowBytes > span)
    return fmt::format("a row of its box has {} bytes, more than the swizzle's {}", rowBytes, span);
  if (boxBytes > mostBoxBytes) return fmt::format("its box of {} bytes fits no SM", boxBytes);
  return spec.type == TensorMapSpec::Type::U4Padded ? brokenPaddingRule(spec) : "";
}

} // namespace

Result<TensorMap> encodeTensorMap(const TensorMapSpec &spec) {
  if (const std::string rule = brokenRule(spec); !rule.empty())
    return Fault{"bad-tensor-map", "the driver would refuse this tensor map: " + rule};
  Encoded encoded{.base = spec.base,
                  .strideBytes = spec.strideBytes,
                  .extents = spec.extents,
                  .type = uint8_t(spec.type),
                  .rank = uint8_t(spec.rank),
                  .swizzle = uint8_t(spec.swizzle),
                  .fillWithNaN = spec.fillWithNaN};
  std::ranges::copy(spec.box, encoded.box.begin());
  std::ranges::copy(spec.elementStrides, encoded.elementStrides.begin());
  TensorMap map = {};
  std::memcpy(map.data(), &encoded, sizeof(encoded));
  return map;
}

std::optional<TensorMapSpec> decodeTensorMap(const uint8_t *bytes) {
  Encoded encoded;
  std::memcpy(&encoded, bytes, sizeof(encoded));
  TensorMapSpec spec{.type = TensorMapSpec::Type(encoded.type),
                     .rank = encoded.rank,
                     .base = encoded.base,
                     .extents = encoded.extents,
                     .strideBytes = encoded.strideBytes,
                     .swizzle = TensorMapSpec::Swizzle(encoded.swizzle),
                     .fillWithNaN = encoded.fillWithNaN != 0};
  std::ranges::copy(encoded.box, spec.box.begin());
  std::ranges::copy(encoded.elementStrides, spec.elementStrides.begin());
  if (encoded.tag != Encoded::expectedTag || !brokenRule(spec).empty()) return std::nullopt;
  return spec;
}

Box::Box(const TensorMapSpec &map, std::array<int32_t, 5> corner) : map(map), corner(corner) {
  for (uint32_t axis = 1; axis < map.rank; ++axis)
    rows *= steps[axis] = (map.box[axis] - 1) / map.elementStrides[axis] + 1;
}

Type Box::elementType() const { return elementTypes[size_t(map.type)]; }

uint32_t Box::swizzled(uint32_t address) const {
  return swizzle(address, spanOf(map), 0,
                 map.swizzle == TensorMapSpec::Swizzle::Bytes128Atom32 ? 32 : 16);
}

uint32_t Box::pitch() const { return std::max(rowBytes() << isPadded(), spanOf(map)); }

bool Box::forRows(llvm::function_ref<bool(const Row &)> visit) const {
  const int64_t bits = elementType().bits, length = map.box[0];
  const int64_t begin = std::clamp<int64_t>(-int64_t{corner[0]}, 0, length);
  const int64_t end = std::clamp<int64_t>(int64_t(map.extents[0]) - corner[0], begin, length);
  for (uint32_t number = 0; number < rows; ++number) {
    // The address wraps at 2^64, as on the card; views of a ragged length rely on it.
    Row row{number * pitch(), uint32_t(begin * bits / 8), uint32_t(end * bits / 8),
            map.base + (corner[0] + begin) * bits / 8};
    for (uint32_t axis = 1, rest = number; axis < map.rank; rest /= steps[axis++]) {
      const int64_t index = corner[axis] + int64_t{rest % steps[axis]} * map.elementStrides[axis];
      if (uint64_t(index) >= map.extents[axis]) row.end = row.begin;
      row.address += uint64_t(index) * map.strideBytes[axis - 1];
    }
    if (!visit(row)) return false;
  }
  return true;
}

} // namespace tkc::sim
