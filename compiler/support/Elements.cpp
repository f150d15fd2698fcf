#include "support/Elements.h"

#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <fmt/format.h>

namespace tkc {
namespace {

template <class T> Bits read(const void *array, int64_t position) {
  T value;
  std::memcpy(&value, static_cast<const std::byte *>(array) + position * sizeof(T), sizeof(T));
  return static_cast<Bits>(value);
}

template <class T> void write(void *array, int64_t position, Bits bits) {
  const auto value = static_cast<T>(bits);
  std::memcpy(static_cast<std::byte *>(array) + position * sizeof(T), &value, sizeof(T));
}

template <class From, class To, class Convert>
void map(const void *source, void *target, int64_t count, Convert convert) {
  const From *__restrict from = static_cast<const From *>(source);
  To *__restrict to = static_cast<To *>(target);
  for (int64_t i = 0; i < count; ++i) to[i] = static_cast<To>(convert(from[i]));
}

constexpr auto kSame = [](auto value) { return value; };
constexpr uint32_t kSign = 0x80000000, kInfinityBits = 0x7f800000;

uint32_t roundToBf16(uint32_t bits) {
  return (bits & ~kSign) > kInfinityBits ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

uint32_t roundToTf32(uint32_t bits) {
  return ((bits & ~kSign) > kInfinityBits ? ~kSign : bits + 0x1000) & ~0x1fffU;
}

uint32_t widenF16(uint32_t bits) {
  const uint32_t code = bits & 0x7fff;
  const uint32_t magnitude = code >= 0x7c00 ? code << 13 | kInfinityBits
                             : code >= 0x400
                                 ? (code << 13) + ((127 - 15) << 23)
                                 : std::bit_cast<uint32_t>(static_cast<float>(code) * 0x1p-24F);
  return (bits << 16 & kSign) | magnitude;
}

/// The f32 value of each code of a float that is a storage type.
const std::array<float, 256> &valuesOf(ElementType type) {
  constexpr auto kFirst = static_cast<size_t>(ElementType::E4M3);
  static const auto kTables = [] {
    std::array<std::array<float, 256>, 4> tables{};
    for (size_t i = 0; i < tables.size(); ++i)
      for (Bits code = 0; code < tables[i].size(); ++code)
        tables[i][code] = static_cast<float>(toDouble(code, static_cast<ElementType>(kFirst + i)));
    return tables;
  }();
  return kTables[static_cast<size_t>(type) - kFirst];
}

bool convertToF32(const void *source, ElementType from, void *target, int64_t count) {
  if (isStorage(from) && isFloat(from))
    map<uint8_t, float>(source, target, count,
                        [&values = valuesOf(from)](uint8_t code) { return values[code]; });
  else if (from == ElementType::BF16)
    map<uint16_t, uint32_t>(source, target, count, [](uint32_t bits) { return bits << 16; });
  else if (from == ElementType::F16)
    map<uint16_t, uint32_t>(source, target, count, widenF16);
  else if (from == ElementType::TF32)
    map<uint32_t, uint32_t>(source, target, count, kSame);
  else if (from == ElementType::I32)
    map<int32_t, float>(source, target, count, kSame);
  else
    return false;
  return true;
}

bool convertFromF32(const void *source, void *target, ElementType to, int64_t count) {
  const auto round = [to](float value) { return fromDouble(value, to); };
  if (to == ElementType::BF16)
    map<uint32_t, uint16_t>(source, target, count, roundToBf16);
  else if (to == ElementType::TF32)
    map<uint32_t, uint32_t>(source, target, count, roundToTf32);
  else if (to == ElementType::F16)
    map<float, uint16_t>(source, target, count, round);
  else if (isStorage(to))
    map<float, uint8_t>(source, target, count, round);
  else
    return false;
  return true;
}

template <class From> void wrapFrom(const void *source, void *target, int bytes, int64_t count) {
  switch (bytes) {
  case 1: return map<From, uint8_t>(source, target, count, kSame);
  case 2: return map<From, uint16_t>(source, target, count, kSame);
  case 4: return map<From, uint32_t>(source, target, count, kSame);
  default: return map<From, uint64_t>(source, target, count, kSame);
  }
}

void wrapIntegers(const void *source, ElementType from, void *target, int bytes, int64_t count) {
  switch (from) {
  case ElementType::I4:
  case ElementType::I8: return wrapFrom<int8_t>(source, target, bytes, count);
  case ElementType::I16: return wrapFrom<int16_t>(source, target, bytes, count);
  case ElementType::U16: return wrapFrom<uint16_t>(source, target, bytes, count);
  case ElementType::I32: return wrapFrom<int32_t>(source, target, bytes, count);
  case ElementType::U32: return wrapFrom<uint32_t>(source, target, bytes, count);
  case ElementType::I64:
  case ElementType::U64: return wrapFrom<uint64_t>(source, target, bytes, count);
  default: return wrapFrom<uint8_t>(source, target, bytes, count);
  }
}

} // namespace

Bits readElement(const void *array, int64_t position, ElementType type) {
  const bool extend = isSigned(type);
  switch (byteWidth(type)) {
  case 1: return extend ? read<int8_t>(array, position) : read<uint8_t>(array, position);
  case 2: return extend ? read<int16_t>(array, position) : read<uint16_t>(array, position);
  case 4: return extend ? read<int32_t>(array, position) : read<uint32_t>(array, position);
  default: return read<uint64_t>(array, position);
  }
}

void writeElement(void *array, int64_t position, ElementType type, Bits bits) {
  switch (byteWidth(type)) {
  case 1: return write<uint8_t>(array, position, bits);
  case 2: return write<uint16_t>(array, position, bits);
  case 4: return write<uint32_t>(array, position, bits);
  default: return write<uint64_t>(array, position, bits);
  }
}

void convertElements(const void *source, ElementType from, void *target, ElementType to,
                     int64_t count) {
  if (count == 0) return;
  if (from == to) {
    std::memcpy(target, source, count * byteWidth(from));
    return;
  }
  if (to == ElementType::F32 && convertToF32(source, from, target, count)) return;
  if (from == ElementType::F32 && convertFromF32(source, target, to, count)) return;
  if (!isFloat(from) && isInteger(to) && !isHalfByte(to))
    return wrapIntegers(source, from, target, byteWidth(to), count);
  for (int64_t i = 0; i < count; ++i)
    writeElement(target, i, to, convert(readElement(source, i, from), from, to));
}

std::string formatElement(Bits bits, ElementType type) {
  if (type == ElementType::Bool) return bits ? "True" : "False";
  if (!isFloat(type))
    return isSigned(type) ? std::to_string(static_cast<int64_t>(bits)) : std::to_string(bits);
  const auto value = static_cast<float>(toDouble(bits, type));
  if (std::isnan(value)) return "nan";
  const std::string text = fmt::format("{}", value);
  return text.find_first_of(".ef") == std::string::npos ? text + ".0" : text;
}

} // namespace tkc
