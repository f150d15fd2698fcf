// Finds a backward kernel that only repeats or transposes its gradient, as that of a sum does. A
// caller whose tensors have strides then need not run it.
//
//   grid b, m, n { dx[b, m, n] = dy[b, None, n] }   =>   the axes (0, none, 1) of dy
#include "grad/Derive.h"
#include "grad/Dims.h"

namespace tkc::grad {
namespace {

/// The load whose elements `tile` holds, if nothing but their places and their type has changed.
const Op *sourceOf(const Value *tile) {
  const Op *op = tile->def();
  while (op && llvm::is_contained({Broadcast, Permute, Reshape, Cast}, op->kind)) {
    if (op->is(Cast) &&
        !llvm::is_contained({ElementType::F32, tile->type.element}, op->result()->type.element))
      return nullptr; // It rounds on the way.
    op = op->operand(0)->def();
  }
  return op && op->is(Load) ? op : nullptr;
}

bool isPlain(const Access &access) {
  return !access.mask && access.tensor->type.element != ElementType::TF32 &&
         llvm::all_of(access.axes, [](const ir::AxisIndex &axis) {
           return !axis.windowed() && !axis.gathers();
         });
}

} // namespace

std::optional<Ints> axesOfView(const ir::Kernel &backward) {
  const std::vector<Op *> grids = gridsOf(backward);
  if (backward.parameters.size() != 2 || backward.parameters[1].initial || grids.size() != 1 ||
      grids[0]->parentOp() || writesIn(grids[0]->body()).size() != 1)
    return std::nullopt;
  const std::unique_ptr<ir::Kernel> copy = backward.clone(); // `Dims` changes its grid.
  const Op &grid = *gridsOf(*copy)[0], &store = *writesIn(grid.body())[0];
  // With no fill, the store reaches every element.
  const Op *load =
      store.is(Store) && store.parent() == &itemOf(grid) ? sourceOf(movedTile(store)) : nullptr;
  if (!load || !isPlain(Access::of(*load)) || !isPlain(Access::of(store))) return std::nullopt;

  const Dims dims(grid);
  const Access from = Access::of(*load), to = Access::of(store);
  const auto walked = [&](const Op &access, const ir::AxisIndex &axis) {
    return axis.dim < 0 ? std::nullopt : dims.of(movedTile(access), axis.dim);
  };
  Ints axes(to.axes.size(), -1);
  for (auto [source, own] : llvm::enumerate(from.axes)) {
    if (ir::constantInt(from.extent(source)) == 1 && ir::constantInt(own.index) == 0 &&
        !walked(*load, own))
      continue;
    const auto matches = [&](size_t axis) {
      return axes[axis] < 0 && to.axes[axis].index == own.index &&
             isSame(to.extent(axis), from.extent(source)) &&
             walked(store, to.axes[axis]) == walked(*load, own) &&
             (walked(*load, own) || own.dim < 0 || ir::accessShape(*load)[own.dim] == 1);
    };
    const auto all = llvm::seq(axes.size());
    const auto match = llvm::find_if(all, matches);
    if (match == all.end()) return std::nullopt;
    axes[*match] = static_cast<int64_t>(source);
  }
  return axes;
}

} // namespace tkc::grad
