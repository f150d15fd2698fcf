// The page's pictures, as inline SVG that its style sheet colours.
#pragma once

#include "explain/Report.h"

namespace tkc::explain {

std::string drawTimeline(const Timeline &timeline);
std::string drawUnits(const Cost &cost);
std::string drawMemory(const Memory &memory);
/// Which warp and lane hold each element, or which banks; empty if there is nothing to draw.
std::string drawLayout(const Tile &tile);

/// Any bytes, as the text of an element or the value of an attribute.
std::string escaped(std::string_view text);

} // namespace tkc::explain
