// Calls one kernel on one device: specialises it for the tensors, picks a `tune` choice, compiles
// that, and launches. It knows nothing of the command line.
#pragma once

#include "driver/Device.h"
#include "driver/tune/Tuned.h"

#include <deque>

namespace tkc::driver {

struct RunnerOptions {
  LoweringOptions lowering;
  /// Assume nothing about the tensors.
  bool general = false;
  /// `onSource` sees the `#line` directives too. The compiler always does.
  bool lineInfo = false;
  bool assemble = false; ///< Also for a device that takes only PTX.
  /// Called with the CUDA before it is compiled, and with what that gives. An error stops the call.
  std::function<llvm::Error(const DeviceSource &)> onSource;
  std::function<llvm::Error(const DeviceSource &, const DeviceCode &)> onCode;
  /// From `readTuningFile`. An entry for a call goes before the cost model.
  std::vector<TuningEntry> tuning;
  /// The card's name, which decides between entries from cards with as many SMs.
  std::string card;
};

/// It keeps what it lowers and compiles, so a later call with the same facts only launches.
class Runner {
public:
  /// `choices` and `device` must outlive it.
  Runner(const Choices &choices, Device &device, RunnerOptions options)
      : choices_(choices), device_(device), options_(std::move(options)),
        tuned_(options_.tuning, choices, options_.lowering) {}

  // `tensors` has an entry for each parameter; those of scalars are ignored.

  /// The choices that fit the target, given these tensors.
  llvm::Expected<llvm::ArrayRef<Variant>> variantsFor(llvm::ArrayRef<interp::DeviceTensor> tensors,
                                                      Diagnostics &diagnostics);

  /// The variant that `run` would use.
  llvm::Expected<const Variant &> choose(const interp::Binding &binding,
                                         llvm::ArrayRef<interp::DeviceTensor> tensors,
                                         Diagnostics &diagnostics);

  /// Starts the work, without waiting for it, and returns the variant that does it.
  llvm::Expected<const Variant &> run(const interp::Binding &binding,
                                      llvm::ArrayRef<interp::DeviceTensor> tensors,
                                      Diagnostics &diagnostics);

private:
  struct Specialisation {
    Facts facts;
    std::vector<Variant> variants;
  };

  Facts factsOf(llvm::ArrayRef<interp::DeviceTensor> tensors) const;
  llvm::Expected<const Variant &> pick(llvm::ArrayRef<Variant> variants,
                                       const interp::Binding &binding, Diagnostics &diagnostics);
  llvm::Expected<Device::ModuleId> compile(const Variant &variant, Diagnostics &diagnostics);

  const Choices &choices_;
  Device &device_;
  RunnerOptions options_;
  TunedVariants tuned_;
  std::deque<Specialisation> specialisations_;
  std::map<const Variant *, Device::ModuleId> modules_;
};

} // namespace tkc::driver
