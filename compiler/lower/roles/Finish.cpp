// Cleans up after the other passes, and marks the integer arithmetic that cannot wrap, which the
// printer can then write plainly.
//
// Needs: nothing. Ensures: nothing more.
#include "analysis/Ranges.h"
#include "lower/Lowerings.h"
#include "transform/Transforms.h"

namespace tkc::passes {

void finish(GridContext &grid) {
  simplify(grid);
  markExact(grid.body());
}

} // namespace tkc::passes
