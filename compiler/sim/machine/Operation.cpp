#include "sim/machine/Operation.h"

#include <fmt/format.h>

namespace tkc::sim {

std::string Operation::blockName(Dim3 block) const {
  if (launch.grid.y == 1 && launch.grid.z == 1) return fmt::format("block {}", block.x);
  return fmt::format("block ({}, {}, {})", block.x, block.y, block.z);
}

std::string Operation::actor(Dim3 block, unsigned warp) const {
  if (!kernel) return fmt::format("{} on GPU {}", byte ? "a fill" : "the caller", gpu);
  std::string plain = fmt::format("warp {} of {}", warp, blockName(block));
  if (isQueued) plain += fmt::format(" of `{}` on GPU {}", launch.symbol, gpu);
  for (const ptx::NamedRange &role : kernel->function->roles)
    if (role.contains(warp)) return fmt::format("role `{}` ({})", role.name, plain);
  return plain;
}

} // namespace tkc::sim
