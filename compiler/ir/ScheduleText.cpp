#include "ir/ScheduleText.h"

#include "llvm/ADT/STLExtras.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace tkc::ir {
namespace {

constexpr int64_t kMaxCount = 1 << 20, kMaxCluster = 8, kMaxWarps = 256, kMaxRegisters = 256;

constexpr std::string_view kTransportWords[] = {"registers", "copy", "tma", "tma_if_aligned",
                                                "staged"};
constexpr std::string_view kBandWords[] = {"none", "fixed", "fit_l2", "fixed_unless_small"};
llvm::ArrayRef<std::string_view> wordsOf(Transport) { return kTransportWords; }
llvm::ArrayRef<std::string_view> wordsOf(Schedule::Bands) { return kBandWords; }

// Each of these calls `field(name, member, least, most)` for the fields of one kind of record.

void forEachField(const Schedule &, auto field) {
  using S = Schedule;
  field("warps", &S::warps, 1, kMaxWarps);
  field("tasks", &S::tasks, 1, kMaxTasks);
  field("ctas", &S::ctas, 1, kMaxWarps);
  field("loader_warps", &S::loaderWarps, 0, kMaxWarps);
  field("loads_ahead", &S::loadsAhead, 0, 1);
  field("registers", &S::registers, 0, kMaxRegisters);
  field("loader_registers", &S::loaderRegisters, 0, kMaxRegisters);
  field("overlap_registers", &S::overlapRegisters, -kMaxCount, kMaxRegisters);
  field("shares_rows", &S::sharesRows, 0, 1);
  field("guesses", &S::guesses, 0, 1);
  field("persistent", &S::persistent, 0, 1);
  field("dynamic", &S::dynamic, 0, 1);
  field("cancels", &S::cancels, 0, 1);
  field("cluster", &S::cluster, 1, kMaxCluster);
  field("cluster_variable", &S::clusterVariable, -1, kMaxCount);
  field("pairs_variable", &S::pairsVariable, -1, kMaxCount);
  field("spread", &S::spread, 1, kMaxCluster);
  field("descending", &S::descending, 0, 1);
  field("bands", &S::bands, 0, 0);
  field("band_variable", &S::bandVariable, 0, kMaxCount);
  field("band_height", &S::bandHeight, 1, INT32_MAX);
  field("snakes", &S::snakes, 0, 1);
  field("prefetched_ctas", &S::prefetchedCtas, 0, kMaxCount);
  field("tensor_memory", &S::tensorMemory, 0, 1);
  field("pair", &S::pair, 0, 1);
  field("issues_ahead", &S::issuesAhead, 0, 1);
  field("shares_columns", &S::sharesColumns, 0, 1);
  field("operands_in_columns", &S::operandsInColumns, 0, 1);
  field("operands_over_results", &S::operandsOverResults, 0, 1);
  field("staggers", &S::staggers, 0, 1);
  field("operands_in_parts", &S::operandsInParts, 0, 1);
  field("polynomial_eighths", &S::polynomialEighths, 0, 8);
  field("wide_steps", &S::wideSteps, 0, 1);
  field("collector", &S::collector, 0, 1);
  field("early_release", &S::earlyRelease, 0, 1);
  field("may_exclude", &S::mayExclude, 0, 1);
  field("exclusive", &S::exclusive, 0, 1);
  field("one_ring", &S::oneRing, 0, 1);
  field("staged_stores", &S::stagedStores, 0, 1);
  field("late_stores", &S::lateStores, 0, 1);
  field("oversized", &S::oversized, 0, 1);
}

void forEachField(const Schedule::MmaChoice &, auto field) {
  using C = Schedule::MmaChoice;
  field("swap", &C::swap, 0, 1);
  field("row_parts", &C::rowParts, 1, kMaxWarps);
  field("column_parts", &C::columnParts, 1, kMaxWarps);
  field("late", &C::late, 0, 1);
  field("holds_left", &C::holdsLeft, 0, 1);
  field("reads_words", &C::readsWords, 0, 1);
  field("task", &C::task, 0, kMaxTasks - 1);
}

void forEachField(const Schedule::AccessChoice &, auto field) {
  using C = Schedule::AccessChoice;
  field("transport", &C::transport, 0, 0);
  field("prefetch", &C::prefetch, 0, 1);
  field("private_elements", &C::privateElements, 0, kMaxCount);
  field("task", &C::task, -1, kMaxTasks - 1);
}

void forEachField(const Schedule::LoopChoice &, auto field) {
  using C = Schedule::LoopChoice;
  field("pinned_stages", &C::pinnedStages, 1, kMaxCount);
  field("ping_pong", &C::pingPong, 0, 1);
  field("issues_ahead", &C::issuesAhead, 0, 1);
  field("loads_early", &C::loadsEarly, 0, 1);
  field("l2_distance", &C::l2Distance, 0, kMaxCount);
  field("l2_if_few", &C::l2IfFew, 0, 1);
}

void forEachField(const Schedule::RingChoice &, auto field) {
  using C = Schedule::RingChoice;
  field("stages", &C::stages, 1, kMaxCount);
  field("loop", &C::loop, 0, INT32_MAX);
  field("position", &C::position, 0, kMaxCount);
}

/// Calls `records(word, map)` for each kind of record that has a site.
void forEachMap(auto &schedule, auto records) {
  records("mma", schedule.mmas);
  records("access", schedule.accesses);
  records("loop", schedule.loops);
  records("ring", schedule.rings);
}

template <class Record> std::string printFields(const Record &record) {
  std::vector<std::string> fields;
  const Record defaults;
  forEachField(record, [&]<class T>(std::string_view name, T Record::*member, int64_t, int64_t) {
    const T &value = record.*member;
    if (value == defaults.*member) return;
    if constexpr (std::is_same_v<T, bool>)
      fields.emplace_back(name);
    else if constexpr (std::is_same_v<T, Ints>)
      fields.push_back(fmt::format("{} = [{}]", name, fmt::join(value, ", ")));
    else if constexpr (std::is_enum_v<T>)
      fields.push_back(fmt::format("{} = {}", name, wordsOf(value)[static_cast<int>(value)]));
    else
      fields.push_back(fmt::format("{} = {}", name, value));
  });
  return fmt::format("{{{}}}", fmt::join(fields, ", "));
}

template <class Record> bool setFieldOf(Record &record, const ScheduleField &given) {
  bool done = false;
  forEachField(
      record, [&]<class T>(std::string_view name, T Record::*member, int64_t least, int64_t most) {
        if (name != given.name) return;
        const bool inRange = given.word.empty() && llvm::all_of(given.values, [&](int64_t value) {
                               return least <= value && value <= most;
                             });
        if constexpr (std::is_enum_v<T>) {
          const llvm::ArrayRef<std::string_view> words = wordsOf(T());
          const auto *word = llvm::find(words, given.word);
          done = word != words.end();
          if (done) record.*member = static_cast<T>(word - words.begin());
        } else if constexpr (std::is_same_v<T, Ints>) {
          done = inRange;
          record.*member = given.values;
        } else {
          done = inRange && given.values.size() == 1;
          if (done) record.*member = static_cast<T>(given.values.front());
        }
      });
  return done;
}

} // namespace

std::string printSchedule(const Schedule &schedule) {
  std::string text = fmt::format("\n    grid {},", printFields(schedule));
  forEachMap(schedule, [&](std::string_view word, const auto &choices) {
    for (const auto &[site, choice] : choices)
      text += fmt::format("\n    {} {} {},", word, site, printFields(choice));
  });
  return text;
}

bool addRecord(Schedule &schedule, std::string_view record, Site site) {
  bool known = false;
  forEachMap(schedule, [&](std::string_view word, auto &choices) {
    if (word == record) known = true, choices.try_emplace(site);
  });
  return known;
}

bool setField(Schedule &schedule, const ScheduleField &field) {
  bool done = field.record == "grid" && setFieldOf(schedule, field);
  forEachMap(schedule, [&](std::string_view word, auto &choices) {
    if (word == field.record) done = setFieldOf(choices[field.site], field);
  });
  return done;
}

} // namespace tkc::ir
