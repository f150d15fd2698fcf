// Takes candidates from a choice and some hints to a time: lowers, compiles, checks and races them.
// Which ones to try is the tuner's concern.
#pragma once

#include "tune/Referee.h"
#include "tune/Tuner.h"

#include "llvm/ADT/StringMap.h"

#include <atomic>
#include <chrono>

namespace tkc::tune {

struct Candidate {
  int choice = 0;
  HintSettings hints;

  program::Variant variant;
  double estimate = 0;
  /// Once it has run and given the right results.
  std::optional<launch::Recording> recording;
  /// 0 until it is timed.
  double microseconds = 0;
};
using Candidates = std::vector<Candidate *>;

class Contest {
public:
  using Proposal = std::pair<int, HintSettings>;

  Contest(const TuneCall &call, const TuneOptions &options, Workbench &bench,
          Diagnostics &diagnostics);

  /// Names what follows, in reports of progress.
  void begin(std::string_view stage) { progress_.stage = stage; }

  /// Lowers them in parallel. For each, gives the first candidate that led to the same code; or
  /// null if it does not fit, has a hint that is not followed, or refuses the call.
  Candidates plan(llvm::ArrayRef<Proposal> proposals);

  /// Compiles in parallel those that are new, and checks their results. The first that it ever gets
  /// is the reference. Gives those that are fit to race.
  llvm::Expected<Candidates> admit(llvm::ArrayRef<Candidate *> candidates);

  /// Times them in shuffled rounds, and drops after each the ones that cannot win. Times are scaled
  /// so that `pacer` keeps its own, since the card's clock drifts between races.
  llvm::Error race(Candidates field, Candidate &pacer);
  /// Times them all for longer, and scales nothing.
  llvm::Error raceToTheEnd(Candidates field);

  int rejected() const { return rejected_; }
  bool interrupted() const { return interrupted_; }
  double seconds() const;
  bool outOfTime() const { return options_.seconds > 0 && seconds() > options_.seconds; }

private:
  using Samples = std::map<Candidate *, std::vector<double>>;

  bool report(std::string_view activity, size_t done, size_t total);
  /// `work` runs on other threads, and `then` on this one, in order. Both stop at an interruption.
  llvm::Error inParallel(std::string_view activity, size_t count,
                         llvm::function_ref<void(size_t)> work,
                         llvm::function_ref<llvm::Error(size_t)> then);
  llvm::Error check(Candidate &candidate, const toolchain::DeviceCode &code);
  llvm::Error timeEach(Candidates &field, Samples &samples, size_t round, size_t rounds);
  std::string describe(const Candidate &candidate) const;

  const TuneCall &call_;
  const TuneOptions &options_;
  Workbench &bench_;
  Diagnostics &diagnostics_;
  Referee referee_;
  program::ParameterFacts facts_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::deque<Candidate> candidates_;
  llvm::StringMap<Candidate *> byCode_;
  llvm::DenseSet<const Candidate *> compiled_;
  std::optional<double> referenceTolerance_;
  TuneProgress progress_;
  uint64_t shuffles_ = 0;
  int rejected_ = 0;
  std::atomic<bool> interrupted_ = false;
};

} // namespace tkc::tune
