// Where an item's time goes, by the planner's price.
#include "explain/Survey.h"
#include "passes/Hoist.h"
#include "passes/Pressure.h"
#include "passes/Tasks.h"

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
      if (step.op->is(Await) || step.op->is(Receive) || step.op->has(Attr::Loader)) continue;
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
  report.timeline = playOut(survey, *accountant.costliest);
  report.items = countItems(survey);
  report.tileRegisters = grid.schedule.tasks > 1
                             ? passes::taskPressure(grid)
                             : passes::Pressure(grid.body(), ir::Fusion(grid.body())).peak();
}

} // namespace tkc::explain
