// Where an item's time goes, by the planner's price, and a timeline of its costliest part.
#include "explain/Survey.h"
#include "passes/Hoist.h"
#include "passes/Pressure.h"
#include "passes/Price.h"
#include "passes/SharedMemory.h"

#include <deque>

namespace tkc::explain {
namespace {

using enum OpKind;
using passes::Price;
using Kind = Timeline::Kind;

/// Runs the steps of a block for each group of warps and for the loader, each as early as its
/// channels, its turn and the shared units allow.
class Player {
public:
  Player(const Survey &survey, const Price &price)
      : survey_(survey), grid_(survey.grid), memory_(grid_), async_(grid_.mma().async),
        trips_(price.loop ? kTrips : 1) {
    const int64_t groups = async_ && !grid_.schedule.products.empty() ? grid_.groups() : 1;
    agents_.resize(groups + 1);
    for (const Price::Step &step : price.steps)
      for (Agent &agent : agents_)
        if (step.op->has(Attr::Loader) == isLoader(agent)) agent.steps.push_back(&step);
    timeline_.lanes = {"loads ahead", "tensor cores"};
    for (int64_t group = 0; group < groups; ++group) {
      const int64_t warps = grid_.schedule.warps / groups;
      agents_[group].lane = timeline_.lanes.size();
      timeline_.lanes.push_back(
          warps == 1 ? fmt::format("warp {}", group)
                     : fmt::format("warps {}-{}", group * warps, (group + 1) * warps - 1));
    }
    agents_.front().turns.push_back(0);
  }

  Timeline play() {
    for (;;) {
      Agent *next = nullptr;
      double earliest = 0;
      for (Agent &agent : agents_)
        if (const std::optional<double> time = readyAt(agent); time && (!next || *time < earliest))
          next = &agent, earliest = *time;
      if (!next) break;
      run(*next, earliest);
    }
    return window();
  }

private:
  /// The rings fill during the first trips, which are left out.
  static constexpr int kTrips = 32, kFirstShown = 16, kShown = 3;
  static constexpr size_t kLoadLane = 0, kTensorLane = 1;

  struct Agent {
    std::vector<const Price::Step *> steps;
    size_t done = 0, lane = kLoadLane;
    double clock = 0;
    std::deque<double> running, turns;
    std::vector<double> tripStarts;
    llvm::DenseMap<const Op *, size_t> taken;
    llvm::DenseMap<const Op *, std::vector<double>> given; ///< When it filled or freed each slot.
  };

  bool isLoader(const Agent &agent) const { return &agent == &agents_.back(); }
  static const Price::Step &stepOf(const Agent &agent) {
    return *agent.steps[agent.done % agent.steps.size()];
  }
  static const Op *channelOf(const Op &op) { return op.operand(0)->def(); }

  /// When the latest of `agents` has given `channel` its slot number `index`.
  static std::optional<double> givenAt(llvm::ArrayRef<Agent> agents, const Op *channel,
                                       int64_t index) {
    double time = 0;
    for (const Agent &agent : agents) {
      const auto times = agent.given.find(channel);
      if (index < 0) continue;
      if (times == agent.given.end() || std::ssize(times->second) <= index) return std::nullopt;
      time = std::max(time, times->second[index]);
    }
    return time;
  }

  /// Whether both ends of a loader's channel are in the block.
  bool isPlayed(const Op *channel) const {
    const auto does = [&](const Agent &agent, OpKind kind) {
      return llvm::any_of(agent.steps, [&](const Price::Step *step) {
        return step->op->is(kind) && channelOf(*step->op) == channel;
      });
    };
    return does(agents_.back(), Commit) && does(agents_.front(), Release);
  }

  std::optional<double> readyAt(const Agent &agent) const {
    if (agent.done >= agent.steps.size() * trips_) return std::nullopt;
    const Op &op = *stepOf(agent).op;
    std::optional<double> time = 0;
    if ((op.is(Acquire) || op.is(Receive)) && isPlayed(channelOf(op))) {
      const auto index = static_cast<int64_t>(agent.taken.lookup(channelOf(op)));
      time = op.is(Receive) ? givenAt(agents_.back(), channelOf(op), index)
                            : givenAt(llvm::ArrayRef(agents_).drop_back(), channelOf(op),
                                      index - memory_.stages(*channelOf(op)));
    } else if (op.is(TakeTurn)) {
      time = agent.turns.empty() ? std::nullopt : std::optional(agent.turns.front());
    } else if (const int64_t older = std::ssize(agent.running) - op.integer(Attr::Pending);
               op.is(Await) && older > 0) {
      time = agent.running[older - 1] + passes::kProductLatency;
    }
    return time ? std::optional(std::max(*time, agent.clock)) : time;
  }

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

  /// Queues on a unit that the agents share, and gives when it is done.
  double occupy(size_t lane, Kind kind, double from, double cycles, std::string label,
                const Op &op) {
    const double begin = std::max(from, freeAt_[lane]);
    draw(lane, kind, begin, begin + cycles, std::move(label), op);
    return freeAt_[lane] = begin + cycles;
  }

