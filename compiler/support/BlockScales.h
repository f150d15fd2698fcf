// What the scales of `scaled` mean.
#pragma once

#include "support/ElementType.h"

namespace tkc {

/// NVFP4's scales have no sign, and Blackwell's instruction ignores that bit.
constexpr bool scalesAreUnsigned(ElementType elements, ElementType scales) {
  return elements == ElementType::E2M1 && scales == ElementType::E4M3;
}

} // namespace tkc
