// Plays out the priced steps of one block: each role, and each group of math warps, takes its own
// as early as its channels, its turn and the shared units allow.
#include "explain/Survey.h"
#include "lower/async/SharedMemory.h"
#include "lower/place/Tasks.h"
#include "targets/Latencies.h"

#include <deque>
#include <map>

namespace tkc::explain {
namespace {

using enum OpKind;
using passes::Price;
using Kind = Timeline::Kind;

bool isOnChannel(const Op &op) {
  return llvm::is_contained({Acquire, Commit, Receive, Release}, op.kind);
}
const Op *channelOf(const Op &op) { return op.operand(0)->def(); }

class Player {
public:
  Player(const Survey &survey, const Price &price)
      : survey_(survey), grid_(survey.grid), price_(price), memory_(grid_) {
    timeline_.lanes = {"loads ahead", "tensor cores"};
    // Groups keep in step, unless they share tensor cores that run on without them.
    const bool apart = grid_.mma().inTensorMemory
                           ? grid_.schedule.staggers
                           : grid_.mma().async && grid_.schedule.multiplies();
    groups_ = apart ? grid_.groups() : 1;
    const int64_t warps = grid_.schedule.warps / groups_;
    const Op *task = price.steps.empty() ? nullptr : price.steps.front().op->enclosing(Task);
    for (int64_t group = 0; group < groups_; ++group) {
      addAgent(Duty::Math, timeline_.lanes.size());
      const int64_t first = (task ? ir::WarpRange::of(*task).first : 0) + group * warps;
      timeline_.lanes.push_back(warps == 1 ? fmt::format("warp {}", first)
                                           : fmt::format("warps {}-{}", first, first + warps - 1));
    }
    addAgent(Duty::Issuing, kTensorLane);
    addAgent(Duty::Loading, kLoadLane);
    agents_.front().turns.push_back(0);
    for (const Price::Step &step : price.steps)
      if (step.op->is(Commit) && comesFirst(Receive, *step.op)) prime(*step.op);
  }

  Timeline play() {
    for (;;) {
      Agent *next = nullptr;
      double earliest = 0;
      for (Agent &agent : agents_)
        if (const std::optional<double> time = readyAt(agent); time && (!next || *time < earliest))
          next = &agent, earliest = *time;
      if (!next) return window();
      run(*next, earliest);
    }
  }

private:
  /// The rings fill during the first iterations, which are left out.
  static constexpr size_t kIterations = 32, kFirstShown = 16, kShown = 3;
  static constexpr size_t kLoadLane = 0, kTensorLane = 1;

  enum class Duty : uint8_t { Math, Issuing, Loading };
  /// A channel, the group whose barriers are meant, and the op that an agent does to them.
  using End = std::tuple<const Op *, int64_t, OpKind>;

  struct Agent {
    Duty duty;
    size_t lane, done = 0;
    double clock = 0;
    std::vector<const Price::Step *> steps;
    std::deque<double> running, turns;
    std::vector<double> iterationStarts;
    /// When each such op took effect. It has an entry for all that the agent does.
    std::map<End, std::vector<double>> times;
  };

  End endOf(const Agent &agent, const Op &step, OpKind kind) const {
    const bool own = agent.duty == Duty::Math && ir::ChannelOp::of(step).groups() > 1;
    return {channelOf(step), own ? &agent - agents_.data() : step.integer(Attr::Group), kind};
  }

  void addAgent(Duty duty, size_t lane) {
    Agent &agent = agents_.emplace_back(Agent{duty, lane});
    for (const Price::Step &step : price_.steps) {
      const Op &op = *step.op;
      if (duty != (ir::isMarked(op, ir::Role::Loader)   ? Duty::Loading
                   : ir::isMarked(op, ir::Role::Issuer) ? Duty::Issuing
                                                        : Duty::Math))
        continue;
      agent.steps.push_back(&step);
      if (isOnChannel(op)) agent.times.try_emplace(endOf(agent, op, op.kind));
    }
  }

