// The IR's text form.
#pragma once

#include "ir/Kernel.h"
#include "support/Diagnostics.h"

namespace tkc::ir {

std::string print(const Kernel &kernel);

/// Reads what `print` writes, for any number of kernels, and verifies them. Gives none after an
/// error.
std::vector<std::unique_ptr<Kernel>> parse(const SourceFile &file, Diagnostics &diagnostics);

} // namespace tkc::ir
