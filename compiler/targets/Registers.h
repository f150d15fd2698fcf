// How every supported GPU hands out registers.
#pragma once

#include <cstdint>

namespace tkc {

/// A thread's registers come in multiples of this.
constexpr int64_t kRegisterUnit = 8;
/// The warps that run a wgmma, or that move registers (setmaxnreg), together.
constexpr int64_t kWarpgroup = 4;

} // namespace tkc
