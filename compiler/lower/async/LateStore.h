// An item's last store can wait in registers, and leave under the next item's first loop.
#pragma once

#include "analysis/GridContext.h"

namespace tkc::passes {

struct LateStore {
  Op *store, *loop;
};

/// The item's only TMA store, if it follows a first loop whose MMAs run on by
/// themselves.
std::optional<LateStore> findLateStore(const Block &item);

} // namespace tkc::passes
