#include "support/ElementType.h"

#include <array>

namespace tkc {
namespace {

struct Row {
  std::string_view name;
  int bits;
};

// clang-format off
constexpr std::array<Row, 19> kTypes = {{
    {"f32", 32}, {"tf32", 32}, {"f16", 16}, {"bf16", 16},
    {"e4m3", 8}, {"e5m2", 8}, {"e2m1", 4}, {"e8m0", 8},
    {"i4", 4}, {"u4", 4},
    {"i8", 8}, {"u8", 8}, {"i16", 16}, {"u16", 16}, {"i32", 32}, {"u32", 32}, {"i64", 64}, {"u64", 64},
    {"bool", 8},
}};
// clang-format on

} // namespace

std::string_view name(ElementType type) { return kTypes[static_cast<size_t>(type)].name; }

int bitWidth(ElementType type) { return kTypes[static_cast<size_t>(type)].bits; }

std::optional<ElementType> parseElementType(std::string_view text) {
  for (size_t i = 0; i < kTypes.size(); ++i)
    if (kTypes[i].name == text) return static_cast<ElementType>(i);
  return std::nullopt;
}

} // namespace tkc
