// The rule by which a `tune` choice is picked.
#pragma once

namespace tk {

/// Whether a later choice replaces the best so far, by their estimated times. The list is in the
/// author's order of preference, so it must win by 10%. A time of 0 is no estimate.
constexpr bool beats(double later, double best) { return later > 0 && later * 1.1 <= best; }

} // namespace tk