  void run(Agent &agent, double now) {
    const Price::Step &step = stepOf(agent);
    const Op &op = *step.op;
    const bool startsTrip = agent.done++ % agent.steps.size() == 0;
    if (startsTrip) agent.tripStarts.push_back(agent.clock);
    if (!isLoader(agent))
      draw(agent.lane, Kind::Wait, agent.clock, now,
           op.is(Await)      ? "product"
           : op.is(TakeTurn) ? "turn"
           : op.is(Receive)  ? nameOf(op.operand(0))
                             : "",
           op);
    agent.clock = now;
    if (op.is(Acquire) || op.is(Receive)) ++agent.taken[channelOf(op)];
    switch (op.kind) {
    case Commit:
      return agent.given[channelOf(op)].push_back(freeAt_[kLoadLane] + passes::kLoadLatency);
    case Release:
      // A slot that is held into the next trip has no forerunner in the first.
      if (!op.has(Attr::Guarded) || agent.tripStarts.size() > 1)
        agent.given[channelOf(op)].push_back(now);
      return;
    case TakeTurn: return agent.turns.pop_front();
    case PassTurn:
      return agents_[(&agent - agents_.data() + 1) % (agents_.size() - 1)].turns.push_back(now);
    case Await:
      while (std::ssize(agent.running) > op.integer(Attr::Pending)) agent.running.pop_front();
      return;
    default: return work(agent, step);
    }
  }

  void work(Agent &agent, const Price::Step &step) {
    const Op &op = *step.op;
    const double now = agent.clock;
    if (isLoader(agent)) {
      if (step.l2Cycles > 0)
        occupy(kLoadLane, Kind::Transfer, now, step.l2Cycles, nameOf(op.operand(0)), op);
      return;
    }
    double cycles = std::max(step.end - step.begin, step.l2Cycles);
    if (step.tensorCycles > 0) {
      const double share = step.tensorCycles / static_cast<double>(agents_.size() - 1);
      const double end = occupy(kTensorLane, Kind::Product, now, share,
                                op.results().empty() ? "" : op.result()->name, op);
      agent.running.push_back(end);
      if (!async_) cycles = std::max(cycles, end - now);
    }
    draw(agent.lane,
         step.l2Cycles > 0       ? Kind::Transfer
         : step.tensorCycles > 0 ? Kind::Product
                                 : Kind::Arithmetic,
         now, agent.clock = now + cycles, "", op);
  }

  Timeline window() {
    const std::vector<double> &starts = agents_.front().tripStarts;
    const bool steady = std::ssize(starts) > kFirstShown + kShown;
    double begin = 0, end = 0;
    for (const Timeline::Bar &bar : timeline_.bars) end = std::max(end, bar.end);
    if (steady) begin = starts[kFirstShown], end = starts[kFirstShown + kShown];

    Timeline shown{.cycles = end - begin,
                   .trips = steady ? kShown : static_cast<int>(starts.size())};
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
  passes::SharedMemoryPlan memory_;
  bool async_;
  size_t trips_;
  std::vector<Agent> agents_; ///< The loader is the last.
  double freeAt_[2] = {};
  Timeline timeline_;
};

class Accountant {
public:
  explicit Accountant(Survey &survey) : survey_(survey) {}

  void add(const Price &price, double runs, bool guessed) {
    Cost cost{price.loop ? survey_.shown(price.loop->location) : Location(), price.cycles, runs,
              guessed};
    for (const Price::Unit &unit : price.units) cost.units.push_back({unit.name, unit.cycles});
    survey_.report.costs.push_back(cost);
    if (!costliest || price.cycles * runs > most_) costliest = &price, most_ = price.cycles * runs;

    // Waits are left out: they would charge a line for the work of others.
    const double warpsEach = std::max(1.0, static_cast<double>(survey_.grid.schedule.warps) / 4);
    for (const Price::Step &step : price.steps) {
      if (step.op->is(Await) || step.op->has(Attr::Loader)) continue;
      const double cycles = step.tensorCycles > 0
                                ? step.tensorCycles
                                : std::max((step.end - step.begin) * warpsEach, step.l2Cycles);
      if (cycles > 0) survey_.line(step.op->location).share += cycles * runs;
      work += cycles * runs;
    }
    for (const Price &trip : price.loops) {
      const std::optional<int64_t> trips =
          trip.loop->is(For) ? survey_.typical(trip.loop->operand(0)) : std::nullopt;
      add(trip,
          runs *
              (trips ? static_cast<double>(std::max<int64_t>(*trips, 0)) : passes::kTypicalTrips),
          guessed || !trips);
    }
  }

  const Price *costliest = nullptr;
  double work = 0;

private:
  Survey &survey_;
  double most_ = 0;
};

std::optional<int64_t> countItems(const Survey &survey) {
  if (!passes::countsOnHost(survey.grid)) return std::nullopt;
  int64_t items = 1;
  for (const Op *variable : survey.grid.variables()) {
    const std::optional<int64_t> count = survey.typical(variable->operand(0));
    if (!count || __builtin_mul_overflow(items, std::max<int64_t>(*count, 0), &items))
      return std::nullopt;
  }
  return items;
}

} // namespace

void surveyCosts(Survey &survey) {
  const GridContext &grid = survey.grid;
  explain::Grid &report = survey.report;
  const Price price = passes::priceItem(grid);
  Accountant accountant(survey);
  accountant.add(price, 1, false);
  for (Line &line : report.lines) line.share /= std::max(accountant.work, 1.0);
  report.timeline = Player(survey, *accountant.costliest).play();
  if (const Op *loop = accountant.costliest->loop)
    report.timeline.loop = survey.shown(loop->location);
  report.items = countItems(survey);
  report.tileRegisters = passes::Pressure(grid.body(), ir::Fusion(grid.body())).peak();
}

} // namespace tkc::explain
