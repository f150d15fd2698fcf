// Tuning files. An entry that is understood is written as a line that reads back.
#include "tune/TuningFile.h"

#include "Fuzzer.h"

using namespace tkc;

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  Sources sources;
  Diagnostics diagnostics;
  const auto read = [&](const std::string &text) {
    auto entries = tune::readTuningFile(fuzz::pathHolding(text), sources, diagnostics);
    if (!entries) fuzz::expect(false, toString(entries.takeError()));
    return std::move(*entries);
  };
  for (const tune::TuningEntry &entry : read(fuzz::textOf(data, size))) {
    const std::vector<tune::TuningEntry> again = read(entry.json());
    fuzz::expect(again.size() == 1 && again.front().measured == entry.measured &&
                     again.front().choice == entry.choice,
                 "this entry does not read back: " + entry.json());
  }
  fuzz::renderAll(diagnostics);
  return 0;
}
