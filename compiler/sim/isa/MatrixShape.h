// The `.m16n8k16` modifier of a matrix instruction.
#pragma once

#include "sim/isa/Decoder.h"
#include "sim/machine/TensorCore.h"

namespace tkc::sim {

/// Takes the shape, whose rows must be as `prefix` says, and the types of D, A and B.
inline std::optional<Product::Form> takeProductForm(Decoder &d, llvm::StringRef prefix) {
  const auto [n, k] = d.takePrefixed(prefix).value_or("").split('k');
  Product::Form form{d.type(), d.type(), d.type()};
  form.saturates = d.take("satfinite");
  if (n.getAsInteger(10, form.n) || k.getAsInteger(10, form.k) || !form.isValid())
    return std::nullopt;
  return form;
}

} // namespace tkc::sim
