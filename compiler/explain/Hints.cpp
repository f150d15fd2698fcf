// Spells each choice of the schedule as the hint that would pin it.
#include "explain/Survey.h"
#include "lower/async/ItemOrder.h"
#include "schedule/MmaHints.h"
#include "schedule/TaskCut.h"
#include "transform/CutSums.h"
#include "transform/Hoist.h"

#include "llvm/ADT/SmallVectorExtras.h"

namespace tkc::explain {
namespace {

using enum OpKind;
using ir::kGridSite;
using ir::Schedule;
using ir::Site;

std::string flag(bool value) { return value ? "True" : "False"; }

template <class Range> std::string tuple(const Range &values) {
  return fmt::format(fmt::runtime(values.size() == 1 ? "{}" : "({})"), fmt::join(values, ", "));
}

void decide(Survey &survey, Site site, HintKind kind, std::string value, bool shown = true) {
  const Survey::Subject &subject = survey.subjects.at(site);
  const auto &reasons = survey.grid.schedule.reasons;
  const auto reason = subject.has(kind) ? reasons.end() : reasons.find({site, kind});
  survey.decisions.push_back({subject.place, kind, std::move(value), subject.name,
                              reason == reasons.end() ? "" : reason->second, subject.has(kind),
                              shown});
}

/// A grid whose first range reads a tensor has a variable more than the program names.
template <class Range> std::string forEachVariable(const GridContext &grid, const Range &values) {
  return tuple(
      llvm::ArrayRef(values).drop_front(grid.variables().front()->has(Attr::Variable) ? 0 : 1));
}

bool rotates(const GridContext &grid) { return passes::rotates(grid, grid.schedule); }

void decideGrid(Survey &survey) {
  const GridContext &grid = survey.grid;
  const Schedule &schedule = grid.schedule;
  const auto decideIf = [&](bool applies, HintKind kind, std::string value) {
    if (applies) decide(survey, kGridSite, kind, std::move(value));
  };
  Ints cluster(grid.variables().size(), 1);
  for (auto [variable, items] : llvm::enumerate(cluster))
    items = schedule.clusterAlong(static_cast<int64_t>(variable));
  decideIf(true, HintKind::Warps, std::to_string(schedule.warps));
  decideIf(true, HintKind::Ctas, std::to_string(schedule.ctas));
  decideIf(schedule.multiplies() && grid.target->tensorMemory.columns > 0, HintKind::TensorMemory,
           flag(schedule.tensorMemory));
  decideIf(schedule.tensorMemory, HintKind::Pair, flag(schedule.pair));
  decideIf(schedule.operandsInParts, HintKind::Parts, flag(true));
  decideIf(!schedule.tensorMemory && schedule.multiplies() && grid.target->hasTma, HintKind::Loader,
           flag(schedule.hasLoader()));
  decideIf(grid.target->hasClusters && (schedule.hasLoader() || schedule.clusterVariable >= 0),
           HintKind::Cluster, forEachVariable(grid, cluster));
  decideIf(schedule.spread > 1, HintKind::Spread, std::to_string(schedule.spread));
  decideIf(passes::sharesOf(grid) > 1, HintKind::Shares, std::to_string(schedule.cluster));
  decideIf(true, HintKind::Persistent, flag(schedule.persistent));
  decideIf(schedule.persistent && schedule.hasLoader(), HintKind::Dynamic, flag(schedule.dynamic));
  decideIf(schedule.guesses || grid.op->hint(HintKind::Guess), HintKind::Guess,
           flag(schedule.guesses));
  decideIf(schedule.oneRing || grid.op->hint(HintKind::OneRing), HintKind::OneRing,
           flag(schedule.oneRing));
}

void decideMma(Survey &survey, const Op &mma, bool showsTask) {
  const Schedule::MmaChoice &choice = survey.grid.schedule.mma(mma);
  const Site site = ir::siteOf(mma);
  if (!mma.location.known()) return;
  // Only `task` reaches an MMA that the compiler made of a sum.
  if (mma.location.file->text()[mma.location.offset] == '@') {
    decide(survey, site, HintKind::Swap, flag(choice.swap));
    decide(survey, site, HintKind::Split, tuple(Ints{choice.rowParts, choice.columnParts}));
    decide(survey, site, HintKind::Late, flag(choice.late),
           rotates(survey.grid) && mma.parentOp()->is(For));
  }
  if (showsTask) decide(survey, site, HintKind::Task, std::to_string(choice.task));
}

void decideAccess(Survey &survey, const Op &access) {
  const GridContext &grid = survey.grid;
  const Schedule &schedule = grid.schedule;
  const Schedule::AccessChoice &choice = schedule.access(access);
  const Site site = ir::siteOf(access);
  if (access.is(Load) && choice.task >= 0)
    decide(survey, site, HintKind::Task, std::to_string(choice.task));
  if (!grid.target->hasTma) return;
  const bool byTma =
      choice.transport == ir::Transport::Tma || choice.transport == ir::Transport::TmaIfAligned;
  const Value *tile = access.is(Load) ? access.result() : access.operands().back();
  const bool large = passes::tileBytes(tile->type) > passes::kSmallTileBytes;
  decide(survey, site, HintKind::Bulk, flag(byTma), byTma || (large && schedule.multiplies()));
  if (access.is(Store))
    decide(survey, site, HintKind::Late, flag(byTma && schedule.lateStores),
           byTma && schedule.multiplies() && schedule.persistent && rotates(grid));
}

void decideLoop(Survey &survey, const Op &loop) {
  const GridContext &grid = survey.grid;
  const Schedule &schedule = grid.schedule;
  const Site site = ir::siteOf(loop);
  const auto mmas = llvm::count_if(ir::collect(*loop.blocks().back(), Mma), [&](const Op *op) {
    return passes::enclosingLoop(*op) == &loop;
  });
  if (schedule.tensorMemory && mmas > 1)
    decide(survey, site, HintKind::Ahead, flag(schedule.loop(loop).issuesAhead));
  if (schedule.tensorMemory && mmas > 1 && grid.groups() > 1)
    decide(survey, site, HintKind::Turns, flag(schedule.staggers));
  if (rotates(grid) && grid.groups() > 1 && mmas > 0)
    decide(survey, site, HintKind::Turns, flag(schedule.loop(loop).pingPong));

  Ints stages;
  for (const auto &[channel, ring] : schedule.rings) {
    if (ring.loop != site) continue;
    if (ring.position >= std::ssize(stages)) stages.resize(ring.position + 1, ring.stages);
    if (stages[ring.position] != ring.stages)
      return; // Each block of the loop counts its rings from 0.
  }
  if (!stages.empty())
    decide(survey, site, HintKind::Stages,
           tuple(llvm::ArrayRef(stages).take_front(llvm::all_equal(stages) ? 1 : stages.size())));
}

} // namespace

void notePlan(Survey &survey) {
  const GridContext &grid = survey.grid;
  const auto addSubject = [&](const Op &op) {
    survey.subjects[ir::siteOf(op)] = {op.location,
                                       ir::isAccess(op) ? "`" + op.operand(0)->name + "`"
                                       : ir::isLoop(op) ? "the loop"
                                                        : "a product",
                                       llvm::map_to_vector(op.hints, std::mem_fn(&ir::Hint::kind))};
  };
  addSubject(*grid.op);
  decideGrid(survey);
  const bool showsTasks =
      grid.schedule.tasks > 1 ||
      ((rotates(grid) || grid.schedule.tensorMemory) && passes::proposeTasks(grid).tasks > 1);
  const std::vector<Op *> ops = ir::collect(grid.body());
  for (const Op *op : ops) {
    survey.asksForShared |= op->is(Place) && op->integer(Attr::Shared) == 1;
    if (op->has(Attr::Site)) addSubject(*op);
    if (op->is(Mma)) decideMma(survey, *op, showsTasks);
    if (ir::isLoop(*op)) decideLoop(survey, *op);
  }
  for (const Op *op : ops)
    if (ir::isAccess(*op) && !ir::accessShape(*op).empty()) decideAccess(survey, *op);
}

void noteBands(Survey &survey) {
  const GridContext &grid = survey.grid;
  const Schedule &schedule = grid.schedule;
  if (std::cmp_greater(schedule.bandVariable, passes::raggedVariables(grid))) {
    constexpr int64_t kLargestHint = 1 << 20;
    ir::Block scratch;
    ir::Builder builder(scratch);
    // The hint counts items, and the schedule counts clusters.
    if (const std::optional<int64_t> height = survey.typical(passes::bandHeight(grid, builder)))
      decide(survey, kGridSite, HintKind::Group,
             std::to_string(
                 std::min(*height * schedule.clusterBefore(schedule.bandVariable), kLargestHint)));
    else
      survey.line(grid.op->location)
          .actions.push_back({"note", "", "`group` is chosen at launch, from the extents"});
  }
  decide(survey, kGridSite, HintKind::Descending,
         forEachVariable(grid, llvm::map_to_vector(schedule.descending, flag)));
}

void noteFeatures(Survey &survey) {
  const GridContext &grid = survey.grid;
  const Schedule &schedule = grid.schedule;
  const Target::TensorMemory &memory = grid.target->tensorMemory;
  if (!schedule.tensorMemory) return;
  const auto feature = [&](bool present, HintKind kind, bool taken) {
    if (present) decide(survey, kGridSite, kind, flag(taken));
  };
  const auto anyIssue = [&](Attr attr) {
    return llvm::any_of(ir::collect(grid.body(), Issue),
                        [&](const Op *op) { return op->has(attr); });
  };
  feature(anyIssue(Attr::StepBytes) || (memory.hasWideSteps && !schedule.wideSteps),
          HintKind::WideSteps, schedule.wideSteps);
  feature(anyIssue(Attr::Collect) || (memory.hasRightCollector && !schedule.collector),
          HintKind::Collector, schedule.collector);
  feature(memory.releasesLeftEarly, HintKind::EarlyRelease, schedule.earlyRelease);
  feature(memory.exclusiveColumns > 0, HintKind::Exclusive, grid.op->has(Attr::Exclusive));
  feature(grid.target->oversizedSharedBytes > 0, HintKind::Oversized,
          grid.op->integer(Attr::SharedBytes) > grid.target->sharedBytesPerCta);
}

} // namespace tkc::explain
