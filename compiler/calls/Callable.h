// A kernel that a running program calls: its constants come from each call's arguments.
#pragma once

#include "calls/PreparedCall.h"
#include "calls/Runner.h"
#include "program/Gradients.h"
#include "tune/Tuner.h"

#include <mutex>

namespace tkc::calls {

/// What the kernels of one file share.
struct LoadedProgram {
  /// For derived kernels, the program whose sources they point to.
  std::shared_ptr<const LoadedProgram> origin;
  Sources sources;
  std::optional<program::Input> input;
  bool debug = false;
  std::string tuningPath; ///< May be empty.
  std::vector<tune::TuningEntry> tuning;
  /// Instantiating or tuning a kernel adds to the above.
  std::mutex mutex;
};

/// Any thread may use it. It keeps what it instantiates and compiles.
class Callable {
public:
  /// `signature` is one of the program's.
  Callable(std::shared_ptr<LoadedProgram> program, const check::Signature &signature);

  const check::Signature &signature() const { return signature_; }
  /// What a call may give by name beside the parameters: constants, `tune` choices, then extents.
  llvm::ArrayRef<std::string> settings() const { return settings_; }
  /// The axes of a parameter whose sizes may decide a constant.
  llvm::ArrayRef<size_t> constantAxes(size_t parameter) const { return constantAxes_[parameter]; }

  // What these give lasts no longer than the callable. An error whose status is `Usage` lies in the
  // arguments.

  llvm::Expected<PreparedCall> prepare(const CallArguments &call, Diagnostics &diagnostics);
  /// The first choice. Of the tensors, only the types, the ranks and those axes matter.
  llvm::Expected<const ir::Kernel &> kernelFor(const CallArguments &call, Diagnostics &diagnostics);
  /// Measures a call on a GPU, whose tensors stay as they are. What wins goes into the program's
  /// tuning file, and into calls that are prepared from now on.
  llvm::Expected<tune::TuneReport> tune(const CallArguments &call, tune::TuneOptions options,
                                        Diagnostics &diagnostics);

  struct Derived {
    /// Its kernels are the forward one and the backward one.
    std::shared_ptr<LoadedProgram> program;
    std::vector<grad::Binding> bindings;
    bool overridesDerivatives = false;
    std::optional<Ints> axesOfView;
  };
  /// Of `call`, only what `kernelFor` needs matters.
  llvm::Expected<Derived> derive(const CallArguments &call, const grad::Request &wanted,
                                 Diagnostics &diagnostics);

private:
  /// The kernel under one set of constants, for one executor.
  struct Instance {
    program::Choices choices;
    const Target *target = nullptr;
    launch::Gpu *gpu = nullptr;
    std::unique_ptr<launch::Device> simulator;
    std::optional<Runner> runner;
  };

  llvm::Expected<Instance &> instanceFor(const CallArguments &call, Diagnostics &diagnostics);
  check::Request requestFor(const CallArguments &call, const Target &target) const;
  llvm::Expected<PreparedCall> bind(const CallArguments &call, const Instance &instance,
                                    Diagnostics &diagnostics) const;

  std::shared_ptr<LoadedProgram> program_;
  const check::Signature &signature_;
  std::vector<std::string> settings_;
  int firstExtent_ = 0; ///< In `settings_`.
  std::vector<llvm::SmallVector<size_t, 2>> constantAxes_;
  llvm::StringMap<std::unique_ptr<Instance>> instances_;
  /// Those from before a tuning, to which prepared calls may still point.
  std::vector<std::unique_ptr<Instance>> retired_;
};

} // namespace tkc::calls
