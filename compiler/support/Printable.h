// Source text that is safe to show.
#pragma once

#include <string>
#include <string_view>

namespace tkc {

/// Tabs become spaces. Control characters, and bytes that are not UTF-8, become U+FFFD.
std::string printable(std::string_view text);

} // namespace tkc
