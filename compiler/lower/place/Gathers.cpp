#include "lower/place/Gathers.h"

#include "analysis/AsyncLoads.h"
#include "layout/Algebra.h"
#include "lower/place/LayoutSolver.h"

namespace tkc::passes {
namespace {

using enum OpKind;

/// Each copy lies where its original does, so what a loop does not change stays outside it.
Value *rebuild(Value *value, const Layout &layout) {
  if (!value->type.isTile()) return value;
  while (value->definedBy(Convert)) value = value->def()->operand(0);
  ir::ValueMap map;
  Op *copy = Builder(value->def()).clone(*value->def(), map);
  copy->result()->type = value->type.withLayout(layout);
  const Layout needed = backward(*copy, layout).value_or(layout);
  for (size_t index = 0; index < copy->operands().size(); ++index)
    copy->setOperand(index, rebuild(copy->operand(index), needed));
  return copy->result();
}

/// Lanes take neighbouring runs of a row, and no run is taken twice.
Layout copyLayout(const GridContext &grid, const Op &load) {
  const int64_t width = gatherWidth(grid, load), warps = grid.schedule.fillingWarps();
  const int inner = grid.contiguousDim(load);
  Shape runs = ir::accessShape(load);
  runs[inner] /= width;
  const Layout layout =
      withRunFirst(inRuns(exclusive(coalesced(runs, inner, 1, warps)), inner, width), inner);
  Digits warp = layout.warp();
  // A loader's warps are numbered after the others.
  if (grid.schedule.hasLoader())
    warp.push_back(Digit::copies(ceilDiv(grid.target->maxWarpsPerCta, warps)));
  return {layout.rank(), layout.reg(), layout.lane(), warp};
}

} // namespace

void layOutGather(const GridContext &grid, Op &load) {
  if (!Access::of(load).gathers()) return;
  const Layout layout = copyLayout(grid, load);
  for (size_t index = 0; index < load.operands().size(); ++index)
    load.setOperand(index, rebuild(load.operand(index), layout));
}

} // namespace tkc::passes
