// Leaves the grid's time, as a formula over the extents, for the launcher to pick a `tune` choice
// by. A trip count that varies is taken at the middle item. With counts from device memory, or
// without MMAs, there is no formula, and the first choice that fits is taken.
//
// Needs: ordered blocks, and the grid's variables. Ensures: the grid itself does not change.
#include "analysis/Occupancy.h"
#include "schedule/Choices.h"
#include "schedule/Price.h"
#include "transform/CutSums.h"
#include "transform/Hoist.h"

#include <cmath>

namespace tkc::passes {
namespace {

using enum OpKind;

class Formula {
public:
  explicit Formula(const GridContext &grid) : grid_(grid), b_(grid.host()) {}

  void emit() {
    constexpr double kLaunchMicroseconds = 3;
    const Schedule &schedule = grid_.schedule;
    Value *items = real(static_cast<double>(sharesOf(grid_)));
    for (auto [index, variable] : llvm::enumerate(grid_.variables())) {
      Value *count = b_.cast(variable->operand(0), ElementType::F32);
      if (const int64_t together = schedule.clusterAlong(static_cast<int>(index)); together > 1) {
        Value *cluster = real(static_cast<double>(together));
        count = apply(Mul, b_.elementwise(Ceil, apply(Div, count, cluster)), cluster);
      }
      items = apply(Mul, items, count);
    }
    Value *clusters = b_.cast(residentClusters(b_, schedule, schedule.ctas), ElementType::F32);
    Value *waves =
        apply(Div, items, apply(Mul, clusters, real(static_cast<double>(schedule.cluster))));
    waves = schedule.dynamic ? apply(Max, waves, real(1)) : b_.elementwise(Ceil, waves);
    waves->name = "waves";
    Value *time = apply(Mul, apply(Mul, waves, cycles(priceItem(grid_))),
                        real(1 / grid_.target->rates.cyclesPerMicrosecond));
    b_.create(Estimate, apply(Add, time, real(kLaunchMicroseconds)));
  }

private:
  Value *real(double number) { return b_.number(Type::scalar(ElementType::F32), number); }
  Value *apply(OpKind kind, Value *a, Value *b) { return b_.elementwise(kind, {a, b}); }

  Value *cycles(const Price &price) {
    Value *total = real(std::round(price.cycles));
    for (const Price &iteration : price.loops) {
      const Op *loop = iteration.loop;
      Value *iterations = ir::isUnbounded(*loop) ? nullptr : onHost(loop->operand(0), 0);
      iterations = iterations ? apply(Max, b_.cast(iterations, ElementType::F32), real(0))
                              : real(kTypicalIterations);
      total = apply(Add, total, apply(Mul, iterations, cycles(iteration)));
    }
    return total;
  }

  /// A typical value of a scalar; null if the host cannot know one.
  Value *onHost(Value *value, int depth) {
    constexpr int kDeepest = 32;
    if (grid_.onHost(value)) return value;
    if (const auto known = copies_.find(value); known != copies_.end()) return known->second;
    const Op *op = value->def();
    if (!op) {
      const Op *owner = value->block()->parent();
      const bool counts = value->index() == 0 &&
                          ((owner->is(For) && !ir::isUnbounded(*owner)) || owner->is(Parallel));
      Value *count = counts ? onHost(owner->operand(0), depth + 1) : nullptr;
      return copies_[value] = count ? apply(FloorDiv, count, b_.number(count->type, 2)) : nullptr;
    }
    if (op->is(CtaIndex)) return copies_[value] = b_.i32(0);
    if (depth > kDeepest || op->is(Call) || !(op->has(ir::kElementwise) || op->is(Const)) ||
        !llvm::all_of(op->operands(), [&](Value *operand) { return onHost(operand, depth + 1); }))
      return copies_[value] = nullptr;
    Op *copy = b_.clone(*op, copies_);
    copy->result()->name.clear();
    return op->is(Const) ? copy->result() : copy->set(Attr::Wrap, 1).result();
  }

  const GridContext &grid_;
  Builder b_;
  ir::ValueMap copies_;
};

} // namespace

void estimate(GridContext &grid) {
  if (grid.schedule.multiplies() && countsOnHost(grid)) Formula(grid).emit();
}

} // namespace tkc::passes
