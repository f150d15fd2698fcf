// From a checked kernel to one that the printers can write out.
#pragma once

#include "ir/Kernel.h"
#include "support/Diagnostics.h"
#include "targets/Target.h"

#include <functional>

namespace tkc::passes {

struct GridContext;

/// Sees a grid after a pass, with its schedule. It must leave the grid as it was.
using GridObserver = std::function<void(std::string_view pass, const GridContext &grid)>;

struct LowerOptions {
  /// Keeps `print` and `assert`.
  bool debug = false;
  /// Device functions are named this, then `_grid` and their number. It must be a C identifier.
  std::string symbol;
  /// Called after each pass, which is then verified. Returning false stops the lowering there, as a
  /// success.
  std::function<bool(std::string_view pass, const ir::Kernel &kernel)> afterPass;
  GridObserver observer;
  /// If given, it allows rewrites that gain speed for registers or shared memory, and is set if one
  /// is made. A kernel that then does not fit may fit without them.
  bool *grew = nullptr;
  /// Block scales are applied to the operands, even where the tensor cores could take them.
  bool appliesScalesFirst = false;
};

/// In the order that they run.
llvm::ArrayRef<std::string_view> passNames();

/// Whether every pass has run.
bool isFinished(const ir::Kernel &kernel);

/// Lowers in place, from wherever the kernel's last pass left it, assuming the parameters' facts.
/// It fails only if the kernel outgrows the target, or is IR that breaks a rule.
bool lowerKernel(ir::Kernel &kernel, const Target &target, const LowerOptions &options,
                 Diagnostics &diagnostics);

} // namespace tkc::passes
