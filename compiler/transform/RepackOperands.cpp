// Lets every tile that runs ahead be loaded by TMA or cp.async, whatever the caller's strides.
//
//   a: tensor<bf16[?, ?]>      =>   a: tensor<bf16[?, ?]> unit_axis 1 pitched repacked
//   %t = temp %M, %N                %t = temp %M, %N {pitched}
//
// The launcher copies a repacked parameter to the workspace if its layout does not suit. That moves
// the tensor twice more, but loading it element by element is seven times slower than memory.
//
// Needs: mmas, and loads marked read-only. Ensures: the grid itself does not change.
#include "analysis/AsyncLoads.h"
#include "analysis/Ranges.h"
#include "transform/Transforms.h"

namespace tkc::passes {
namespace {

using enum OpKind;

bool movesRows(const GridContext &grid, const Op &access) {
  const Type tile = Type::tile(access.operand(0)->type.element, ir::accessShape(access));
  return tile.isTile() && tileBytes(tile) > kSmallTileBytes &&
         tile.elements() > tile.shape[grid.contiguousDim(access)];
}

/// Whether the items between them are likely to read all of the tensor. One that picks from a large
/// table, by a gather or by a number that it is given, would copy far more than it reads.
bool sweepsTensor(const Origins &origins, const Op &load) {
  constexpr int64_t kFew = 8;
  const Access access = Access::of(load);
  for (auto [axis, extent] : llvm::zip(access.axes, access.tensor->type.shape)) {
    if (axis.gathers()) return false;
    if (axis.dim >= 0 || (extent != Type::kDynamic && extent <= kFew)) continue;
    const Op *loop = enclosingLoop(load);
    while (loop && enclosingLoop(*loop)) loop = enclosingLoop(*loop);
    if (!(origins.of(axis.index) & Origins::kVariables) && !(loop && loop->defines(axis.index)))
      return false;
  }
  return true;
}

void repackParameter(GridContext &grid, const Op &load) {
  const Access access = Access::of(load);
  ir::Parameter &parameter =
      grid.kernel->parameters[access.tensor->def()->integer(Attr::Parameter)];
  const int bits = bitWidth(parameter.type.element), unit = access.axisOf(grid.contiguousDim(load));
  if (parameter.repacked || parameter.direction != ir::Parameter::Direction::In ||
      parameter.blocked || parameter.across || bits < 8 || bits > 32 || unit < 0)
    return;
  if (parameter.facts.unitAxis != unit || !parameter.facts.aligned)
    parameter.facts = {.unitAxis = unit, .pitched = true};
  parameter.repacked = true;
}

} // namespace

void repackOperands(GridContext &grid) {
  if (!containsOp(grid.body(), Mma)) return;
  const Origins origins(grid);
  Diagnostics discarded;
  for (const Op *load : loadsToRunAhead(grid.reportingTo(discarded)))
    if (load->operand(0)->definedBy(Parameter) && movesRows(grid, *load) &&
        sweepsTensor(origins, *load))
      repackParameter(grid, *load);
  for (const Op *op : ir::collect(grid.body())) {
    Op *temp = ir::isAccess(*op) ? op->operand(0)->definedBy(Temp) : nullptr;
    if (temp && !temp->has(Attr::Across) && bitWidth(temp->result()->type.element) >= 8 &&
        !grid.facts(temp->result()).aligned && movesRows(grid, *op))
      temp->set(Attr::Pitched, 1);
  }
}

} // namespace tkc::passes
