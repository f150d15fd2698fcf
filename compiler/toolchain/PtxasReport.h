// What ptxas says about the code that it assembled.
#pragma once

#include "ir/Kernel.h"
#include "support/Diagnostics.h"

namespace tkc::toolchain {

struct FunctionReport {
  std::string symbol;
  int64_t registers = 0;
  int64_t spillStoreBytes = 0, spillLoadBytes = 0;
  /// Each notice (C7500 to C7599) that it serialised wgmma or ignored setmaxnreg.
  std::vector<std::string> slowdowns;
};

/// Reads the output of `ptxas -v`.
std::vector<FunctionReport> parsePtxasReport(llvm::StringRef log);

/// Warns at each grid of `kernels` that spills or that ptxas slowed down. For a grid of the
/// standard library, it only remarks.
void warnOfSlowCode(llvm::StringRef log, llvm::ArrayRef<const ir::Kernel *> kernels,
                    Diagnostics &diagnostics);

} // namespace tkc::toolchain
