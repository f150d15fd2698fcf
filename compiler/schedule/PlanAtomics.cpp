#include "schedule/PlanAtomics.h"

#include "analysis/Origins.h"
#include "analysis/RegisterPressure.h"
#include "analysis/Slice.h"
#include "lower/async/PrivatizeAtomics.h"

#include <fmt/format.h>

namespace tkc::passes {
namespace {

using enum OpKind;

class AtomicPlanner {
public:
  AtomicPlanner(GridContext &grid, const Trial &trial)
      : grid_(grid), origins_(grid),
        freeBytes_(std::min(kMostBytes, grid.target->sharedBytesPerCta / grid.schedule.ctas / 2 -
                                            trial.sharedBytes)),
        freeRegisters_(grid.schedule.registers - trial.tileRegisters - kRegistersBesideTiles) {
    for (const Op *load : ir::collect(grid.body(), Load)) {
      loadedBytes_ += tileBytes(load->result()->type);
      loops_ |= enclosingLoop(*load) != nullptr;
    }
  }

  bool run() {
    for (const Op *atomic : ir::collect(grid_.body(), Atomic)) {
      const Obstacle obstacle = whyNotPrivate(*atomic);
      if (!Access::of(*atomic).gathers()) {
        if (!obstacle) planTotal(*atomic);
      } else if (product(ir::accessShape(*atomic)) >= kLeastUpdates) {
        if (const Obstacle found = obstacle ? obstacle : planCopy(*atomic);
            found && scattersElements(*atomic))
          grid_
              .remark(
                  *atomic, "not-private",
                  fmt::format("each update of `{}` is an atomic of its own in global memory: {}",
                              atomic->operand(0)->name, found.why))
              .help(found.fix);
      }
    }
    return acrossItems_;
  }

private:
  /// More would leave too few CTAs on an SM. A part whose size only the launcher knows gets less.
  static constexpr int64_t kMostBytes = 48 << 10, kGuessedBytes = 16 << 10;
  static constexpr int64_t kLeastUpdates = 128;

  Obstacle whyNotPrivate(const Op &atomic) const {
    if (!atomic.results().empty()) return {"its old values are used", "leave them unused"};
    const auto differs = [&](ir::Use use) {
      return grid_.op->contains(use.op) && (!use.op->is(Atomic) || !use.op->results().empty() ||
                                            ir::combineOf(*use.op) != ir::combineOf(atomic));
    };
    if (llvm::any_of(atomic.operand(0)->uses(), differs))
      return {"the grid also uses the tensor in another way", "do that in another grid"};
    if (grid_.kernel->reachesPeers())
      return {"other ranks may wait for each item",
              "add up the updates in a kernel of one rank first"};
    if (grid_.schedule.spread > 1)
      return {"the item is spread over a cluster", "use smaller tiles"};
    return {};
  }

  /// Whether each lane's update goes to a sector of its own.
  bool scattersElements(const Op &atomic) const {
    const int unit = grid_.facts(atomic.operand(0)).unitAxis;
    return unit < 0 || Access::of(atomic).axes[unit].dim < 0;
  }

  static bool staysIn(const Op *loop, const Op &atomic) {
    return loop && invariantSlice(*loop, placeOf(atomic), isScalarWork);
  }

  bool sameForAllItems(const Op &atomic) const {
    for (const Op *loop = enclosingLoop(atomic); loop; loop = enclosingLoop(*loop))
      if (!staysIn(loop, atomic)) return false;
    return llvm::none_of(placeOf(atomic), [&](const Value *value) { return origins_.of(value); });
  }

  /// Atomics on one address take turns. That only shows if an item loads little for each.
  void planTotal(const Op &atomic) {
    constexpr int64_t kMostRegisters = 32, kBytesForEach = 16 << 10, kBytesForEachByte = 16;
    const Type total =
        atomic.operands().back()->type.withElement(privateType(atomic.operand(0)->type.element));
    const int64_t registers = ceilDiv(tileBytes(total), 4 * grid_.schedule.warps * kLanes);
    if (registers > std::min(kMostRegisters, freeRegisters_)) return;
    const bool acrossItems = !loops_ && atomic.parent() == &grid_.item() &&
                             sameForAllItems(atomic) &&
                             loadedBytes_ < kBytesForEach + kBytesForEachByte * tileBytes(total);
    if (!acrossItems && !staysIn(enclosingLoop(atomic), atomic)) return;
    freeRegisters_ -= registers;
    take(atomic, total.elements(), acrossItems);
  }

  Obstacle planCopy(const Op &atomic) {
    const Access access = Access::of(atomic);
    const Shape &shape = ir::accessShape(atomic);
    const int64_t bytesEach = bitWidth(privateType(access.tensor->type.element)) / 8;
    int64_t least = 1; // Of the part that it may reach.
    bool known = true;
    for (auto [axis, extent] : llvm::zip(access.axes, access.tensor->type.shape)) {
      if (axis.gathers() && axis.windowed())
        return {"it scatters within a view", "index the tensor itself"};
      known &= !axis.gathers() || extent != Type::kDynamic;
      if (axis.gathers() || axis.dim >= 0)
        least = std::min(least * (axis.gathers() ? std::abs(extent) : shape[axis.dim]), kMostBytes);
    }
    // Within one item, a copy pays if it has fewer sectors than the updates would touch.
    constexpr int64_t kElementsForEachUpdate = 2;
    const bool acrossItems = sameForAllItems(atomic);
    int64_t most = std::min(known ? kMostBytes : kGuessedBytes, freeBytes_) / bytesEach;
    if (!acrossItems && !staysIn(enclosingLoop(atomic), atomic))
      most = std::min(most, scattersElements(atomic) ? kElementsForEachUpdate * product(shape) : 0);
    if (least == 0 || least > most)
      return {"the part that it may reach is too large for a copy in shared memory",
              "update fewer elements from each item, or give each item more updates"};
    freeBytes_ -= (known ? least : most) * bytesEach;
    take(atomic, known ? least : most, acrossItems);
    return {};
  }

  void take(const Op &atomic, int64_t elements, bool acrossItems) {
    grid_.schedule.accesses[ir::siteOf(atomic)].privateElements = elements;
    acrossItems_ |= acrossItems;
  }

  GridContext &grid_;
  const Origins origins_;
  int64_t freeBytes_, freeRegisters_;
  int64_t loadedBytes_ = 0;
  bool loops_ = false; ///< Whether some load is in a loop.
  bool acrossItems_ = false;
};

} // namespace

bool planAtomics(GridContext &grid, const Trial &trial) {
  return !grid.schedule.multiplies() && containsOp(grid.body(), Atomic) &&
         AtomicPlanner(grid, trial).run();
}

} // namespace tkc::passes
