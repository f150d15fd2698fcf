// Searches the `tune` choices and schedules of one call by measuring them. It knows nothing of the
// command line.
#pragma once

#include "launch/devices/Cards.h"
#include "tune/Tuned.h"

namespace tkc::tune {

/// One call of a kernel, on tensors that are on the card.
struct TuneCall {
  const check::Signature &signature;
  const check::Request &request; ///< What gave `choices`.
  const program::Choices &choices;
  const interp::Binding &binding;
  /// An entry for each parameter. None is written, and a result is not even read.
  llvm::ArrayRef<interp::DeviceTensor> tensors;
  const launch::Card &card;
  const Target &target;
};

struct TuneProgress {
  std::string_view stage;      ///< Such as "choices" or "schedules".
  std::string_view activity;   ///< "planning", "compiling" or "timing".
  size_t done = 0, total = 0;  ///< Of the activity.
  double bestMicroseconds = 0; ///< 0 until something is timed.
};

struct TuneOptions {
  /// The tuning file, which is brought up to date after each stage. Empty for none.
  std::string path;
  /// Whether hints are searched too, or only `tune` choices.
  bool schedules = true;
  /// How many compilations run at once; 0 for one on each core.
  unsigned jobs = 0;
  /// After this long no more schedules are compiled, and those that are ready are timed. 0 for no
  /// limit.
  double seconds = 0;
  /// Called often, on the calling thread. False interrupts the search.
  std::function<bool(const TuneProgress &)> onProgress;
};

struct TuneReport {
  struct Trial {
    int choice = 0;
    HintSettings hints;
    double microseconds = 0;
  };

  /// What was saved. Nothing if an interruption came before the first timing.
  std::optional<TuningEntry> entry;
  int choice = 0, untunedChoice = 0;
  /// All that gave the right results, the fastest first.
  std::vector<Trial> trials;
  /// How many gave other results, or could not be launched. Each has a warning.
  int rejected = 0;
  bool interrupted = false;
  double seconds = 0;
};

/// Uses the card's default stream, after waiting for all others, and frees what it allocates.
llvm::Expected<TuneReport> search(const TuneCall &call, const TuneOptions &options,
                                  Diagnostics &diagnostics);

/// The case that `search` stores for this call.
TuningCase caseOf(const TuneCall &call);

} // namespace tkc::tune
