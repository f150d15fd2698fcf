#pragma once

#include "ir/Kernel.h"

namespace tkc::ir {

/// A kernel's constants as `-D` spells them: "BM=128 BN=256".
inline std::string describeConstants(const Kernel &kernel) {
  std::string text;
  for (const auto &[name, value] : kernel.constants)
    text.append(text.empty() ? "" : " ").append(name).append("=").append(value);
  return text;
}

} // namespace tkc::ir