  /// Whether an iteration does `kind` to `op`'s channel before its first op like `op`.
  bool comesFirst(OpKind kind, const Op &op) const {
    return llvm::find_if(price_.steps,
                         [&](const Price::Step &step) {
                           return (step.op->is(kind) || step.op->is(op.kind)) &&
                                  channelOf(*step.op) == channelOf(op);
                         })
        ->op->is(kind);
  }

  /// What is read an iteration after it is written was first written before the loop.
  void prime(const Op &commit) {
    for (Agent &agent : agents_)
      for (const OpKind kind : {Acquire, Commit})
        if (const auto times = agent.times.find(endOf(agent, commit, kind));
            times != agent.times.end())
          times->second = {0};
  }

  /// When all who do `end` have done it for slot number `index`; nothing if some have yet to.
  std::optional<double> doneAt(End end, int64_t index) const {
    double time = 0;
    for (const Agent &agent : agents_) {
      const auto times = agent.times.find(end);
      if (index < 0 || times == agent.times.end()) continue;
      if (std::ssize(times->second) <= index) return std::nullopt;
      time = std::max(time, times->second[index]);
    }
    return time;
  }

  std::optional<double> readyAt(const Agent &agent) const {
    if (agent.done >= agent.steps.size() * (price_.loop ? kIterations : 1)) return std::nullopt;
    const Op &op = *agent.steps[agent.done % agent.steps.size()]->op;
    std::optional<double> time = 0;
    if (op.is(Acquire) || op.is(Receive)) {
      const Op *channel = channelOf(op);
      const int64_t index = std::ssize(agent.times.at(endOf(agent, op, op.kind)));
      time = op.is(Receive) ? doneAt(endOf(agent, op, Commit), index)
                            : doneAt(endOf(agent, op, Release), index - memory_.stages(*channel));
    } else if (op.is(TakeTurn)) {
      time = agent.turns.empty() ? std::nullopt : std::optional(agent.turns.front());
    } else if (const int64_t older = std::ssize(agent.running) - op.integer(Attr::Pending);
               op.is(Await) && older > 0) {
      time = agent.running[older - 1] + latency::kMma;
    }
    return time ? std::optional(std::max(*time, agent.clock)) : time;
  }

  void run(Agent &agent, double now) {
    const size_t position = agent.done++ % agent.steps.size();
    const Price::Step &step = *agent.steps[position];
    const Op &op = *step.op;
    if (position == 0) agent.iterationStarts.push_back(now);
    if (agent.duty == Duty::Math)
      draw(agent.lane, Kind::Wait, agent.clock, now,
           op.is(Await)      ? "product"
           : op.is(TakeTurn) ? "turn"
           : isOnChannel(op) ? nameOf(op.operand(0))
                             : "",
           op);
    agent.clock = now;
    switch (op.kind) {
    case Release:
      // A slot that is held into the next iteration has no forerunner in the first.
      if (op.has(Attr::Optional) && agent.iterationStarts.size() == 1) return;
      [[fallthrough]];
    case Commit:
      if (agent.duty == Duty::Loading) now = std::max(now, freeAt_[kLoadLane]) + latency::kLoad;
      if (agent.duty == Duty::Issuing) now = std::max(now, freeAt_[kTensorLane]) + latency::kMma;
      [[fallthrough]];
    case Acquire:
    case Receive: return agent.times[endOf(agent, op, op.kind)].push_back(now);
    case TakeTurn: return agent.turns.pop_front();
    case PassTurn: return agents_[(&agent - agents_.data() + 1) % groups_].turns.push_back(now);
    case Await:
      while (std::ssize(agent.running) > op.integer(Attr::Pending)) agent.running.pop_front();
      return;
    default: return work(agent, step);
    }
  }

