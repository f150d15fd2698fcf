#include "schedule/PlanPairs.h"

#include "analysis/AsyncLoads.h"
#include "analysis/Origins.h"
#include "analysis/Tma.h"
#include "ir/Mma.h"
#include "schedule/PlanItems.h"
#include "targets/Fragments.h"
#include "transform/Hoist.h"

#include <bit>

namespace tkc::passes {
namespace {

using enum OpKind;
using ir::MmaOp;

class PairPlanner {
public:
  PairPlanner(const GridContext &grid, llvm::ArrayRef<Op *> products)
      : grid_(grid), origins_(grid), prefetched_(loadsToRunAhead(grid)),
        takesChains_(asksForOnePair(grid)) {
    for (Op *op : products)
      if (!obstacle) obstacle = examine({*op});
  }

  Obstacle obstacle;
  /// The variables along which neighbours differ in a right operand, or in their control flow.
  Origins::Set apart = 0;
  Origins::Set leftApart = 0; ///< The same for left operands.

private:
  /// In a chain of products, each CTA would also wait for the other's arithmetic. Whether that pays
  /// has not been measured, so it takes a hint.
  static bool asksForOnePair(const GridContext &grid) {
    const ir::Hint *cluster = grid.op->hint(HintKind::Cluster);
    return hinted(*grid.op, HintKind::Pair) == 1 && (!cluster || product(cluster->values) == 2);
  }

  /// Whether the math role makes it in registers, so that it reaches the issuer through a channel.
  static bool isComputed(const Value &operand) {
    return operand.def() && operand.def()->has(ir::kElementwise);
  }

  Obstacle examine(const MmaOp &product) {
    constexpr int64_t kColumnUnit = 32;
    const Op &op = product.op;
    const ir::Hint *split = op.hint(HintKind::Split);
    const int64_t rowParts = split ? split->values.front() : 1,
                  columns = product.extent(MmaOp::kRight);
    if (!fillsInstructions(grid_, op, {hinted(op, HintKind::Swap) == 1, rowParts}) ||
        columns % kColumnUnit != 0 || product.depth(MmaOp::kLeft) % product.stepDepth() != 0)
      return "a product is not multiples of 128 rows and 32 columns, up to 256";
    if (origins_.control(op) & (Origins::kData | Origins::kDataExit))
      return "whether a product runs depends on a tile";
    for (auto [index, operand] : llvm::enumerate(op.operands())) {
      if (index == MmaOp::kAccumulator) continue;
      Op *load = operand->definedBy(Load);
      const bool ownRows = index == MmaOp::kLeft && takesChains_;
      if (ownRows && isComputed(*operand)) continue;
      if (!load || (load->parent() != op.parent() && !ownRows) || load->has(Attr::Windows) ||
          !llvm::is_contained(prefetched_, load) ||
          !llvm::all_of(operand->uses(), [&, index = index](ir::Use use) {
            return use.op->is(Mma) && use.index == index &&
                   use.op->integers(Attr::Dims) == op.integers(Attr::Dims);
          }))
        return "an operand is more than a tile loaded for its product";
      if (index > MmaOp::kAccumulator) continue;
      SharedLayout memory = ringLayout(grid_, *load);
      if (index == MmaOp::kRight) memory = halfLayout(memory, product.depthDim(index));
      const int64_t extent =
          index == MmaOp::kRight ? columns / 2 : grid_.target->tensorMemory.mma.rows;
      if (whyNoTma(grid_, *load, memory) || !readsInPlace(memory, product.depthDim(index), extent))
        return "TMA cannot load an operand as the instruction reads it";
    }
    leftApart |= origins_.control(op) | origins_.of(product.operand(MmaOp::kLeft));
    apart |= origins_.control(op) | origins_.of(product.operand(MmaOp::kRight));
    if (const Value *scales = product.scales(MmaOp::kRight)) apart |= origins_.of(scales);
    return {};
  }

