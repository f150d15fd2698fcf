// A call for which `tkc tune` has found the fastest variant.
#pragma once

#include "ir/Kernel.h"

namespace tkc::launch {

/// A size, in terms of the kernel's parameters.
struct SizeTest {
  size_t parameter;
  int axis; ///< -1 for a scalar.
  int64_t value;
};

struct Measurement {
  size_t member; ///< The variant, within its family.
  std::string card;
  int64_t smCount;
  std::vector<SizeTest> sizes;
  std::vector<ir::TensorFacts> facts; ///< By parameter.
};

/// The statements that tell a launcher's `call` which variant to prefer, or none if nothing was
/// measured. `identifiers` names the kernel's parameters.
std::string printMeasurements(llvm::ArrayRef<Measurement> measurements, const ir::Kernel &kernel,
                              llvm::ArrayRef<std::string> identifiers);

} // namespace tkc::launch
