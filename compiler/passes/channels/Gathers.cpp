#include "passes/channels/Gathers.h"

#include "layout/Algebra.h"
#include "passes/analysis/Facts.h"
#include "passes/analysis/Indices.h"
#include "passes/layouts/LayoutSolver.h"

#include <numeric>

namespace tkc::passes {
namespace {

using enum OpKind;

/// Elements in one asynchronous copy; 0 if the rows do not allow any.
int64_t copyWidth(const GridContext &grid, const Op &load) {
  constexpr int kMostBits = 128, kLeastBits = 32;
  const Access access = Access::of(load);
  const ir::TensorFacts facts = grid.facts(access.tensor);
  const Shape &shape = ir::accessShape(load);
  const int inner = grid.contiguousDim(load), bits = bitWidth(access.tensor->type.element);
  if (!facts.aligned || access.axisOf(inner) != facts.unitAxis || inner == 0 || shape[0] == 1)
    return 0;
  const int64_t width = std::gcd<int64_t>(kMostBits / bits, shape[inner]);
  const ir::AxisIndex &along = access.axes[facts.unitAxis];
  const bool fits = !along.windowed() && Facts().of(along.index).divisor % width == 0;
  return fits && width * bits >= kLeastBits ? width : 0;
}

class Tracer {
public:
  Tracer(const GridContext &grid, const Origins &origins) : grid_(grid), origins_(origins) {}

  /// Whether every operand can be rebuilt without data from another thread.
  bool traceOperands(const Op &op) {
    return llvm::all_of(op.operands(), [&](const Value *operand) { return trace(operand); });
  }

  GatherSources sources;

private:
  bool trace(const Value *value) {
    if (!value->type.isTile()) {
      sources.origins |= origins_.of(value);
      return true;
    }
    const Op *op = value->def();
    if (!op || --budget_ < 0) return false;
    if (op->is(Load)) {
      sources.loads.push_back(op);
      return !grid_.writes(op->operand(0)) && traceOperands(*op);
    }
    return (op->has(ir::kElementwise) || addsUnitDims(*op) ||
            llvm::is_contained({Splat, Iota, Broadcast}, op->kind)) &&
           traceOperands(*op);
  }

  const GridContext &grid_;
  const Origins &origins_;
  int budget_ = 64;
};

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
  const int64_t width = copyWidth(grid, load), warps = grid.schedule.fillingWarps();
  const int inner = grid.contiguousDim(load);
  Shape runs = ir::accessShape(load);
  runs[inner] /= width;
  const Layout layout = exclusive(coalesced(runs, inner, 1, warps));
  Digits reg = layout.reg(), lane = layout.lane(), warp = layout.warp();
  for (Digit &digit : llvm::concat<Digit>(reg, lane, warp))
    if (digit.dim == inner) digit.stride *= width;
  reg.insert(reg.begin(), {width, inner, 1});
  // A loader's warps are numbered after the others.
  if (grid.schedule.hasLoader())
    warp.push_back(Digit::copies(ceilDiv(grid.target->maxWarpsPerCta, warps)));
  return {layout.rank(), reg, lane, warp};
}

} // namespace

GatherSources sourcesOfGather(const GridContext &grid, const Origins &origins, const Op &load) {
  Tracer tracer(grid, origins);
  if (copyWidth(grid, load) == 0)
    tracer.sources.obstacle = {"it gathers something other than aligned rows",
                               "gather whole rows that start on multiples of 16 bytes"};
  else if (load.operand(0)->type.element == ElementType::TF32 && grid.target->hasTma)
    tracer.sources.obstacle = {"gathered `tf32` is rounded in registers", "gather a 16-bit type"};
  else if (!tracer.traceOperands(load))
    tracer.sources.obstacle = {"its indices do not follow from read-only tensors alone",
                               "compute them elementwise, or in an earlier grid"};
  return tracer.sources;
}

void layOutGather(const GridContext &grid, Op &load) {
  if (!Access::of(load).gathers()) return;
  const Layout layout = copyLayout(grid, load);
  for (size_t index = 0; index < load.operands().size(); ++index)
    load.setOperand(index, rebuild(load.operand(index), layout));
}

} // namespace tkc::passes
