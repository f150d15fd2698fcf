// Readies calls of one kernel on one device: specialises it for the tensors, picks a `tune` choice,
// compiles that, and records its launch list. It knows nothing of the command line.
#pragma once

#include "launch/devices/Device.h"
#include "tune/Tuned.h"

#include <deque>

namespace tkc::calls {

struct RunnerOptions {
  program::LoweringOptions lowering;
  /// Assume nothing about the tensors.
  bool general = false;
  /// `onSource` sees the `#line` directives too. The compiler always does.
  bool lineInfo = false;
  bool assemble = false; ///< Also for a device that takes only PTX.
  /// Called with the CUDA before it is compiled, and with what that gives. An error stops the call.
  std::function<llvm::Error(const toolchain::DeviceSource &)> onSource;
  std::function<llvm::Error(const toolchain::DeviceSource &, const toolchain::DeviceCode &)> onCode;
  /// From `readTuningFile`. An entry for a call goes before the cost model.
  std::vector<tune::TuningEntry> tuning;
  /// The card's name, which decides between entries from cards with as many SMs.
  std::string card;
  bool warnsOfSlowCode = true;
};

/// It keeps what it lowers and compiles, so a later call with the same facts only records.
class Runner {
public:
  /// `choices` and `device` must outlive it.
  Runner(const program::Choices &choices, launch::Device &device, RunnerOptions options)
      : choices_(choices), device_(device), options_(std::move(options)),
        tuned_(options_.tuning, choices, options_.lowering) {}

  // `tensors` has an entry for each parameter; those of scalars are ignored.

  /// The choices that fit the target, given these tensors.
  llvm::Expected<llvm::ArrayRef<program::Variant>>
  variantsFor(llvm::ArrayRef<interp::DeviceTensor> tensors, Diagnostics &diagnostics);

  struct Ready {
    const program::Variant *variant;
    launch::Recording recording;
  };
  /// Gives a recording that is linked. The addresses count only modulo 16.
  llvm::Expected<Ready> prepare(const interp::Binding &binding,
                                llvm::ArrayRef<interp::DeviceTensor> tensors,
                                Diagnostics &diagnostics);

  /// Prepares the call and starts it, on the default stream. Gives the variant that does the work.
  llvm::Expected<const program::Variant &> run(const interp::Binding &binding,
                                               llvm::ArrayRef<interp::DeviceTensor> tensors,
                                               Diagnostics &diagnostics);

private:
  struct Specialisation {
    program::ParameterFacts facts;
    std::vector<program::Variant> variants;
  };

  program::ParameterFacts factsOf(llvm::ArrayRef<interp::DeviceTensor> tensors) const;
  /// Its recording is not linked yet.
  llvm::Expected<Ready> choose(const launch::BoundCall &call, Diagnostics &diagnostics);
  llvm::Expected<Ready> chooseWithPeers(const launch::BoundCall &call, Diagnostics &diagnostics);
  llvm::Expected<std::shared_ptr<launch::Module>> compile(const program::Variant &variant,
                                                          Diagnostics &diagnostics);

  const program::Choices &choices_;
  launch::Device &device_;
  RunnerOptions options_;
  tune::TunedVariants tuned_;
  std::deque<Specialisation> specialisations_;
  std::map<const program::Variant *, std::shared_ptr<launch::Module>> modules_;
};

} // namespace tkc::calls
