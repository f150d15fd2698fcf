// The phrases that the text and the page share.
#pragma once

#include "explain/Report.h"

namespace tkc::explain {

/// A label, and its text. An empty label continues the row above.
using Rows = std::vector<std::pair<std::string, std::string>>;

Rows summarise(const Kernel &kernel);
Rows summarise(const Grid &grid);
/// What is said under a line of source, but for its hints.
Rows summarise(const Line &line);

/// The blanks that start every listed line of `file`.
size_t commonIndent(const Grid &grid, const SourceFile *file);
/// `with warps = 8, ctas = 1`; empty if there are none.
std::string spellHints(const Line &line);
/// Why the planner chose as those hints say. Hints with one reason share a row.
Rows spellReasons(const Line &line);
/// `file.tk:12`
std::string spellPlace(const Location &place);
std::string spellAmount(int64_t amount, const std::string &unit);
/// `the loop at line 16`, or `the item`.
std::string spellPart(const Cost &cost, const Grid &grid);
/// Its type without the layout.
std::string spellType(const Tile &tile);
std::string spellLayout(const Tile &tile);

} // namespace tkc::explain
