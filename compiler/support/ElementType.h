// The element types of the language.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace tkc {

// clang-format off
enum class ElementType : uint8_t {
  F32, TF32, F16, BF16,
  E4M3, E5M2, E2M1, E8M0,
  I4, U4,
  I8, U8, I16, U16, I32, U32, I64, U64,
  Bool,
};
// clang-format on

/// The spelling in .tk source.
std::string_view name(ElementType type);
std::optional<ElementType> parseElementType(std::string_view text);

/// Bits in memory. `bool` takes 8, and `tf32` 32.
int bitWidth(ElementType type);

/// True for the floats among the storage types too.
constexpr bool isFloat(ElementType type) { return type <= ElementType::E8M0; }
/// Whether the type has no arithmetic of its own.
constexpr bool isStorage(ElementType type) {
  return type >= ElementType::E4M3 && type <= ElementType::U4;
}
/// Whether a tensor holds two elements in each byte.
constexpr bool isHalfByte(ElementType type) {
  return type == ElementType::E2M1 || type == ElementType::I4 || type == ElementType::U4;
}
/// `f16` or `bf16`.
constexpr bool isHalfFloat(ElementType type) {
  return type == ElementType::F16 || type == ElementType::BF16;
}
/// False for `bool`.
constexpr bool isInteger(ElementType type) {
  return type >= ElementType::I4 && type <= ElementType::U64;
}
constexpr bool isSigned(ElementType type) {
  return type == ElementType::I4 || type == ElementType::I8 || type == ElementType::I16 ||
         type == ElementType::I32 || type == ElementType::I64;
}

} // namespace tkc
