// Lets every tile that runs ahead be loaded by TMA or cp.async, whatever the caller's strides.
//
//   a: tensor<bf16[?, ?]>      =>   a: tensor<bf16[?, ?]> unit_axis 1 pitched repacked
//   %t = temp %M, %N                %t = temp %M, %N {pitched}
//
// The launcher copies a repacked parameter to the workspace if its layout does not suit. That moves
// the tensor twice more, but loading it element by element is seven times slower than memory.
//
// TMA cannot start within 16 bytes, as the taps of a convolution over rows do. Such a tensor is
// laid out with another axis contiguous, and its taps then move across rows.
//
// Needs: mmas, and loads marked read-only. Ensures: only the order of a temp's axes may change.
#include "analysis/Affine.h"
#include "analysis/AsyncLoads.h"
#include "analysis/Ranges.h"
#include "analysis/Runs.h"
#include "ir/Mma.h"
#include "transform/Transforms.h"

#include "llvm/ADT/Sequence.h"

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

/// Null if the launcher cannot copy it.
ir::Parameter *repackable(const GridContext &grid, const Value *tensor) {
  const Op *op = tensor->definedBy(Parameter);
  if (!op) return nullptr;
  ir::Parameter &parameter = grid.kernel->parameters[op->integer(Attr::Parameter)];
  const int bits = bitWidth(parameter.type.element);
  return parameter.direction == ir::Parameter::Direction::In && !parameter.blocked &&
                 !parameter.across && bits >= 8 && bits <= 32
             ? &parameter
             : nullptr;
}

void repackParameter(const GridContext &grid, const Op &load) {
  ir::Parameter *parameter = repackable(grid, load.operand(0));
  const int unit = Access::of(load).axisOf(grid.contiguousDim(load));
  if (!parameter || parameter->repacked || unit < 0) return;
  if (parameter->facts.unitAxis != unit || !parameter->facts.aligned)
    parameter->facts = {.unitAxis = unit, .pitched = true};
  parameter->repacked = true;
}

/// Whether the access would move whole, aligned sectors if `axis` were contiguous.
bool runsAlong(const Op &op, size_t axis) {
  constexpr int64_t kSectorBits = 256;
  const Access access = Access::of(op);
  const ir::AxisIndex &along = access.axes[axis];
  const ElementType element = access.tensor->type.element;
  if (along.dim < 0 || along.windowed() || access.gathers() || mergesAxes(op) ||
      ir::accessShape(op)[along.dim] * bitWidth(element) % kSectorBits != 0 ||
      Ranges().of(along.index).divisor % vectorOf(element) != 0)
    return false;
  // Matrix instructions read only 16-bit operands across their depth.
  return !op.is(Load) || bitWidth(element) == 16 ||
         llvm::all_of(op.result()->uses(), [&](ir::Use use) {
           return !use.op->is(Mma) || use.index > ir::MmaOp::kRight ||
                  ir::MmaOp{*use.op}.depthDim(use.index) == along.dim;
         });
}

void moveAxisLast(Value *temp, size_t axis) {
  const auto moveLast = [&](auto &list) {
    std::rotate(list.begin() + axis, list.begin() + axis + 1, list.end());
  };
  for (const ir::Use use : llvm::to_vector(temp->uses())) {
    Access access = Access::of(*use.op);
    moveLast(access.axes);
    access.applyTo(*use.op);
  }
  Values extents(temp->def()->operands());
  moveLast(extents);
  temp->def()->setOperands(extents);
  moveLast(temp->type.shape);
}

/// Whether the span has at most three starts within a vector. Loading each by threads then costs
/// less than a copy of the tensor.
bool hasFewTaps(const Op &load, size_t axis, int64_t width) {
  constexpr Wide kFewTaps = 3;
  Ranges ranges;
  Wide taps = 1;
  const Affine start = *AffineForms().of(Access::of(load).axes[axis].index);
  for (const auto &[term, factor] : start.terms)
    if (const Range range = ranges.of(term); range.divisor * factor % width != 0)
      taps += range.most - range.least;
  return taps <= kFewTaps;
}

void transposeForTaps(const GridContext &grid, const Op &load) {
  Value *tensor = load.operand(0);
  const Access access = Access::of(load);
  const int unit = access.axisOf(grid.contiguousDim(load));
  ir::Parameter *parameter = repackable(grid, tensor);
  if (unit < 0 || !wantedInShared(load.result()) || bitWidth(tensor->type.element) < 8 ||
      (!parameter && (!tensor->definedBy(Temp) || tensor->def()->has(Attr::Across))))
    return;
  const int64_t width = vectorOf(tensor->type.element);
  if (!startsAnywhere(load, unit, width) ||
      (parameter && parameter->facts.aligned && hasFewTaps(load, unit, width)))
    return;
  for (const size_t axis : llvm::reverse(llvm::seq(access.axes.size()))) {
    if (!llvm::all_of(tensor->uses(), [&](ir::Use use) {
          return ir::isAccess(*use.op) && runsAlong(*use.op, axis);
        }))
      continue;
    if (!parameter) return moveAxisLast(tensor, axis);
    parameter->facts = {.unitAxis = static_cast<int>(axis), .pitched = true};
    parameter->repacked = true;
    return;
  }
}

} // namespace

void repackOperands(GridContext &grid) {
  if (!containsOp(grid.body(), Mma)) return;
  const Origins origins(grid);
  Diagnostics discarded;
  const auto loads = loadsToRunAhead(grid.reportingTo(discarded));
  for (const Op *load : loads)
    if (movesRows(grid, *load) && sweepsTensor(origins, *load)) {
      transposeForTaps(grid, *load);
      repackParameter(grid, *load);
    }
  for (const Op *op : ir::collect(grid.body())) {
    Op *temp = ir::isAccess(*op) ? op->operand(0)->definedBy(Temp) : nullptr;
    if (temp && !temp->has(Attr::Across) && bitWidth(temp->result()->type.element) >= 8 &&
        !grid.facts(temp->result()).aligned &&
        (movesRows(grid, *op) || (llvm::is_contained(loads, op) && enclosingLoop(*op))))
      temp->set(Attr::Pitched, 1);
  }
}

} // namespace tkc::passes
