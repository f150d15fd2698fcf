// .tk source, through the parser, the checker and the formatter.
#include "../unit/check/Harness.h"
#include "Fuzzer.h"

#include "check/HeaderText.h"
#include "ir/Verifier.h"
#include "syntax/Format.h"

using namespace tkc;

namespace {

void checkAsProgram(const std::string &text) {
  check::Harness harness(text, "/nowhere/test.tk");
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
}

void formatTwice(const std::string &text) {
  Sources sources;
  Diagnostics diagnostics;
  if (const auto once = syntax::format(sources.add("a.tk", text), diagnostics))
    fuzz::expect(syntax::format(sources.add("b.tk", *once), diagnostics) == once,
                 "formatting again changes the text: " + fuzz::renderAll(diagnostics));
}

/// tkc finds a CUDA header's directives for itself.
void readAsHeader(const std::string &text) {
  Sources sources;
  Diagnostics diagnostics;
  const SourceFile &header = sources.add("/nowhere/test.cuh", text);
  const auto readNothing = [](const std::string &, Location) -> const SourceFile * {
    return nullptr;
  };
  if (const auto joined = check::joinIncludes(header, {}, readNothing, diagnostics))
    for (const size_t offset : {size_t{0}, joined->text.size() / 2, joined->text.size()}) {
      const Location place = joined->locate(offset, 4);
      fuzz::expect(place.offset + place.length <= header.text().size(),
                   "a place is outside its file");
    }
}

} // namespace

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  const std::string text = fuzz::textOf(data, size);
  checkAsProgram(text);
  formatTwice(text);
  readAsHeader(text);
  return 0;
}
