#include "schedule/Pace.h"

#include "targets/Latencies.h"

namespace tkc::passes {
namespace {

using enum OpKind;

class Pacer {
public:
  Pacer(llvm::ArrayRef<const Price *> roles, const SharedMemoryPlan &memory) : memory_(memory) {
    for (const Price *price : roles) {
      Runner &runner = runners_.emplace_back();
      for (const Price::Step &step : price->steps) {
        const bool counts = !ir::isChannelStep(*step.op) || !ChannelOp::of(*step.op).loads();
        if (counts && !ir::isMarked(*step.op, Role::Loader)) runner.steps.push_back(&step);
        if (counts && ir::isChannelStep(*step.op))
          runner.times[endOf(*step.op)].assign(stepsBefore(*price->loop, *step.op), 0);
      }
    }
  }

  double play() {
    for (bool stuck = false; llvm::any_of(runners_, std::mem_fn(&Runner::next));) {
      bool moved = false;
      for (Runner &runner : runners_)
        while (const Price::Step *step = runner.next()) {
          // Steps in inner loops are not played, so a wait for one of those is let through.
          const std::optional<double> ready = readyAt(runner, *step->op);
          if (!ready && !std::exchange(stuck, false)) break;
          run(runner, *step, ready.value_or(0));
          moved = true;
        }
      stuck = !moved;
    }
    double pace = 0;
    for (const Runner &runner : runners_)
      pace = std::max(pace, (runner.clock - runner.settled) / (kIterations - kSettling));
    return pace;
  }

private:
  static constexpr size_t kIterations = 12, kSettling = 8;

  /// A channel, and a kind of step on it.
  using End = std::pair<const Op *, OpKind>;
  struct Runner {
    std::vector<const Price::Step *> steps;
    size_t done = 0;
    double clock = 0, settled = 0;
    std::map<End, std::vector<double>> times; ///< When each of its steps took effect.

    const Price::Step *next() const {
      return done < steps.size() * kIterations ? steps[done % steps.size()] : nullptr;
    }
  };

  static End endOf(const Op &step) { return {step.operand(0)->def(), step.kind}; }

  /// How many steps like this one its role has taken in the item, when it comes to the loop.
  static size_t stepsBefore(const Op &loop, const Op &step) {
    size_t count = 0;
    const auto visit = [&](const Op &op) {
      count += ir::isChannelStep(op) && endOf(op) == endOf(step);
    };
    for (const Op *outer = &loop; !outer->is(Task) && !outer->is(Parallel);
         outer = outer->parentOp())
      for (const Op *op = outer->previous(); op; op = op->previous()) {
        visit(*op);
        if (op->is(If)) ir::walk(op->body(0), visit);
      }
    return count;
  }

  /// Nothing if another role has yet to take the step that `op` waits for.
  std::optional<double> readyAt(const Runner &runner, const Op &op) const {
    if (!op.is(Acquire) && !op.is(Receive)) return 0;
    const Op *channel = endOf(op).first;
    const int64_t slot =
        std::ssize(runner.times.at(endOf(op))) - (op.is(Acquire) ? memory_.stages(*channel) : 0);
    double time = 0;
    for (const Runner &other : runners_) {
      const auto times = other.times.find({channel, op.is(Acquire) ? Release : Commit});
      if (slot < 0 || times == other.times.end()) continue;
      if (std::ssize(times->second) <= slot) return std::nullopt;
      time = std::max(time, times->second[slot]);
    }
    return time;
  }

  /// The issuer's clock is that of its MMAs, since they run in its order.
  static void run(Runner &runner, const Price::Step &step, double ready) {
    const Op &op = *step.op;
    runner.clock = std::max(runner.clock, ready) + step.end - step.begin + step.tensorCycles;
    const bool afterMmas = ir::isMarked(op, Role::Issuer);
    if (ir::isChannelStep(op))
      runner.times[endOf(op)].push_back(runner.clock + (afterMmas ? 2 * latency::kMma : 0));
    if (++runner.done == runner.steps.size() * kSettling) runner.settled = runner.clock;
  }

  const SharedMemoryPlan &memory_;
  std::vector<Runner> runners_;
};

} // namespace

double paceOf(llvm::ArrayRef<const Price *> roles, const SharedMemoryPlan &memory) {
  return Pacer(roles, memory).play();
}

} // namespace tkc::passes
