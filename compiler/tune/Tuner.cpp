// Times every `tune` choice. From the best few it tries each hint alone, then the winners together,
// and goes on from the best while that pays. The leaders meet in a longer final.
#include "tune/Tuner.h"

#include "tune/Contest.h"

#include "llvm/ADT/STLExtras.h"

#include "tk/choice.h"

#include <cmath>

namespace tkc::tune {
namespace {

/// Schedules are searched for this many choices, if they are within this of the best.
constexpr size_t kMostBases = 3;
constexpr double kBaseMargin = 1.12;
/// A gain below this is taken for noise.
constexpr double kLeastGain = 1.01;
/// One that is worth a search from the new best.
constexpr double kGainToGoOn = 1.03;
constexpr int kMostDescents = 3;
constexpr size_t kMostCombined = 5, kFinalists = 4;

bool isFaster(const Candidate *a, const Candidate *b) { return a->microseconds < b->microseconds; }

class Search {
public:
  Search(const TuneCall &call, const TuneOptions &options, Workbench &bench,
         Diagnostics &diagnostics)
      : call_(call), options_(options), bench_(bench), diagnostics_(diagnostics),
        case_(caseOf(call)), contest_(call, options, bench, diagnostics) {}

  llvm::Expected<TuneReport> run() {
    if (llvm::Error error = readStoredEntry()) return error;
    if (llvm::Error error = raceChoices()) return error;
    Candidates bases = leaders(kMostBases, kBaseMargin);
    for (int descent = 0; descent < kMostDescents && options_.schedules && goesOn(); ++descent) {
      const double before = best_->microseconds;
      if (llvm::Error error = descend(bases)) return error;
      if (best_->microseconds * kGainToGoOn > before) break;
      bases = {best_};
    }
    if (!contest_.interrupted())
      if (llvm::Error error = raceFinal()) return error;
    return report();
  }

private:
  bool goesOn() const { return !contest_.interrupted() && !contest_.outOfTime(); }

  /// What an earlier search found takes part, so that a later one never loses it.
  llvm::Error readStoredEntry() {
    if (options_.path.empty()) return llvm::Error::success();
    if (llvm::Error error = checkTuningFile(options_.path)) return error;
    Sources sources;
    Diagnostics ignored;
    auto entries = readTuningFile(options_.path, sources, ignored);
    if (!entries) return entries.takeError();
    llvm::erase_if(*entries, [&](const TuningEntry &entry) { return entry.measured != case_; });
    TunedVariants matches(*entries, call_.choices, {&call_.target});
    for (const Tuned &tuned : matches.all(ignored).take_front()) {
      storedEntry_ = tuned;
      storedEntry_->entry.location = {};
    }
    return llvm::Error::success();
  }

  llvm::Error raceChoices() {
    contest_.begin("choices");
    std::vector<Contest::Proposal> proposals;
    for (int choice = 0; choice < std::ssize(call_.choices); ++choice)
      proposals.push_back({choice, {}});
    if (storedEntry_) proposals.emplace_back(storedEntry_->choice, storedEntry_->entry.hints);
    Candidates field = contest_.plan(proposals);
    if (contest_.interrupted()) return llvm::Error::success();
    if (storedEntry_) stored_ = field.back();
    for (Candidate *candidate : llvm::ArrayRef(field).take_front(call_.choices.size()))
      if (candidate && (!untuned_ || tk::beats(candidate->estimate, untuned_->estimate)))
        untuned_ = candidate;
    if (!untuned_) return whyNothingRuns();
    field.insert(field.begin(), untuned_);
    best_ = untuned_;
    return tryOut(field);
  }

  llvm::Error whyNothingRuns() {
    auto variants = program::lowerChoices(call_.choices,
                                          program::factsOfTensors(*call_.choices[0], call_.tensors),
                                          {&call_.target}, diagnostics_);
    if (!variants) return variants.takeError();
    variants->front().record(bench_.call(), diagnostics_);
    return diagnosed();
  }

  llvm::Error tryOut(llvm::ArrayRef<Candidate *> planned) {
    llvm::Expected<Candidates> field = contest_.admit(planned);
    if (!field) return field.takeError();
    if (field->empty() || contest_.interrupted()) return llvm::Error::success();
    if (llvm::Error error = contest_.race(*field, *best_)) return error;
    llvm::append_range(timed_, *field);
    llvm::erase_if(timed_, [](const Candidate *candidate) { return candidate->microseconds == 0; });
    llvm::stable_sort(timed_, isFaster);
    // Until the stored entry has a time, nothing is known to beat it.
    if (timed_.empty() || (stored_ && stored_->recording && stored_->microseconds == 0))
      return llvm::Error::success();
    return crown(leaders(kFinalists, INFINITY));
  }

