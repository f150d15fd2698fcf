// The variants that compiling ahead of time makes for one target.
#pragma once

#include "codegen/Launcher.h"
#include "driver/commands/Session.h"

namespace tkc::driver {

class Build {
public:
  /// With `forIr`, kernels are lowered no further than `lowering` asks, and have no general
  /// variant.
  Build(const Selection &program, const BuildOptions &options, bool forIr, LoweringOptions lowering,
        const std::vector<TuningEntry> &tuning, Diagnostics &diagnostics)
      : program_(program), options_(options), forIr_(forIr), lowering_(std::move(lowering)),
        tuning_(tuning), diagnostics_(diagnostics), kernels_{lowering_.target} {}

  llvm::Error add(const check::Signature &signature);
  /// Ends the name of each device function in the target's, so that a file can hold several.
  void suffixSymbols();

  const Target &target() const { return *kernels_.target; }
  const codegen::TargetKernels &kernels() const { return kernels_; }
  llvm::ArrayRef<const ir::Kernel *> variants() const { return variants_; }

private:
  llvm::Error addVariants(const Choices &choices, codegen::KernelFamily &family);
  void addTuned(const Choices &choices, codegen::KernelFamily &family);
  void keep(Variant variant, bool general, codegen::KernelFamily &family);

  const Selection &program_;
  const BuildOptions &options_;
  bool forIr_;
  LoweringOptions lowering_;
  const std::vector<TuningEntry> &tuning_;
  Diagnostics &diagnostics_;
  codegen::TargetKernels kernels_;
  std::vector<const ir::Kernel *> variants_;
  std::vector<std::unique_ptr<ir::Kernel>> owned_;
  std::deque<TunedVariants> tuned_;
};

} // namespace tkc::driver
