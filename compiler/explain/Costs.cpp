// Where an item's time goes, by the planner's price, and what bounds it.
#include "analysis/RegisterPressure.h"
#include "explain/Survey.h"
#include "lower/place/Tasks.h"
#include "transform/Hoist.h"

namespace tkc::explain {
namespace {

using enum OpKind;
using passes::Price;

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
      if (step.op->is(Await) || step.op->is(Receive) || ir::isMarked(*step.op, ir::Role::Loader))
        continue;
      const double cycles = step.tensorCycles > 0
                                ? step.tensorCycles
                                : std::max((step.end - step.begin) * warpsEach, step.l2Cycles);
      if (cycles > 0) survey_.line(step.op->location).share += cycles * runs;
      work += cycles * runs;
    }
    for (const Price &iteration : price.loops) {
      const std::optional<int64_t> iterations = ir::isUnbounded(*iteration.loop)
                                                    ? std::nullopt
                                                    : survey_.typical(iteration.loop->operand(0));
      add(iteration,
          runs * (iterations ? static_cast<double>(std::max<int64_t>(*iterations, 0))
                             : passes::kTypicalIterations),
          guessed || !iterations);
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

/// The planner prices the CTAs that it plans for. Without products it plans for one, and leaves the
/// others that an SM holds to hide that one's waiting.
void rankCosts(Survey &survey) {
  explain::Grid &report = survey.report;
  const auto planned = static_cast<double>(survey.grid.schedule.ctas);
  double total = 0;
  for (Cost &cost : report.costs) {
    if (!survey.grid.schedule.multiplies()) {
      cost.cycles = 0;
      for (Cost::Unit &unit : cost.units) {
        const bool waits = unit.name == "latency" || unit.name == "dependent work";
        unit.cycles /=
            waits ? std::max(planned, static_cast<double>(report.occupancy.ctas)) : planned;
        cost.cycles = std::max(cost.cycles, unit.cycles);
      }
    }
    llvm::erase_if(cost.units, [](const Cost::Unit &unit) { return unit.cycles < 0.5; });
    llvm::sort(cost.units, [](const Cost::Unit &a, const Cost::Unit &b) {
      return std::tie(b.cycles, a.name) < std::tie(a.cycles, b.name);
    });
    total += cost.cycles * cost.runs;
  }
  for (Cost &cost : report.costs) cost.share = cost.cycles * cost.runs / std::max(total, 1.0);
  llvm::erase_if(report.costs,
                 [](const Cost &cost) { return cost.units.empty() || cost.runs == 0; });
  std::ranges::stable_sort(report.costs, std::greater(), &Cost::share);
}

/// What would relieve the busiest unit of the costliest part.
std::string adviceFor(const Survey &survey) {
  if (survey.report.costs.empty()) return "";
  const passes::Schedule &schedule = survey.grid.schedule;
  const std::string &unit = survey.report.costs.front().units.front().name;
  const bool multiplies = schedule.multiplies();
  const bool movesTooMuch = llvm::any_of(survey.report.findings, [](const Diagnostic &finding) {
    return finding.id == "narrow-access" || finding.id == "repeated-load";
  });
  if (unit == "L2" && !multiplies)
    return !movesTooMuch
               ? "that is all traffic to and from tensors, and the aim of a grid without products"
               : "that is all traffic to and from tensors; the remarks below may lessen it";
  if (unit == "L2")
    return survey.grid.target->hasClusters && schedule.cluster == 1
               ? "larger tiles, or a `cluster`, would load each byte less often"
               : "larger tiles would load each byte less often";
  if (unit == "issue") return "do less for each element, on the lines with the largest share";
  if (unit == "special functions")
    return "these are div, exp, log and roots; multiply by a reciprocal, or use `fast_tanh`";
  if (unit == "shared memory")
    return multiplies ? "wider products, and fewer conversions, would read less of it"
                      : "tiles pass through it between threads; see the `convert` rows";
  if (unit == "dependent work")
    return multiplies ? "do less between products, or give the warps more rows to work on"
                      : "smaller tiles would let more items run side by side";
  if (unit == "latency")
    return multiplies ? "more stages, or larger loads, would keep more on its way"
                      : "give each item or iteration more to load at once";
  return "";
}

} // namespace

void surveyCosts(Survey &survey) {
  const GridContext &grid = survey.grid;
  explain::Grid &report = survey.report;
  const Price price = passes::priceItem(grid);
  Accountant accountant(survey);
  accountant.add(price, 1, false);
  for (Line &line : report.lines) line.share /= std::max(accountant.work, 1.0);
  report.timeline = playOut(survey, *accountant.costliest);
  report.items = countItems(survey);
  report.tileRegisters =
      grid.schedule.tasks > 1
          ? passes::taskPressure(grid)
          : passes::RegisterPressure(grid.body(), ir::Fusion(grid.body())).peak();
}

void findBound(Survey &survey) {
  rankCosts(survey);
  survey.report.advice = adviceFor(survey);
}

} // namespace tkc::explain