  llvm::Error descend(const Candidates &bases) {
    contest_.begin("schedules");
    std::vector<Contest::Proposal> proposals;
    std::vector<std::pair<const Candidate *, HintSetting>> moves;
    for (const Candidate *base : bases)
      for (const HintSetting &hint : hintsToTry(*call_.choices[base->choice])) {
        proposals.emplace_back(base->choice, with(base->hints, hint));
        moves.emplace_back(base, hint);
      }
    const Candidates planned = contest_.plan(proposals);
    if (llvm::Error error = tryOut(planned); error || !goesOn()) return error;

    contest_.begin("combinations");
    proposals.clear();
    for (const Candidate *base : bases) {
      std::vector<size_t> gains;
      for (const auto [index, candidate] : llvm::enumerate(planned))
        if (moves[index].first == base && candidate && candidate->microseconds > 0 &&
            candidate->microseconds * std::sqrt(kLeastGain) < base->microseconds)
          gains.push_back(index);
      llvm::stable_sort(gains,
                        [&](size_t a, size_t b) { return isFaster(planned[a], planned[b]); });
      HintSettings hints = base->hints, added;
      for (const size_t index : gains) {
        const HintSetting &hint = moves[index].second;
        if (added.size() == kMostCombined ||
            llvm::any_of(added, [&](const HintSetting &other) { return other.sameName(hint); }))
          continue;
        added.push_back(hint);
        hints = with(hints, hint);
        if (added.size() > 1) proposals.emplace_back(base->choice, hints);
      }
    }
    return tryOut(contest_.plan(proposals));
  }

  Candidates leaders(size_t most, double margin) const {
    Candidates found;
    for (Candidate *candidate : llvm::ArrayRef(timed_).take_front(most))
      if (candidate->microseconds <= timed_.front()->microseconds * margin)
        found.push_back(candidate);
    return found;
  }

  /// In order of preference: the file should not change for noise, nor hold hints that gain
  /// nothing.
  Candidates withIncumbents(Candidates challengers) const {
    llvm::stable_sort(challengers, [](const Candidate *a, const Candidate *b) {
      return a->hints.size() < b->hints.size();
    });
    challengers.insert(challengers.begin(), {stored_, untuned_});
    Candidates field;
    for (Candidate *candidate : challengers)
      if (candidate && candidate->microseconds > 0 && !llvm::is_contained(field, candidate))
        field.push_back(candidate);
    return field;
  }

  /// The first that is as good as the fastest wins, and is saved.
  llvm::Error crown(const Candidates &challengers) {
    const Candidates field = withIncumbents(challengers);
    const double lead = (*llvm::min_element(field, isFaster))->microseconds;
    best_ = *llvm::find_if(field, [&](const Candidate *candidate) {
      return candidate->microseconds <= lead * kLeastGain;
    });
    const ir::Kernel &kernel = *call_.choices[best_->choice];
    entry_ = {
        case_, {}, best_->hints, fingerprint(kernel), best_->microseconds, untuned_->microseconds};
    for (const auto &[name, value] : kernel.constants)
      if (!case_.constants.contains(name)) entry_->choice[name] = value;
    if (options_.path.empty()) return llvm::Error::success();
    const bool unchanged = best_ == stored_ && best_->hints == storedEntry_->entry.hints;
    return storeTuningEntry(options_.path, unchanged ? storedEntry_->entry : *entry_);
  }

  llvm::Error raceFinal() {
    contest_.begin("final");
    const Candidates field = withIncumbents(leaders(kFinalists, INFINITY));
    const double before = best_->microseconds;
    if (llvm::Error error = contest_.raceToTheEnd(field)) return error;
    for (Candidate *other : timed_)
      if (!llvm::is_contained(field, other)) other->microseconds *= best_->microseconds / before;
    llvm::stable_sort(timed_, isFaster);
    return crown(field);
  }

  TuneReport report() const {
    TuneReport report{.entry = entry_,
                      .rejected = contest_.rejected(),
                      .interrupted = contest_.interrupted(),
                      .seconds = contest_.seconds()};
    if (!entry_) return report;
    report.choice = best_->choice;
    report.untunedChoice = untuned_->choice;
    for (const Candidate *candidate : timed_)
      report.trials.push_back({candidate->choice, candidate->hints, candidate->microseconds});
    return report;
  }

  const TuneCall &call_;
  const TuneOptions &options_;
  Workbench &bench_;
  Diagnostics &diagnostics_;
  TuningCase case_;
  Contest contest_;
  std::optional<Tuned> storedEntry_;
  Candidate *untuned_ = nullptr, *stored_ = nullptr, *best_ = nullptr;
  Candidates timed_; ///< The fastest first.
  std::optional<TuningEntry> entry_;
};

} // namespace

llvm::Expected<TuneReport> search(const TuneCall &call, const TuneOptions &options,
                                  Diagnostics &diagnostics) {
  const ir::Kernel &kernel = *call.choices.front();
  if (program::isLowered(kernel))
    return usageError("IR that is lowered already leaves nothing to tune");
  auto bench = Workbench::open(call.card, call.target, kernel, call.binding, call.tensors);
  if (!bench) return bench.takeError();
  return Search(call, options, **bench, diagnostics).run();
}

} // namespace tkc::tune
