// The variants that compiling ahead of time makes for one target.
#pragma once

#include "driver/Session.h"
#include "launch/print/Launcher.h"

namespace tkc::driver {

class Build {
public:
  /// With `forIr`, kernels are lowered no further than `lowering` asks, and have no general
  /// variant.
  Build(const Selection &program, const BuildOptions &options, bool forIr,
        program::LoweringOptions lowering, const std::vector<tune::TuningEntry> &tuning,
        Diagnostics &diagnostics)
      : program_(program), options_(options), forIr_(forIr), lowering_(std::move(lowering)),
        tuning_(tuning), diagnostics_(diagnostics), kernels_{lowering_.target} {}

  llvm::Error add(const check::Signature &signature);
  /// Ends the name of each device function in the target's, so that a file can hold several.
  void suffixSymbols();

  const Target &target() const { return *kernels_.target; }
  const launch::TargetKernels &kernels() const { return kernels_; }
  llvm::ArrayRef<const ir::Kernel *> variants() const { return variants_; }

private:
  llvm::Error addVariants(const program::Choices &choices, launch::KernelFamily &family);
  void addTuned(const program::Choices &choices, launch::KernelFamily &family);
  void keep(program::Variant variant, bool general, launch::KernelFamily &family);

  const Selection &program_;
  const BuildOptions &options_;
  bool forIr_;
  program::LoweringOptions lowering_;
  const std::vector<tune::TuningEntry> &tuning_;
  Diagnostics &diagnostics_;
  launch::TargetKernels kernels_;
  std::vector<const ir::Kernel *> variants_;
  std::vector<std::unique_ptr<ir::Kernel>> owned_;
  std::deque<tune::TunedVariants> tuned_;
};

} // namespace tkc::driver
