// What `tkc tune` found, on disk: one JSON object on each line. docs/tuning.md gives the format.
#pragma once

#include "support/Diagnostics.h"
#include "support/Failure.h"
#include "support/JsonLine.h"
#include "tune/HintSettings.h"

#include <map>

namespace tkc::tune {

/// By name, as `-D` spells them.
using Constants = std::map<std::string, std::string>;

/// What was measured. A file has at most one entry for each case.
struct TuningCase {
  std::string kernel, arch, card;
  int64_t sms = 0;
  /// Those in `<>`, and the `tune` choices that were pinned.
  Constants constants;
  /// Each tensor that was given.
  std::map<std::string, ir::TensorFacts> tensors;
  /// The run-time extents, and the integer scalars that decide how much work there is.
  std::map<std::string, int64_t> sizes;

  bool operator==(const TuningCase &) const = default;
};

struct TuningEntry {
  TuningCase measured;
  Constants choice;
  HintSettings hints;
  /// The `fingerprint` of that choice.
  std::string program;
  double microseconds = 0, untunedMicroseconds = 0;
  /// Its line, if it was read from a file.
  Location location;

  /// Without a line ending.
  std::string json() const;
};

/// As the file spells them.
JsonLine hintsAsJson(const HintSettings &hints);

/// Changes with what a checked kernel does, but not with its names, comments or layout.
std::string fingerprint(const ir::Kernel &kernel);

/// "matmul.tuning.jsonl" for "matmul.tk".
std::string tuningPathFor(llvm::StringRef program);

/// The entries that this version understands. A missing file has none, and a damaged line gives a
/// warning.
llvm::Expected<std::vector<TuningEntry>> readTuningFile(const std::string &path, Sources &sources,
                                                        Diagnostics &diagnostics);

/// Fails if `storeTuningEntry` plainly would, so that a search does not end in nothing.
llvm::Error checkTuningFile(const std::string &path);

/// Adds the entry, or replaces the one for its case, and leaves every other line as it is. The file
/// changes at once or not at all, and any number of processes may do this together.
llvm::Error storeTuningEntry(const std::string &path, const TuningEntry &entry);

} // namespace tkc::tune
