// Names from Python, Triton, PyTorch and C, each with its .tk spelling.
#pragma once

#include <string>
#include <string_view>

namespace tkc::check {

/// Each is empty if it has nothing to say.
std::string adviceForName(std::string_view name);
std::string adviceForMember(std::string_view member);
std::string adviceForKeyword(std::string_view keyword);
std::string adviceForHint(std::string_view hint);

/// Whether `name` is a library's usual alias, such as `tl` or `np`.
bool isForeignModule(std::string_view name);

} // namespace tkc::check
