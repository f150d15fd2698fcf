// Spells each choice as a hint, on the statement where that hint would pin it.
#include "explain/Survey.h"
#include "passes/Hoist.h"
#include "passes/ItemOrder.h"
#include "passes/Prefetch.h"
#include "passes/Tasks.h"
#include "syntax/Parse.h"

#include "llvm/ADT/SmallVectorExtras.h"

#include <map>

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

/// Finds statements in the syntax trees, since an op knows only the place of its expression.
class Statements {
public:
  /// The innermost one round `place`; unknown if there is none, as in `fn f(x) = value`.
  Location round(const Location &place) {
    if (!place.known()) return {};
    std::unique_ptr<syntax::File> &file = files_[place.file];
    Diagnostics discarded;
    if (!file) file = syntax::parse(*place.file, discarded);
    const syntax::Stmt *found = nullptr;
    for (const syntax::FunctionDecl &function : file->functions)
      search(function.body, place.offset, found);
    for (const syntax::KernelDecl &kernel : file->kernels) search(kernel.body, place.offset, found);
    return found ? file->locate(found->range) : Location();
  }

private:
  static void search(const syntax::Block &block, uint32_t offset, const syntax::Stmt *&found) {
    for (const syntax::Stmt *statement : block.statements) {
      if (offset < statement->range.begin || offset >= statement->range.end) continue;
      found = statement;
      if (const auto *grid = statement->as<syntax::GridStmt>()) search(grid->body, offset, found);
      if (const auto *loop = statement->as<syntax::ForStmt>()) search(loop->body, offset, found);
      if (const auto *loop = statement->as<syntax::WhileStmt>()) search(loop->body, offset, found);
      if (const auto *choice = statement->as<syntax::IfStmt>())
        for (const auto &branch : choice->branches) search(branch.body, offset, found);
    }
  }

  std::map<const SourceFile *, std::unique_ptr<syntax::File>> files_;
};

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

class Placer {
public:
  explicit Placer(Survey &survey) : survey_(survey), decisions_(survey.decisions) {}

  void run() {
    for (Decision &decision : decisions_) homes_.push_back(settle(decision.place));
    leaveImportedFiles();
    while (moveDisputesToCallers()) {
    }
    for (size_t i = 0; i < decisions_.size(); ++i)
      if (decisions_[i].shown && homes_[i].known()) write(i);

    const Location grid = statements_.round(survey_.report.location);
    for (uint32_t at = grid.offset; at < grid.offset + grid.length; ++at) {
      if (at != grid.offset && at != grid.file->lineStart(grid.file->lineOf(at))) continue;
      const llvm::StringRef text =
          llvm::StringRef(grid.file->lineText(grid.file->lineOf(at))).ltrim();
      if (!text.empty() && !text.starts_with('#')) survey_.report.line({grid.file, at});
    }
  }

private:
  /// The statement that takes a hint for `place`, which becomes the call that is in it.
  Location settle(Location &place) {
    for (;; place = *place.caller) {
      place = survey_.shown(place);
      const Location statement = statements_.round(place);
      if (statement.known() || !place.caller) return statement;
    }
  }

  /// A decision of the same kind on the same statement, with another value; or null.
  const Decision *disputed(size_t index) const {
    for (auto [other, home] : llvm::zip(decisions_, homes_))
      if (other.kind == decisions_[index].kind && samePlace(home, homes_[index]) &&
          other.value != decisions_[index].value)
        return &other;
    return nullptr;
  }

  static bool reachesThroughCalls(HintKind kind) {
    using enum HintKind;
    return llvm::is_contained({Swap, Split, Late, Bulk, Task}, kind);
  }

  /// A library is not the user's to edit, so its hints go on the call if one value serves there.
  void leaveImportedFiles() {
    const std::vector<Location> inner = homes_;
    for (auto [decision, home] : llvm::zip(decisions_, homes_)) {
      Location call = decision.place;
      while (call.caller && call.file != survey_.report.location.file) call = *call.caller;
      if (reachesThroughCalls(decision.kind)) home = settle(call);
    }
    std::vector<size_t> staying;
    for (size_t index = 0; index < homes_.size(); ++index)
      if (disputed(index)) staying.push_back(index);
    for (const size_t index : staying) homes_[index] = inner[index];
  }

  /// The calls of a function may have fared differently. A call's hint reaches what it inlines.
  bool moveDisputesToCallers() {
    std::vector<size_t> moving;
    for (auto [index, decision] : llvm::enumerate(decisions_))
      if (decision.place.caller && reachesThroughCalls(decision.kind) && disputed(index))
        moving.push_back(index);
    for (const size_t index : moving) {
      Location &place = decisions_[index].place;
      homes_[index] = settle(place = *place.caller);
    }
    return !moving.empty();
  }

  void write(size_t index) {
    const Decision &decision = decisions_[index];
    const std::string name(ir::spelling(decision.kind));
    Line &line = survey_.report.line(homes_[index]);
    if (const Decision *other = disputed(index)) {
      const std::string start = fmt::format("`{}` is ", name);
      if (llvm::none_of(line.actions,
                        [&](const Action &action) { return action.text.starts_with(start); }))
        line.actions.push_back(
            {"note", "",
             fmt::format("{}{} for {}, but {} for {}; split the statement to give a hint", start,
                         decision.value, decision.subject, other->value, other->subject)});
    } else if (llvm::none_of(line.hints, [&](const Hint &hint) { return hint.name == name; })) {
      line.hints.push_back({name, decision.value, decision.given});
    }
  }

  Survey &survey_;
  std::vector<Decision> &decisions_;
  std::vector<Location> homes_;
  Statements statements_;
};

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

void placeHints(Survey &survey) {
  decideAccesses(survey);
  decideStages(survey);
  decideFeatures(survey);
  Placer(survey).run();
}

} // namespace tkc::explain