  void work(Agent &agent, const Price::Step &step) {
    const Op &op = *step.op;
    const double now = agent.clock;
    if (agent.duty != Duty::Math) {
      if (step.l2Cycles > 0)
        occupy(kLoadLane, Kind::Transfer, now, step.l2Cycles, nameOf(op.operand(0)), op);
      if (step.tensorCycles > 0)
        occupy(kTensorLane, Kind::Product, now, step.tensorCycles, nameOf(op.operand(2)), op);
      return;
    }
    double cycles = std::max(step.end - step.begin, step.l2Cycles);
    if (step.tensorCycles > 0) {
      const double end =
          occupy(kTensorLane, Kind::Product, now, step.tensorCycles / static_cast<double>(groups_),
                 op.result()->name, op);
      agent.running.push_back(end);
      if (!grid_.mma().async) cycles = std::max(cycles, end - now);
    }
    const Kind kind = step.l2Cycles > 0       ? Kind::Transfer
                      : step.tensorCycles > 0 ? Kind::Product
                                              : Kind::Arithmetic;
    draw(agent.lane, kind, now, agent.clock = now + cycles, "", op);
  }

  /// Queues on a unit that the agents share, and gives when it is done.
  double occupy(size_t lane, Kind kind, double from, double cycles, std::string label,
                const Op &op) {
    const double begin = std::max(from, freeAt_[lane]);
    draw(lane, kind, begin, begin + cycles, std::move(label), op);
    return freeAt_[lane] = begin + cycles;
  }

  /// Joins a bar to the one before it, if that is more of the same.
  void draw(size_t lane, Kind kind, double begin, double end, std::string label, const Op &op) {
    if (end <= begin) return;
    const Location place = survey_.shown(op.location);
    if (label.empty()) label = fmt::format("line {}", place.line());
    for (Timeline::Bar &bar : llvm::reverse(timeline_.bars)) {
      if (bar.lane != lane) continue;
      if (bar.kind != kind || bar.label != label || bar.end != begin || kind == Kind::Product)
        break;
      bar.end = end;
      return;
    }
    timeline_.bars.push_back({lane, kind, begin, end, std::move(label), place});
  }

  Timeline window() const {
    Timeline shown;
    double begin = 0, end = 0;
    for (const Timeline::Bar &bar : timeline_.bars) end = std::max(end, bar.end);
    if (price_.loop) {
      // The last to reach these iterations sets the pace. A role with no work in the loop is at
      // time 0.
      end = 0;
      for (const Agent &agent : agents_)
        if (agent.iterationStarts.size() > kFirstShown + kShown &&
            agent.iterationStarts[kFirstShown] > begin)
          begin = agent.iterationStarts[kFirstShown],
          end = agent.iterationStarts[kFirstShown + kShown];
      shown.loop = survey_.shown(price_.loop->location);
      shown.iterations = kShown;
    }
    shown.cycles = end - begin;
    for (auto [lane, name] : llvm::enumerate(timeline_.lanes)) {
      const size_t before = shown.bars.size();
      for (Timeline::Bar bar : timeline_.bars) {
        if (bar.lane != lane || bar.end <= begin || bar.begin >= end) continue;
        bar.lane = shown.lanes.size();
        bar.begin = std::max(bar.begin, begin) - begin;
        bar.end = std::min(bar.end, end) - begin;
        shown.bars.push_back(bar);
      }
      if (shown.bars.size() > before) shown.lanes.push_back(name);
    }
    return shown;
  }

  const Survey &survey_;
  const GridContext &grid_;
  const Price &price_;
  passes::SharedMemoryPlan memory_;
  int64_t groups_ = 1;
  std::vector<Agent> agents_; ///< The groups come first.
  double freeAt_[2] = {};
  Timeline timeline_;
};

} // namespace

Timeline playOut(const Survey &survey, const Price &price) { return Player(survey, price).play(); }

} // namespace tkc::explain
