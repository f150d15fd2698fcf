// The price of an item, from those of the blocks that its roles or tasks run side by side.
#include "lower/place/Tasks.h"
#include "schedule/Pace.h"
#include "schedule/Price.h"

#include "llvm/ADT/MapVector.h"

#include <cmath>

namespace tkc::passes {
namespace {

/// One block, from the price of each role's copy of it: the issuer's, and then the tasks'. They
/// share the SM's units, and wait for each other. The steps are those of the busiest task.
Price priceTogether(llvm::ArrayRef<const Price *> roles, const SharedMemoryPlan &memory) {
  const auto chainOf = [](const Price *role) {
    return std::ranges::find(role->units, Price::Unit::Chain, &Price::Unit::kind)->cycles;
  };
  Price all = **std::ranges::max_element(roles, {}, chainOf);
  for (auto [index, unit] : llvm::enumerate(all.units)) {
    unit.cycles = all.loop && unit.kind == Price::Unit::Chain ? paceOf(roles, memory) : 0;
    for (const Price *role : roles) {
      const double own = role->units[index].cycles;
      unit.cycles =
          unit.kind == Price::Unit::Hardware ? unit.cycles + own : std::max(unit.cycles, own);
    }
  }
  const double busy = softMaximum(all.units, true);
  llvm::MapVector<Site, llvm::SmallVector<const Price *>> loops;
  for (const Price *role : roles) {
    all.cycles = std::max({all.cycles, role->cycles, busy + role->stalls});
    for (const Price &iteration : role->loops)
      loops[ir::siteOf(*iteration.loop)].push_back(&iteration);
  }
  all.loops.clear();
  for (const auto &[site, copies] : loops) all.loops.push_back(priceTogether(copies, memory));
  return all;
}

} // namespace

Price priceItem(const GridContext &grid) {
  const SharedMemoryPlan memory(grid);
  if (grid.schedule.tasks == 1) return priceBlock(grid, memory, grid.item());
  if (grid.schedule.tensorMemory) {
    std::vector<Price> roles = {priceBlock(grid, memory, grid.item())};
    for (const Op *task : tasksIn(grid.item()))
      roles.push_back(priceBlock(grid, memory, task->body()));
    return priceTogether(llvm::to_vector_of<const Price *>(llvm::make_pointer_range(roles)),
                         memory);
  }
  // The slowest task sets the pace, and the others crowd it as more CTAs would.
  const Block *slowest = nullptr;
  double most = 0, total = 0, ends = 0;
  for (const Op *task : tasksIn(grid.item())) {
    const Price alone = priceBlock(grid, memory, task->body());
    const double own = alone.typical();
    ends = std::max(ends, alone.cycles);
    if (!slowest || own > most) slowest = &task->body();
    most = std::max(most, own);
    total += own;
  }
  const double crowd = std::max(total / std::max(most, 1.0), 1.0);
  const auto priceAmong = [&](double equals) {
    GridContext crowded = grid;
    crowded.schedule.ctas *= static_cast<int64_t>(equals);
    return priceBlock(crowded, memory, *slowest);
  };
  Price price = priceAmong(std::floor(crowd));
  const double rise = priceAmong(std::ceil(crowd)).typical() / std::max(price.typical(), 1.0);
  price.cycles = std::max(price.cycles, ends);
  for (Price &iteration : price.loops)
    iteration.cycles *= std::lerp(1.0, rise, crowd - std::floor(crowd));
  return price;
}

} // namespace tkc::passes
