#include "ir/Type.h"

#include <fmt/format.h>

namespace tkc::ir {
namespace {

template <class T> bool samePointee(const std::shared_ptr<T> &a, const std::shared_ptr<T> &b) {
  return a == b || (a && b && *a == *b);
}

} // namespace

bool Type::operator==(const Type &other) const {
  return kind == other.kind && element == other.element && shape == other.shape &&
         samePointee(layout, other.layout) && samePointee(sharedLayout, other.sharedLayout);
}

std::string Type::str() const {
  if (kind == Kind::TensorMap) return "tensor_map";
  if (kind == Kind::Channel) return "channel";
  if (isSlot()) return kind == Kind::EmptySlot ? "empty_slot" : "full_slot";
  std::string text(name(element));
  if (isScalar()) return text;
  for (size_t i = 0; i < shape.size(); ++i)
    text += (i ? ", " : "[") + (shape[i] == kDynamic ? "?" : std::to_string(shape[i]));
  text += "]";
  if (isTensor()) return fmt::format("tensor<{}>", text);
  if (isTmem()) return fmt::format("tmem<{}>", text);
  if (isShared())
    return fmt::format("shared<{}, {}>", text,
                       sharedLayout->str() +
                           (sharedLayout->elementBits > bitWidth(element) ? " unpacked" : ""));
  return layout ? fmt::format("{}<{}>", text, layout->str()) : text;
}

} // namespace tkc::ir