  const GridContext &grid_;
  const Origins origins_;
  const std::vector<Op *> prefetched_;
  const bool takesChains_; ///< Left operands may be computed, or loaded before a loop.
};

/// The pairs of a cluster that no hint asks for. Loads set the pace if operands have 8 bits or
/// fewer, and a larger tile is no remedy once its results fill tensor memory.
int64_t usualPairs(const GridContext &grid, llvm::ArrayRef<Op *> products,
                   const Schedule &schedule) {
  const Target::TensorMemory &memory = grid.target->tensorMemory;
  const bool boundByLoads = llvm::all_of(products, [&](const Op *op) {
    return bitWidth(op->operand(0)->type.element) <= 8 &&
           op->result()->type.elements() >= int64_t{memory.mma.rows} * memory.columns;
  });
  return boundByLoads && !schedule.dynamic ? memory.sharingPairs : 1;
}

void planPair(const GridContext &grid, llvm::ArrayRef<Op *> products, Schedule &schedule) {
  const ir::Hint *hint = grid.op->hint(HintKind::Pair), *cluster = grid.op->hint(HintKind::Cluster);
  if (hint ? !hint->values.front() : !cluster && schedule.dynamic && !schedule.cancels) return;
  const PairPlanner planner(grid, products);
  // A hint may ask for two or four pairs, along a variable on which they share left operands.
  int64_t pairs = cluster ? product(cluster->values) / 2 : usualPairs(grid, products, schedule);
  const auto find = [&](Origins::Set apart, int64_t items, int other) {
    int found = -1;
    for (size_t v = 0; v < grid.variables().size(); ++v)
      if (!(apart & Origins::variable(v)) && static_cast<int>(v) != other &&
          (!cluster || (v < cluster->values.size() && cluster->values[v] == items)))
        found = static_cast<int>(v);
    return found;
  };
  int variable = find(planner.apart, 2, -1);
  int pairsVariable = pairs == 2 || pairs == 4 ? find(planner.leftApart, pairs, variable) : -1;
  // Pairs that are known to have no item would only repeat another's.
  if (!cluster &&
      (pairsVariable < 0 ||
       ir::constantInt(grid.variables()[pairsVariable]->operand(0)).value_or(0) % pairs != 0))
    pairs = 1, pairsVariable = -1;
  if (pairs != 1 && pairsVariable < 0) variable = -1;

  const char *why = planner.obstacle ? planner.obstacle.why : whyNoCluster(grid, schedule);
  if (!why && !countsOnHost(grid)) why = "the number of items is known only on the device";
  if (!why && variable < 0) why = "no two neighbours in a cluster have the same right operands";
  if (!why && (schedule.loaderWarps != 1 || !std::has_single_bit(static_cast<uint64_t>(
                                                hinted(*grid.op, HintKind::Warps).value_or(4)))))
    why = "it takes a loader that uses only TMA, and 4, 8 or 16 warps";
  if (why && hint) grid.refuse(*hint, why);
  if (why) return;
  schedule.pair = true;
  schedule.dynamic = schedule.cancels;
  schedule.cluster = 2 * pairs;
  schedule.pairsVariable = pairsVariable;
  schedule.clusterVariable = variable;
}

} // namespace

bool fillsInstructions(const GridContext &grid, const Op &mma, const Schedule::MmaChoice &choice) {
  const Target::Mma &instruction = grid.target->tensorMemory.mma;
  const Shape &shape = mma.result()->type.shape;
  return !choice.swap && choice.rowParts <= shape[0] &&
         shape[0] % (choice.rowParts * instruction.rows) == 0 &&
         shape[1] <= instruction.maxColumns && shape[1] % (choice.columnParts * 8) == 0;
}

void planTensorFeatures(const GridContext &grid, Schedule &schedule) {
  const std::vector<Op *> products = ir::collect(grid.body(), Mma);
  planPair(grid, products, schedule);
  const Target::TensorMemory &memory = grid.target->tensorMemory;
  const auto take = [&](bool present, HintKind kind, bool pays) {
    return present && hinted(*grid.op, kind).value_or(pays);
  };
  // Four-bit MMAs of two slabs empty a stage the fastest, so their ring covers the least time.
  const bool hungry = llvm::all_of(products, [&](const Op *op) {
    return bitWidth(op->operand(0)->type.element) < 8 &&
           op->result()->type.shape[0] > memory.mma.rows;
  });
  schedule.wideSteps = take(memory.hasWideSteps, HintKind::WideSteps, true);
  schedule.collector = take(memory.hasRightCollector, HintKind::Collector, true);
  schedule.earlyRelease = take(memory.releasesLeftEarly, HintKind::EarlyRelease, hungry);
  schedule.mayExclude = take(memory.exclusiveColumns > 0, HintKind::Exclusive, true);
  schedule.exclusive = take(schedule.mayExclude, HintKind::Exclusive, false);
}

} // namespace tkc::passes
