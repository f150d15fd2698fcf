// Turns round a scatter with a step, as the gradient of a strided convolution is. Each phase of the
// tensor gets a grid, which sums only the taps that reach it.
//
//   grid l, r in range(3) {               grid l, r in range(1, 3, 2) { dx[2 * l] += f(l, r) }
//     dx[2 * l + r - 1] += f(l, r)   =>   grid l, r in range(0, 3, 2) {
//   }                                       dx[2 * l + 1] += f(l + 1 - r // 2, r)
//                                         }
#include "analysis/Walks.h"
#include "grad/Passes.h"
#include "grad/Points.h"

#include "llvm/ADT/Sequence.h"
#include "llvm/ADT/SmallSet.h"

namespace tkc::grad {
namespace {

/// Each one is a grid to compile.
constexpr int64_t kMostPhases = 9;

/// An axis whose index is `step * position + tap + offset`.
struct SteppedAxis {
  size_t axis;
  int64_t step, offset;
  size_t position, tap; ///< Among the variables.
};

std::optional<SteppedAxis> steppedAxis(const Points &points, const Op &write, size_t axis) {
  const std::optional<Walk> walk = walkOf(write, axis);
  if (!walk || walk->start.terms.size() != 2 || Access::of(write).axes[axis].windowed())
    return std::nullopt;
  std::optional<size_t> position, tap;
  for (auto [number, variable] : llvm::enumerate(points.inner)) {
    const int64_t stride = walk->start.terms.lookup(variable.index());
    if (stride == walk->step * walk->length && variable.size() == walk->length &&
        mayShift(points, write, variable))
      position = number;
    if (stride == 1 && variable.size() == 1 && ir::constantInt(variable.count())) tap = number;
  }
  if (!position || !tap) return std::nullopt;
  return SteppedAxis{axis, walk->step, walk->start.constant, *position, *tap};
}

/// None unless every axis that gathers is one, with variables of its own.
llvm::SmallVector<SteppedAxis> steppedAxes(Op &grid, size_t number) {
  auto [trial, kept] = Points::copyOf(grid, number);
  llvm::SmallVector<SteppedAxis> axes;
  llvm::SmallSet<size_t, 4> taken;
  int64_t phases = 1;
  for (auto [axis, index] : llvm::enumerate(Access::of(*kept[0]).axes)) {
    if (!index.gathers()) continue;
    const std::optional<SteppedAxis> stepped = steppedAxis(trial, *kept[0], axis);
    if (stepped) phases *= stepped->step;
    if (!stepped || phases > kMostPhases || !taken.insert(stepped->position).second ||
        !taken.insert(stepped->tap).second) {
      axes.clear();
      break;
    }
    axes.push_back(*stepped);
  }
  trial.discard();
  return axes;
}

void keepPhase(const Points &points, const Op &write, const SteppedAxis &along, int64_t phase) {
  const Variable position = points.inner[along.position], tap = points.inner[along.tap];
  const int64_t first = llvm::mod(phase - along.offset, along.step);
  Maths b = points.builder();
  const llvm::SmallVector<ir::Use> uses(tap.index()->uses());
  Value *kept = b.add(b.mul(tap.index(), along.step), first);
  for (const ir::Use use : uses) use.op->setOperand(use.index, kept);
  const int64_t taps = std::max<int64_t>(*ir::constantInt(tap.count()) - first, 0);
  tap.op->setOperand(0, b.i32(ceilDiv(taps, along.step)));
  movePosition(b, position, b.sub((phase - first - along.offset) / along.step, tap.index()));
  setRange(b, position, 0, b.apply(CeilDiv, {Access::of(write).extent(along.axis), along.step}));
}

bool splitWrite(Op &grid, size_t number) {
  const llvm::SmallVector<SteppedAxis> axes = steppedAxes(grid, number);
  if (axes.empty()) return false;
  int64_t phases = 1;
  for (const SteppedAxis &along : axes) phases *= along.step;
  for (int64_t phase = 0; phase < phases; ++phase) {
    auto [points, kept] = Points::copyOf(grid, number);
    int64_t digits = phase;
    for (const SteppedAxis &along : axes) {
      keepPhase(points, *kept[0], along, digits % along.step);
      digits /= along.step;
    }
    points.cancelTerms();
    std::swap(points.outer, points.inner);
    points.rebuild();
  }
  return true;
}

} // namespace

void splitPhases(ir::Kernel &kernel) {
  for (Op *grid : gridsOf(kernel)) {
    if (!holdsProduct(*grid) || !isFreeToReorder(*grid)) continue;
    const std::vector<Op *> writes = writesIn(grid->body());
    for (const size_t number : llvm::reverse(llvm::seq(writes.size()))) {
      Op &write = *writes[number];
      if (write.is(Atomic) && write.parent() == &itemOf(*grid) && Access::of(write).gathers() &&
          splitWrite(*grid, number))
        write.erase();
    }
  }
}

} // namespace tkc::grad
