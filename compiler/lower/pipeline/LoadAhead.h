#pragma once

#include <cstdint>

namespace tkc::passes {

/// The most iterations that a loader runs ahead of an exit that it cannot foresee. Their loads are
/// wasted when the exit comes, and three of them cover the latency of memory.
constexpr int64_t kMaxSpeculation = 3;

} // namespace tkc::passes
