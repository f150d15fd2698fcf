#include "launch/print/Measurement.h"

#include "codegen/Spelling.h"
#include "launch/print/HostCode.h"

#include "llvm/ADT/STLExtras.h"

#include <fmt/core.h>

namespace tkc::launch {

std::string printMeasurements(llvm::ArrayRef<Measurement> measurements, const ir::Kernel &kernel,
                              llvm::ArrayRef<std::string> identifiers) {
  if (measurements.empty()) return "";
  std::string text =
      "  // The calls that `tkc tune` has measured, and the fastest variant for each.\n";
  for (const Measurement &measurement : measurements) {
    std::vector<std::string> tests;
    for (const SizeTest &size : measurement.sizes) {
      const std::string &name = identifiers[size.parameter];
      tests.push_back(size.axis >= 0
                          ? fmt::format("{}.shape[{}] == {}", name, size.axis, size.value)
                          : fmt::format("tk::cast<tk::u64>({}) == {}u", name,
                                        static_cast<uint64_t>(size.value)));
    }
    for (const auto [parameter, name, facts] :
         llvm::zip_equal(kernel.parameters, identifiers, measurement.facts))
      if (parameter.type.isTensor())
        tests.push_back(
            fmt::format("tk::has_layout({}, {}, {})", name, facts.unitAxis, facts.aligned));
    text += printList(fmt::format("  call.prefer({}, {}, {}, {{", measurement.member,
                                  codegen::quoted(measurement.card), measurement.smCount),
                      tests, "});");
  }
  return text;
}

} // namespace tkc::launch
