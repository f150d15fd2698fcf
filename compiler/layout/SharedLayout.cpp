#include "layout/SharedLayout.h"

#include "llvm/ADT/StringRef.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace tkc {
namespace {

constexpr int kSwizzleRows = 8;

std::optional<Ints> parseField(llvm::StringRef &text, llvm::StringRef field) {
  constexpr int64_t kMaxNumber = 1 << 20;
  text = text.ltrim();
  if (!text.consume_front(field) || !text.consume_front("[")) return std::nullopt;
  Ints numbers;
  while (!(text = text.ltrim()).consume_front("]")) {
    int64_t &number = numbers.emplace_back();
    if (text.consumeInteger(10, number) || number < 0 || number > kMaxNumber) return std::nullopt;
  }
  return numbers;
}

} // namespace

SharedLayout SharedLayout::forTile(Shape shape, int elementBits, int inner, int maxPanelBytes) {
  SharedLayout layout{std::move(shape), elementBits, inner};
  if (layout.rows() < kSwizzleRows) return layout;
  for (int bytes = maxPanelBytes; bytes >= 32 && !layout.swizzled(); bytes /= 2)
    if (layout.shape[inner] * elementBits % (int64_t{bytes} * 8) == 0) layout.panelBytes = bytes;
  return layout;
}

int64_t SharedLayout::panelWidth() const {
  return swizzled() ? panelBytes * 8 / elementBits : shape[inner];
}

int64_t SharedLayout::rowStride(int dim) const {
  int64_t stride = 1;
  for (int later = dim + 1; later < static_cast<int>(shape.size()); ++later)
    if (later != inner) stride *= shape[later];
  return stride;
}

int64_t SharedLayout::panelStride() const {
  return (swizzled() ? roundUp(rows(), kSwizzleRows) : rows()) * panelWidth();
}

int64_t SharedLayout::bytes() const { return ceilDiv(panels() * panelStride() * elementBits, 8); }

int64_t SharedLayout::alignment() const { return swizzled() ? kSwizzleRows * panelBytes : 128; }

int64_t SharedLayout::offset(llvm::ArrayRef<int64_t> coordinate) const {
  const int64_t width = panelWidth();
  int64_t total = coordinate[inner] % width + coordinate[inner] / width * panelStride();
  for (int dim = 0; dim < static_cast<int>(shape.size()); ++dim)
    if (dim != inner) total += coordinate[dim] * rowStride(dim) * width;
  return total;
}

int64_t SharedLayout::swizzle(int64_t byteOffset) const {
  return swizzled() ? byteOffset ^ (byteOffset >> 7 & (panelBytes / 16 - 1)) << 4 : byteOffset;
}

std::string SharedLayout::str() const {
  return fmt::format("of[{}] inner[{}] panel[{}]", fmt::join(shape, " "), inner, panelBytes);
}

std::optional<SharedLayout> SharedLayout::parse(std::string_view text, int elementBits) {
  llvm::StringRef rest = text;
  const std::optional<Ints> shape = parseField(rest, "of"), inner = parseField(rest, "inner"),
                            panel = parseField(rest, "panel");
  if (!shape || !inner || !panel || !rest.trim().empty() || inner->size() != 1 ||
      panel->size() != 1 || inner->front() >= static_cast<int64_t>(shape->size()) ||
      llvm::is_contained(*shape, 0) || !llvm::is_contained({0, 32, 64, 128}, panel->front()))
    return std::nullopt;
  return SharedLayout{*shape, elementBits, static_cast<int>(inner->front()),
                      static_cast<int>(panel->front())};
}

} // namespace tkc
