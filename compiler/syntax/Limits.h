// The limits on a program's text.
#pragma once

#include <cstddef>

namespace tkc::syntax {

constexpr size_t kMaxSourceBytes = size_t{16} << 20;
constexpr size_t kMaxNesting = 256;
/// Of errors in one run; more would only scroll the first ones away.
constexpr size_t kMaxErrors = 50;

} // namespace tkc::syntax
