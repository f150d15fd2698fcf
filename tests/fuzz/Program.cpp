// .tk source, through the parser and the checker. A failure has a message, and IR is valid.
#include "../unit/check/Harness.h"
#include "Fuzzer.h"

#include "check/HeaderText.h"
#include "ir/Verifier.h"

using namespace tkc;

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  check::Harness harness(fuzz::textOf(data, size), "/nowhere/test.tk");
  fuzz::expect(harness.program || harness.diagnostics.hasErrors(), "loading fails in silence");
  if (harness.program && !harness.program->kernels().empty()) {
    const check::Instances instances = harness.instantiate({.firstChoiceOnly = true});
    fuzz::expect(instances.kernels.empty() == harness.diagnostics.hasErrors(),
                 "the outcome disagrees with the messages");
    for (const auto &kernel : instances.kernels)
      if (const std::optional<ir::Violation> violation = ir::verify(*kernel))
        fuzz::expect(false, "the checker makes invalid IR: " + violation->text);
  }
  fuzz::renderAll(harness.diagnostics);

  // The same bytes as a CUDA header, whose directives tkc finds for itself.
  const SourceFile &header = harness.sources.add("/nowhere/test.cuh", fuzz::textOf(data, size));
  const auto readNothing = [](const std::string &, Location) -> const SourceFile * {
    return nullptr;
  };
  if (const auto joined = check::joinIncludes(header, {}, readNothing, harness.diagnostics))
    for (const size_t offset : {size_t{0}, joined->text.size() / 2, joined->text.size()}) {
      const Location place = joined->locate(offset, 4);
      fuzz::expect(place.offset + place.length <= header.text().size(),
                   "a place is outside its file");
    }
  return 0;
}
