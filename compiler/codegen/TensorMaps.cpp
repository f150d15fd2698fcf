#include "codegen/TensorMaps.h"

#include "support/Diagnostics.h"

#include "llvm/ADT/STLExtras.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace tkc::codegen {
namespace {

std::pair<tk::MapElement, std::string_view> mapElement(ElementType element) {
  using enum tk::MapElement;
  switch (element) {
  case ElementType::F32: return {F32, "F32"};
  case ElementType::TF32: return {TF32, "TF32"};
  case ElementType::F16: return {F16, "F16"};
  case ElementType::BF16: return {BF16, "BF16"};
  case ElementType::I16:
  case ElementType::U16: return {U16, "U16"};
  case ElementType::I32: return {I32, "I32"};
  case ElementType::U32: return {U32, "U32"};
  case ElementType::I64: return {I64, "I64"};
  case ElementType::U64: return {U64, "U64"};
  default: return {U8, "U8"};
  }
}

} // namespace

tk::MapLayout mapLayout(const ir::Op &map) {
  const auto axes = map.integers(ir::Attr::Axes), box = map.integers(ir::Attr::Box);
  if (box.size() != axes.size() ||
      axes.size() + (map.has(ir::Attr::Ragged) ? 2 : 0) > tk::kMaxMapRank)
    internalError("a tensor map has too many axes");
  tk::MapLayout layout{};
  layout.element = mapElement(map.operand(0)->type.element).first;
  layout.rank = static_cast<int>(axes.size());
  llvm::copy(axes, layout.axes);
  llvm::copy(box, layout.box);
  layout.swizzle_bytes = static_cast<int>(map.integer(ir::Attr::Swizzle));
  layout.ragged = static_cast<int>(map.integer(ir::Attr::Ragged, -1));
  return layout;
}

std::string spellMapLayout(const ir::Op &map) {
  const tk::MapLayout layout = mapLayout(map);
  return fmt::format(
      "{{tk::MapElement::{}, {}, /*axes=*/{{{}}}, /*box=*/{{{}}}, /*swizzle=*/{}{}}}",
      mapElement(map.operand(0)->type.element).second, layout.rank,
      fmt::join(map.integers(ir::Attr::Axes), ", "), fmt::join(map.integers(ir::Attr::Box), ", "),
      layout.swizzle_bytes, layout.ragged < 0 ? "" : fmt::format(", /*ragged=*/{}", layout.ragged));
}

} // namespace tkc::codegen
