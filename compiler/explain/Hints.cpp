// Spells each choice as the hint that would pin it.
#include "explain/Survey.h"
#include "passes/analysis/Prefetch.h"
#include "passes/rewrite/Hoist.h"
#include "passes/roles/ItemOrder.h"
#include "passes/roles/Tasks.h"

#include "llvm/ADT/SmallVectorExtras.h"

namespace tkc::explain {
namespace {

using enum OpKind;

std::string flag(bool value) { return value ? "True" : "False"; }

template <class Range> std::string tuple(const Range &values) {
  return fmt::format(fmt::runtime(values.size() == 1 ? "{}" : "({})"), fmt::join(values, ", "));
}

void decide(Survey &survey, const Op &op, HintKind kind, std::string value, bool shown = true) {
  // Only `task` reaches a product that the compiler made of a sum.
  if (op.is(Mma) && (!op.location.known() || (op.location.file->text()[op.location.offset] != '@' &&
                                              kind != HintKind::Task)))
    return;
  survey.decisions.push_back({op.location, kind, std::move(value),
                              ir::isAccess(op) ? "`" + op.operand(0)->name + "`" : "a product",
                              op.hint(kind) != nullptr, shown});
}

/// Whether its products run on while their warps do other work, with their results in registers.
bool rotates(const GridContext &grid) {
  return grid.mma().async && !grid.mma().inTensorMemory && grid.schedule.tasks == 1;
}

void decideAccesses(Survey &survey) {
  const GridContext &grid = survey.grid;
  if (!grid.target->hasTma) return;
  std::vector<Location> bulk;
  ir::walk(grid.body(), [&](const Op &op) {
    if (op.is(BulkLoad) || op.is(BulkStore)) bulk.push_back(op.location);
  });
  const bool multiplies = !grid.schedule.products.empty();
  for (const Survey::Access &access : survey.accesses) {
    const bool byTma =
        llvm::any_of(bulk, [&](const Location &place) { return samePlace(place, access.place); });
    survey.decisions.push_back({access.place, HintKind::Bulk, flag(byTma), access.tensor,
                                access.bulkGiven, byTma || (access.large && multiplies)});
    if (access.stores)
      survey.decisions.push_back(
          {access.place, HintKind::Late, flag(byTma && grid.schedule.lateStores), access.tensor,
           access.lateGiven, byTma && multiplies && grid.schedule.persistent && rotates(grid)});
  }
}

/// A product that is issued ahead is also issued before its loop.
void decideLookahead(Survey &survey) {
  const std::vector<Op *> issues = ir::collect(survey.grid.item(), Issue);
  for (const Op *loop : ir::collect(survey.grid.item(), For)) {
    const std::vector<Op *> inside = ir::collect(loop->body(), Issue);
    if (llvm::count_if(inside, [&](const Op *op) { return passes::enclosingLoop(*op) == loop; }) <
        2)
      continue;
    decide(survey, *loop, HintKind::Ahead, flag(llvm::any_of(issues, [&](const Op *op) {
             return !loop->contains(op) && llvm::any_of(inside, [&](const Op *other) {
               return samePlace(op->location, other->location);
             });
           })));
  }
}

/// Those of tensor memory that only some targets have.
void decideFeatures(Survey &survey) {
  const GridContext &grid = survey.grid;
  const Target::TensorMemory &memory = grid.target->tensorMemory;
  if (!grid.schedule.tensorMemory) return;
  const auto feature = [&](bool present, HintKind kind, bool taken) {
    if (present) decide(survey, *grid.op, kind, flag(taken));
  };
  const auto anyIssue = [&](Attr attr) {
    return llvm::any_of(ir::collect(grid.body(), Issue),
                        [&](const Op *op) { return op->has(attr); });
  };
  feature(anyIssue(Attr::Bytes) || (memory.hasWideSteps && !grid.schedule.wideSteps),
          HintKind::WideSteps, grid.schedule.wideSteps);
  feature(anyIssue(Attr::Collect) || (memory.hasRightCollector && !grid.schedule.collector),
          HintKind::Collector, grid.schedule.collector);
  feature(memory.releasesLeftEarly, HintKind::EarlyRelease, grid.schedule.earlyRelease);
  feature(memory.exclusiveColumns > 0, HintKind::Exclusive, grid.op->has(Attr::Exclusive));
  feature(grid.target->oversizedSharedBytes > 0, HintKind::Oversized,
          grid.op->integer(Attr::SharedBytes) > grid.target->sharedBytesPerCta);
}

void decideStages(Survey &survey) {
  if (!survey.rings) return;
  const std::vector<Op *> channels = ir::collect(survey.grid.body(), OpKind::Channel);
  for (const Survey::Ring &first : *survey.rings) {
    Ints stages;
    bool expressible = true; // Each block of the loop counts its rings from 0.
    for (const Survey::Ring &ring : *survey.rings) {
      if (!samePlace(ring.loop, first.loop) || !llvm::is_contained(channels, ring.channel))
        continue;
      const int64_t depth = ring.channel->integer(Attr::Stages);
      if (ring.position >= stages.size()) stages.resize(ring.position + 1, depth);
      expressible &= stages[ring.position] == depth;
    }
    if (stages.empty() || !expressible) continue;
    if (llvm::all_equal(stages)) stages.resize(1);
    survey.decisions.push_back(
        {first.loop, HintKind::Stages, tuple(stages), "the loop", first.given});
  }
}

} // namespace

void notePlan(Survey &survey) {
  const GridContext &grid = survey.grid;
  const passes::Schedule &schedule = grid.schedule;
  const Op &op = *grid.op;
  const bool multiplies = !schedule.products.empty();
  decide(survey, op, HintKind::Warps, std::to_string(schedule.warps));
  decide(survey, op, HintKind::Ctas, std::to_string(schedule.ctas));
  if (multiplies && grid.target->tensorMemory.columns > 0)
    decide(survey, op, HintKind::TensorMemory, flag(schedule.tensorMemory));
  if (schedule.tensorMemory)
    decide(survey, op, HintKind::Pair, flag(schedule.pair));
  else if (multiplies && grid.target->hasTma)
    decide(survey, op, HintKind::Loader, flag(schedule.hasLoader()));
  if (grid.target->hasClusters && (schedule.hasLoader() || schedule.clusterVariable >= 0)) {
    Ints cluster(grid.variables().size(), 1);
    for (auto [variable, items] : llvm::enumerate(cluster))
      items = schedule.clusterAlong(static_cast<int>(variable));
    decide(survey, op, HintKind::Cluster, tuple(cluster));
  }
  if (schedule.spread > 1) decide(survey, op, HintKind::Spread, std::to_string(schedule.spread));
  decide(survey, op, HintKind::Persistent, flag(schedule.persistent));
  if (schedule.persistent && schedule.hasLoader())
    decide(survey, op, HintKind::Dynamic, flag(schedule.dynamic));

  if (schedule.oneRing || op.hint(HintKind::OneRing))
    decide(survey, op, HintKind::OneRing, flag(schedule.oneRing));

  for (auto [product, choice] : llvm::zip(ir::collect(grid.body(), Mma), schedule.products)) {
    decide(survey, *product, HintKind::Swap, flag(choice.swap));
    decide(survey, *product, HintKind::Split, tuple(Ints{choice.rowParts, choice.columnParts}));
    decide(survey, *product, HintKind::Late, flag(choice.late),
           rotates(grid) && product->parentOp()->is(For));
  }
  if (schedule.tasks > 1 || (rotates(grid) && passes::proposeTasks(grid).tasks > 1))
    for (auto [product, task] :
         llvm::zip(ir::collect(grid.body(), Mma), passes::productTasks(grid)))
      decide(survey, *product, HintKind::Task, std::to_string(task));
  ir::walk(grid.body(), [&](const Op &access) {
    survey.asksForShared |= access.is(Place) && access.integer(Attr::Shared) == 1;
    if (!ir::isAccess(access) || ir::accessShape(access).empty()) return;
    if (const auto task = access.is(Load) ? passes::loadTask(grid, access) : std::nullopt)
      decide(survey, access, HintKind::Task, std::to_string(*task));
    const Value *tile = access.is(Load) ? access.result() : access.operands().back();
    survey.accesses.push_back(
        {access.location, "`" + access.operand(0)->name + "`", access.is(Store),
         passes::tileBytes(tile->type) > passes::kSmallTileBytes,
         access.hint(HintKind::Bulk) != nullptr, access.hint(HintKind::Late) != nullptr});
  });
}

void noteRings(Survey &survey) {
  survey.rings.emplace();
  llvm::DenseMap<const ir::Block *, size_t> counts;
  for (const Op *channel : ir::collect(survey.grid.body(), OpKind::Channel))
    for (const ir::Use use : channel->result()->uses())
      if (const Op *loop = passes::enclosingLoop(*use.op);
          loop && use.op->is(Acquire) && channel->has(Attr::Loader))
        survey.rings->push_back({channel, loop->location, counts[use.op->parent()]++,
                                 loop->hint(HintKind::Stages) != nullptr});
}

void noteOrder(Survey &survey) {
  const GridContext &grid = survey.grid;
  const size_t first = passes::raggedVariables(grid);
  ir::Block scratch;
  ir::Builder builder(scratch);
  const passes::ItemOrder order = passes::chooseItemOrder(grid, first, builder);
  if (order.variable > first) {
    // The hint counts items, and the order counts clusters.

    constexpr int64_t kLargestHint = 1 << 20;
    if (const std::optional<int64_t> height = survey.typical(order.height))
      decide(survey, *grid.op, HintKind::Group,
             std::to_string(
                 std::min(*height * grid.schedule.clusterBefore(order.variable), kLargestHint)));
    else
      survey.line(grid.op->location)
          .actions.push_back({"note", "", "`group` is chosen at launch, from the extents"});
  }
  decide(survey, *grid.op, HintKind::Descending,
         tuple(llvm::map_to_vector(order.descending, flag)));

  decideLookahead(survey);
  if (!rotates(grid) || grid.groups() < 2) return;
  ir::walk(grid.item(), [&](const Op &loop) {
    const auto holds = [&](OpKind kind) {
      return llvm::any_of(*loop.blocks().back(), [&](const Op &op) { return op.is(kind); });
    };
    if (ir::isLoop(loop) && holds(Mma))
      decide(survey, loop, HintKind::Turns, flag(holds(TakeTurn)));
  });
}

void noteFinished(Survey &survey) {
  decideAccesses(survey);
  decideStages(survey);
  decideFeatures(survey);
}

} // namespace tkc::explain
