// IR text, through the parser and the verifier. What they accept prints as text that reads back.
#include "Fuzzer.h"

#include "ir/Text.h"

using namespace tkc;

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  Sources sources;
  Diagnostics diagnostics;
  for (const auto &kernel :
       ir::parse(sources.add("a.tkir", fuzz::textOf(data, size)), diagnostics)) {
    const std::string printed = ir::print(*kernel);
    const auto again = ir::parse(sources.add("b.tkir", printed), diagnostics);
    fuzz::expect(again.size() == 1, "printed IR is refused: " + fuzz::renderAll(diagnostics));
    fuzz::expect(ir::print(*again.front()) == printed, "printed IR reads back as other IR");
  }
  fuzz::renderAll(diagnostics);
  return 0;
}
