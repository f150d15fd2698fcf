// What the planner needs to know of `privatize-atomics`.
#pragma once

#include "analysis/GridContext.h"

namespace tkc::passes {

/// The scalars that say which part of its tensor an atomic may update.
Values placeOf(const Op &atomic);

/// The type in which a CTA holds its updates of a tensor of `element`.
inline ElementType privateType(ElementType element) {
  return isFloat(element) ? ElementType::F32 : element;
}

} // namespace tkc::passes
